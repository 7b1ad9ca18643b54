package tools

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestTransactionsListsDescribesAndAborts(t *testing.T) {
	s := newClusterShell(t, harness.Options{})
	s.fillOrders()
	begin := func(name string) (id int64) {
		producer := drive.Franz(t, s.cluster, kgo.TransactionalID(name), kgo.TransactionTimeout(5*drive.Patience))
		drive.Must(t, producer.BeginTransaction())
		written, err := producer.ProduceSync(drive.Context(t), &kgo.Record{Topic: "orders"}).First()
		drive.Must(t, err)
		return written.ProducerID
	}
	wantStable := func(want int64) {
		t.Helper()
		stable, err := s.own.Admin.ListCommittedOffsets(drive.Context(t), "orders")
		drive.Must(t, err)
		if got := stable["orders"][0].Offset; got != want {
			t.Fatalf("the last stable offset is %d, want %d", got, want)
		}
	}
	run := func(line string, patterns ...string) {
		t.Helper()
		s.match(s.prefixed("transactions", line), patterns...)
	}
	stuck, other := begin("stuck"), begin("other")

	run("list", fmt.Sprintf(`^stuck \d %d Ongoing`, stuck), fmt.Sprintf(`^other \d %d Ongoing`, other))
	run("describe --transactional-id stuck", fmt.Sprintf(`^\d stuck %d 0 Ongoing 900000 \d+ \d+ orders-0`, stuck))
	run("describe-producers --topic orders --partition 0", fmt.Sprintf(`^%d 0 -1 0 \d+ 10\s`, stuck))
	wantStable(10)
	run("abort --topic orders --partition 0 --start-offset 10")
	wantStable(11)
	run("forceTerminateTransaction --transactionalId other")
	run("list", fmt.Sprintf(`^other \d %d Empty`, other))
	wantStable(14)

	s.match(s.prefixed("features", "describe"),
		`^Feature: transaction.version SupportedMinVersion: \d SupportedMaxVersion: 2 FinalizedVersionLevel: 2`,
		`^Feature: group.version .*FinalizedVersionLevel: 1`)
	s.match(s.run("console-consumer --topic __transaction_state --from-beginning --max-messages 4 "+
		"--formatter org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"),
		`"transactionStatus":"Ongoing","transactionPartitions":\[\{"topic":"orders"`)
}
