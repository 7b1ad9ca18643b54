package fault

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const archived = 40 // batches of one record, which fill four segments

func archivedValue(offset int64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%09d ", offset), 10_000)
}

// An archive is a topic of one partition whose old segments can be damaged.
type archive struct {
	*drive.Client
	t       *testing.T
	cluster *harness.Cluster
	topic   string
}

func newArchive(t *testing.T, cluster *harness.Cluster, topic string) *archive {
	a := &archive{drive.Connect(t, cluster), t, cluster, topic}
	a.CreateTopic(topic, 1, map[string]string{"segment.bytes": "1048576"})
	producer := drive.Franz(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression()))
	for offset := range int64(archived) {
		drive.Must(t, producer.ProduceSync(drive.Context(t), &kgo.Record{Topic: topic, Value: archivedValue(offset)}).FirstErr())
	}
	a.AwaitInSync()
	return a
}

func (a *archive) leader() *harness.Node {
	topics, err := a.Admin.ListTopics(drive.Context(a.t), a.topic)
	drive.Must(a.t, err)
	return a.cluster.Node(topics[a.topic].Partitions[0].Leader)
}

func (a *archive) dirOn(node *harness.Node) string {
	return filepath.Join(node.DataDir(), a.topic+"-0")
}

func (a *archive) oldestOn(node *harness.Node) string {
	return filepath.Join(a.dirOn(node), "00000000000000000000.log")
}

// flip changes one bit of the record at offset 3, and returns the segment as it was.
func (a *archive) flip(node *harness.Node) []byte {
	const position = 350_000
	intact, err := os.ReadFile(a.oldestOn(node))
	drive.Must(a.t, err)
	file, err := os.OpenFile(a.oldestOn(node), os.O_WRONLY, 0)
	drive.Must(a.t, err)
	_, err = file.WriteAt([]byte{intact[position] ^ 4}, position)
	drive.Must(a.t, errors.Join(err, file.Close()))
	return intact
}

func (a *archive) awaitRestored(node *harness.Node, intact []byte) {
	drive.Eventually(a.t, func(context.Context) error {
		if now, err := os.ReadFile(a.oldestOn(node)); err != nil || !bytes.Equal(now, intact) {
			return errors.Join(errors.New("the segment is still damaged"), err)
		}
		return nil
	})
	awaitMetric(a.t, node, "ottla_log_damaged_replicas 0")
	awaitMetric(a.t, node, "ottla_log_mended_replicas_total 1")
	a.AwaitInSync()
}

// wantRecords has a client that verifies checksums read everything.
func (a *archive) wantRecords(without ...int64) {
	count := 0
	a.Scan(a.topic, func(r *kgo.Record) {
		count++
		if slices.Contains(without, r.Offset) || !bytes.Equal(r.Value, archivedValue(r.Offset)) {
			a.t.Errorf("offset %d has a wrong record", r.Offset)
		}
	})
	if count != archived-len(without) {
		a.t.Errorf("%d records were read, want %d", count, archived-len(without))
	}
}

func awaitMetric(t *testing.T, node *harness.Node, line string) {
	t.Helper()
	drive.Eventually(t, func(ctx context.Context) error {
		if page, err := drive.Scrape(ctx, node, "/metrics"); err != nil || !strings.Contains(page, "\n"+line+"\n") {
			return errors.Join(fmt.Errorf("node %d does not report %q", node.ID(), line), err)
		}
		return nil
	})
}

func stopWithAnOfflineLog(t *testing.T, node *harness.Node) {
	t.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](node.Stop()); !ok || exit.ExitCode() != 1 {
		t.Fatalf("the stop ended with %v, but was not a clean one", exit)
	}
}

func ottlaOnly(t *testing.T) {
	t.Helper()
	if harness.Selected() != harness.Ottla {
		t.Skip("Apache Kafka neither looks for damage nor repairs it")
	}
	t.Parallel()
}

func TestTheScrubFindsAFlippedBitAndTheLeaderIsRepaired(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{Nodes: 3, Settings: map[string]string{"ottla.log.scrub.interval.ms": "1000"}})
	a := newArchive(t, cluster, "archive")
	a.CreateTopic(topic, 3, nil)
	writer := a.StartWriter(topic, 0, 5*time.Millisecond)
	leader, began := a.leader(), time.Now()
	a.awaitRestored(leader, a.flip(leader))
	t.Logf("found, repaired and in sync again after %v", time.Since(began).Round(time.Millisecond))
	if log := leader.Log(); !strings.Contains(log, "first_offset=3 last_offset=3") {
		t.Error("the log does not name the damaged offset")
	}

	// It is the preferred replica, so an election has consumers read the repaired file itself.
	drive.Eventually(t, func(ctx context.Context) error {
		_, err := a.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{a.topic: {0: {}}})
		if a.leader() != leader {
			return errors.Join(errors.New("the repaired replica does not lead"), err)
		}
		return nil
	})
	a.wantRecords()
	a.CheckWritten(writer)
}

func TestAFollowerThatMeetsDamageHasItsLeaderRepaired(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{Nodes: 3, Settings: map[string]string{"ottla.log.scrub.bytes.per.second": "0"}})
	a := newArchive(t, cluster, "archive")
	leader := a.leader()
	follower := cluster.Node(leader.ID()%3 + 1)
	drive.Must(t, follower.Stop())
	drive.Must(t, os.RemoveAll(a.dirOn(follower)))
	intact := a.flip(leader)
	drive.Must(t, follower.Start())
	a.awaitRestored(leader, intact)
	if copied, err := os.ReadFile(a.oldestOn(follower)); err != nil || !bytes.Equal(copied, intact) {
		t.Errorf("the follower has other bytes, or %v", err)
	}
	a.wantRecords()
}

