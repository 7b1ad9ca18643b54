package transactions

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestOttlaConsumePrintsOnlyWhatWasCommitted(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{})
	drive.Connect(t, cluster).CreateTopic("ledger", 1, nil)
	producer := drive.Franz(t, cluster, kgo.TransactionalID("till"), kgo.DefaultProduceTopic("ledger"))
	write := func(value string) {
		drive.Must(t, producer.BeginTransaction())
		drive.Must(t, producer.ProduceSync(drive.Context(t), kgo.StringRecord(value)).FirstErr())
	}
	write("aborted")
	drive.Must(t, producer.EndTransaction(drive.Context(t), kgo.TryAbort))
	write("committed")
	drive.Must(t, producer.EndTransaction(drive.Context(t), kgo.TryCommit))
	write("open") // which the coordinator allows only once the markers before it are written

	binary, err := harness.OttlaBinary()
	drive.Must(t, err)
	for _, flags := range []string{"", "--follow -n 1", "--group audit -n 1"} {
		consume := drive.Start(t, exec.Command(binary, strings.Fields("consume ledger -b "+cluster.Bootstrap()+" "+flags)...))
		if got := consume.Wait(); got != "committed\n" {
			t.Errorf("with the flags %q it printed %q", flags, got)
		}
		if warned := strings.Contains(consume.Stderr(), "an open transaction"); warned != (flags == "") {
			t.Errorf("with the flags %q it warned: %s", flags, consume.Stderr())
		}
	}
}
