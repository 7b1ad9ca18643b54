package fault

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const payments = "payments"

// pay writes each value as a batch of its own, uncompressed so that a test can find it in the segment.
func pay(t *testing.T, cluster *harness.Cluster, values ...string) {
	t.Helper()
	producer := drive.Franz(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer producer.Close()
	for _, value := range values {
		drive.Must(t, producer.ProduceSync(drive.Context(t), &kgo.Record{Topic: payments, Value: []byte(value)}).FirstErr())
	}
}

func paymentsDir(node *harness.Node) string { return filepath.Join(node.DataDir(), payments+"-0") }

// editPayments changes a node's first segment in place.
func editPayments(t *testing.T, node *harness.Node, change func(segment []byte)) {
	t.Helper()
	path := filepath.Join(paymentsDir(node), "00000000000000000000.log")
	segment, err := os.ReadFile(path)
	drive.Must(t, err)
	change(segment)
	drive.Must(t, os.WriteFile(path, segment, 0o600))
}

func raising(payment string) func([]byte) {
	return func(segment []byte) { copy(segment[bytes.Index(segment, []byte(payment)):], "pay 900") }
}

// kcat reads the payments with librdkafka's defaults, which check no checksum.
func kcat(t *testing.T, cluster *harness.Cluster, args ...string) *drive.Program {
	args = append([]string{"-b", cluster.Bootstrap(), "-t", payments, "-C", "-u", "-f", "%o:%s, "}, args...)
	return drive.Start(t, drive.Pinned("kcat", args...))
}

func TestKcatIsNotSentWhatChangedOnTheDisk(t *testing.T) {
	ottlaOnly(t)
	for name, damage := range map[string]func([]byte){
		"a value":       raising("pay 100"),
		"a base offset": func(segment []byte) { segment[7] = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.Start(t, harness.Options{})
			node := cluster.Node(1)
			drive.Connect(t, cluster).CreateTopic(payments, 1, nil)
			pay(t, cluster, "pay 100", "pay 200")
			drive.Must(t, node.Stop())
			editPayments(t, node, damage)
			drive.Must(t, node.Start())

			consumer := kcat(t, cluster)
			drive.Eventually(t, func(context.Context) error {
				if consumer.Stdout() == "" && !strings.Contains(node.Log(), "first_offset=0 last_offset=0") {
					return errors.New("kcat has printed nothing, and the broker has not named the damage")
				}
				return nil
			})
			consumer.Kill()
			if printed := consumer.Stdout(); printed != "" {
				t.Fatalf("kcat printed %q", printed)
			}
			stopWithAnOfflineLog(t, node)
		})
	}
}

func wantPayments(t *testing.T, cluster *harness.Cluster, want string, args ...string) {
	t.Helper()
	if got := kcat(t, cluster, append(args, "-e")...).Wait(); got != want {
		t.Fatalf("kcat printed %q, want %q", got, want)
	}
}

func repairPayments(t *testing.T, node *harness.Node) {
	t.Helper()
	binary, err := harness.OttlaBinary()
	drive.Must(t, err)
	drive.Run(t, exec.Command(binary, "log", "repair", "--apply", paymentsDir(node)))
}

func TestTwoReplicasThatAreDamagedInDifferentPlacesPatchEachOther(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{Nodes: 2, Settings: map[string]string{"ottla.log.scrub.interval.ms": "1"}})
	own := drive.Connect(t, cluster)
	own.CreateTopic(payments, 1, nil)
	pay(t, cluster, "pay 100", "pay 200", "pay 300")
	own.AwaitInSync()
	for _, node := range cluster.Nodes() {
		drive.Must(t, node.Pause())
	}
	editPayments(t, cluster.Node(1), raising("pay 100"))
	editPayments(t, cluster.Node(2), raising("pay 200"))
	for _, node := range cluster.Nodes() {
		drive.Must(t, node.Resume())
	}
	for _, node := range cluster.Nodes() {
		awaitMetric(t, node, "ottla_log_mended_replicas_total 1")
	}
	own.AwaitInSync()
	wantPayments(t, cluster, "0:pay 100, 1:pay 200, 2:pay 300, ")
}