func TestTheOnlyCopyStaysOfflineUntilTheOperatorDecides(t *testing.T) {
	ottlaOnly(t)
	cluster := harness.Start(t, harness.Options{Settings: map[string]string{"ottla.log.scrub.interval.ms": "1000"}})
	a, node := newArchive(t, cluster, "archive"), cluster.Node(1)
	binary, err := harness.OttlaBinary()
	drive.Must(t, err)
	expect := func(status int, want string, args ...string) {
		t.Helper()
		cmd := exec.Command(binary, append([]string{"log"}, args...)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), want) {
			t.Fatalf("ottla log %v ended with %v, want %d and %q:\n%s", args, cmd.ProcessState, status, want, out)
		}
	}

	a.flip(node)
	awaitMetric(t, node, "ottla_log_damaged_replicas 1")
	expect(1, "stop it first", "repair", "--apply", a.dirOn(node))
	drive.Must(t, node.Kill())
	node.Configure(map[string]string{"ottla.log.scrub.bytes.per.second": "0"})
	drive.Must(t, node.Start())
	awaitMetric(t, node, "ottla_log_damaged_replicas 1")
	awaitMetric(t, node, "kafka_controller_kafkacontroller_offlinepartitionscount 1")

	stopWithAnOfflineLog(t, node)
	expect(1, "(offsets 3 to 3): a batch fails its checksum", "verify", node.DataDir())
	expect(0, "gave up", "repair", "--apply", a.dirOn(node))
	expect(0, "sound", "verify", node.DataDir())
	drive.Must(t, node.Start())
	a.AwaitInSync()
	a.wantRecords(3)
}

// startWithTwoDirs returns the node's second directory.
func startWithTwoDirs(t *testing.T) (*harness.Cluster, string) {
	second := filepath.Join(t.TempDir(), "disk")
	cluster, err := harness.Prepare(harness.Options{})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	node := cluster.Node(1)
	node.Configure(map[string]string{"log.dirs": node.DataDir() + "," + second})
	drive.Must(t, node.Start())
	return cluster, second
}

func moveAll(t *testing.T, own *drive.Client, dir string, partitions ...int32) error {
	var request kadm.AlterReplicaLogDirsReq
	var moved kadm.TopicsSet
	moved.Add(topic, partitions...)
	request.Add(dir, moved)
	answers, err := own.Admin.AlterBrokerReplicaLogDirs(drive.Context(t), 1, request)
	answers.Each(func(answer kadm.AlterReplicaLogDirsResponse) { err = errors.Join(err, answer.Err) })
	return err
}

func awaitDir(t *testing.T, own *drive.Client, dir string, want func(kadm.DescribedLogDir) bool) {
	t.Helper()
	drive.Eventually(t, func(ctx context.Context) error {
		dirs, err := own.Admin.DescribeBrokerLogDirs(ctx, 1, nil)
		if err != nil || !want(dirs[dir]) {
			return errors.Join(fmt.Errorf("the directories are %+v", dirs), err)
		}
		return nil
	})
}

func holds(partitions int) func(kadm.DescribedLogDir) bool {
	return func(dir kadm.DescribedLogDir) bool {
		count := 0
		for _, p := range dir.Topics[topic] {
			if !p.IsFuture {
				count++
			}
		}
		return count == partitions
	}
}

// This passes on Apache Kafka too.
func TestReplicasMoveBetweenDirectoriesUnderLoad(t *testing.T) {
	t.Parallel()
	cluster, second := startWithTwoDirs(t)
	own, node := drive.Connect(t, cluster), cluster.Node(1)
	own.CreateTopic(topic, 2, map[string]string{"segment.bytes": "1048576"})
	writer := own.StartWriter(topic, 0, time.Millisecond)
	for _, dir := range []string{second, node.DataDir(), second} {
		writer.AwaitProgress()
		drive.Must(t, moveAll(t, own, dir, 0, 1))
		awaitDir(t, own, dir, holds(2))
	}
	drive.Must(t, node.Kill())
	drive.Must(t, node.Start())
	awaitDir(t, own, second, holds(2))
	writer.AwaitProgress()
	own.CheckWritten(writer)
}

func TestABrokerOutlivesOneOfItsDirectories(t *testing.T) {
	ottlaOnly(t)
	cluster, second := startWithTwoDirs(t)
	own, node := drive.Connect(t, cluster), cluster.Node(1)
	own.CreateTopic(topic, 2, nil)
	awaitDir(t, own, second, holds(1))

	drive.Must(t, os.Rename(second, second+".gone"))
	awaitDir(t, own, second, func(dir kadm.DescribedLogDir) bool { return errors.Is(dir.Err, kerr.KafkaStorageError) })
	awaitMetric(t, node, "kafka_log_logmanager_offlinelogdirectorycount 1")
	awaitMetric(t, node, "kafka_controller_kafkacontroller_offlinepartitionscount 1")
	if err := moveAll(t, own, second, 0); !errors.Is(err, kerr.KafkaStorageError) {
		t.Errorf("a move to the failed directory gave %v", err)
	}
	own.CreateTopic("later", 2, nil)
	writer := own.StartWriter("later", 0, time.Millisecond)
	writer.AwaitProgress()

	stopWithAnOfflineLog(t, node)
	drive.Must(t, os.Rename(second+".gone", second))
	drive.Must(t, node.Start())
	own.AwaitInSync()
	own.CheckWritten(writer)
}
