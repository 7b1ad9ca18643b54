package fault

import (
	"bytes"
	"context"
	"errors"
	"os"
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

func replacing(old, with string) func([]byte) {
	return func(segment []byte) { copy(segment[bytes.Index(segment, []byte(old)):], with) }
}

// kcat reads the payments with librdkafka's defaults, which check no checksum.
func kcat(t *testing.T, cluster *harness.Cluster, args ...string) *drive.Program {
	args = append([]string{"-b", cluster.Bootstrap(), "-t", payments, "-C", "-u", "-f", "%o:%s, "}, args...)
	return drive.Start(t, drive.Pinned("kcat", args...))
}

func TestKcatIsNotSentWhatChangedOnTheDisk(t *testing.T) {
	ottlaOnly(t)
	for name, damage := range map[string]func([]byte){
		"a value":       replacing("pay 100", "pay 900"),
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