func TestDamageToSyncedRecordsIsNotTakenForATornWrite(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{})
	node := cluster.Node(1)
	drive.Connect(t, cluster).CreateTopic(payments, 1, map[string]string{"flush.messages": "1", "ottla.durability": "memory"})
	pay(t, cluster, "pay 100", "pay 200", "pay 300")
	drive.Must(t, node.Kill())
	editPayments(t, node, raising("pay 200"))
	drive.Must(t, node.Start())
	if !strings.Contains(node.Log(), "first_offset=1 last_offset=1") {
		t.Fatal("the broker does not name the damaged offset")
	}
	stopWithAnOfflineLog(t, node)
	repairPayments(t, node)
	drive.Must(t, node.Start())
	wantPayments(t, cluster, "0:pay 100, 2:pay 300, ")
}

func TestTheJournalRepairsRecentDamageAfterACrash(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{})
	node := cluster.Node(1)
	drive.Connect(t, cluster).CreateTopic(payments, 1, nil)
	pay(t, cluster, "pay 100", "pay 200", "pay 300")
	drive.Must(t, node.Kill())
	editPayments(t, node, raising("pay 200"))
	drive.Must(t, node.Start())
	wantPayments(t, cluster, "0:pay 100, 1:pay 200, 2:pay 300, ")
}

func TestALastBatchWhoseOffsetHasRisenIsNotKeptAfterACrash(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{})
	node := cluster.Node(1)
	drive.Connect(t, cluster).CreateTopic(payments, 1, nil)
	pay(t, cluster, "pay 100", "pay 200")
	drive.Must(t, node.Kill())
	editPayments(t, node, func(segment []byte) { segment[len(segment)/2+6] = 1 })
	drive.Must(t, node.Start())
	wantPayments(t, cluster, "0:pay 100, ")
}

func TestRepairKeepsATransactionCommittedWhoseMarkerWasDamaged(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{})
	node := cluster.Node(1)
	drive.Connect(t, cluster).CreateTopic(payments, 1, nil)
	producer := drive.Franz(t, cluster, kgo.TransactionalID("teller"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		drive.Must(t, producer.BeginTransaction())
		payment := &kgo.Record{Topic: payments, Value: fmt.Appendf(nil, "pay %d00", i+1)}
		drive.Must(t, producer.ProduceSync(drive.Context(t), payment).FirstErr())
		drive.Must(t, producer.EndTransaction(drive.Context(t), outcome))
	}
	drive.Eventually(t, func(context.Context) error {
		if end := drive.Connect(t, cluster).EndOffsets(payments)[0]; end < 6 {
			return errors.New("the last marker is not written yet")
		}
		return nil
	})
	drive.Must(t, node.Stop())
	const markerBytes = 78
	editPayments(t, node, func(segment []byte) {
		clear(segment[bytes.Index(segment, []byte("pay 100"))+len("pay 100")+1:][:markerBytes])
	})
	repairPayments(t, node)
	// Without its checkpoint the broker replays the log, as a new replica or a coordinator does.
	drive.Must(t, os.Remove(filepath.Join(paymentsDir(node), "ottla.checkpoint")))
	drive.Must(t, node.Start())
	wantPayments(t, cluster, "0:pay 100, 4:pay 300, ", "-X", "isolation.level=read_committed")
}

func TestAnIndexThatIsDamagedWhileInUseMakesNoConsumerSkip(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{})
	node := cluster.Node(1)
	drive.Connect(t, cluster).CreateTopic(payments, 1, map[string]string{"index.interval.bytes": "0"})
	pay(t, cluster, "pay 0", "pay 1", "pay 2", "pay 3", "pay 4")
	drive.Must(t, node.Restart())
	readFromTwo := func(when string) {
		consumer := drive.Franz(t, cluster, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{payments: {0: kgo.NewOffset().At(2)}}))
		defer consumer.Close()
		fetched := consumer.PollRecords(drive.Context(t), 1)
		drive.Must(t, fetched.Err())
		if got := string(fetched.Records()[0].Value); got != "pay 2" {
			t.Errorf("%s, the consumer began with %q", when, got)
		}
	}
	readFromTwo("at first")

	path := filepath.Join(paymentsDir(node), "00000000000000000000.index")
	index, err := os.ReadFile(path)
	drive.Must(t, err)
	for at := 4; at < len(index); at += 8 {
		copy(index[at:], index[len(index)-4:]) // the position of the last batch
	}
	drive.Must(t, os.WriteFile(path, index, 0o600))
	readFromTwo("after the damage")
}
