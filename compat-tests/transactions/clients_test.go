package transactions

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestJavaCopiesExactlyOnceUnderTheSecondProtocol(t *testing.T) {
	testCopier(t, secondProtocol, func(bootstrap string) *exec.Cmd {
		return harness.KafkaCommand(t.Context(), harness.Kafka44, "apps/Copier.java", bootstrap)
	})
}

func TestConfluentKafkaCopiesExactlyOnceUnderTheFirstProtocol(t *testing.T) {
	testCopier(t, firstProtocol, func(bootstrap string) *exec.Cmd {
		return drive.Pinned("python", "apps/copier.py", bootstrap)
	})
}

// A transactionProtocol is the protocol that a client is expected to use.
type transactionProtocol int

const (
	firstProtocol  transactionProtocol = iota
	secondProtocol                     // KIP-890's, in which each transaction bumps the producer epoch
)

func testCopier(t *testing.T, protocol transactionProtocol, command func(bootstrap string) *exec.Cmd) {
	const keys, name = 20, "copier"
	p := newPipeline(t, func(i int) (*kgo.Record, string) {
		key := fmt.Sprint("key-", i%keys)
		return &kgo.Record{Key: []byte(key), Value: fmt.Append(nil, i/keys+1)}, key
	})
	p.apps[name] = drive.Start(t, command(p.cluster.Bootstrap()))
	p.catchUp()
	described, err := p.own.Admin.DescribeTransactions(drive.Context(t), name)
	drive.Must(t, err)
	if epoch := described[name].ProducerEpoch; (epoch > 0) != (protocol == secondProtocol) {
		t.Errorf("after its first transactions the producer has epoch %d", epoch)
	}

	t.Log("the copier is killed, and its successor fences it")
	p.apps[name].Kill()
	p.apps[name] = drive.Start(t, command(p.cluster.Bootstrap()))
	p.catchUp()

	p.killBrokers()
	if p.finish() == 0 {
		t.Error("no aborted record was stored, so the reader had none to skip")
	}
}
