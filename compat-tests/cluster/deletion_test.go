package cluster

import (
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

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func (f *fixture) deleteTopic(name string) {
	f.t.Helper()
	_, err := f.own.Admin.DeleteTopic(drive.Context(f.t), name)
	f.must(err)
}

// reconnect forgets what the test's client knows of topics that have been replaced.
func (f *fixture) reconnect() { f.own = drive.Connect(f.t, f.Cluster) }

func (f *fixture) produce(values ...string) {
	f.t.Helper()
	for _, value := range values {
		f.own.Produce(&kgo.Record{Topic: topic, Value: []byte(value)})
	}
}

// dirsContaining lists the directories of a node in whose segments a text occurs.
func (f *fixture) dirsContaining(n *harness.Node, text string) (dirs []string) {
	paths, err := filepath.Glob(filepath.Join(n.DataDir(), "*", "*.log"))
	f.must(err)
	for _, path := range paths {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), text) { // it may just have gone
			dirs = append(dirs, filepath.Base(filepath.Dir(path)))
		}
	}
	return dirs
}

func (f *fixture) awaitErased(n *harness.Node, text string) {
	f.t.Helper()
	drive.Eventually(f.t, func(context.Context) error {
		if dirs := f.dirsContaining(n, text); len(dirs) > 0 {
			return fmt.Errorf("node %d still has %q in %q", n.ID(), text, dirs)
		}
		return nil
	})
}

// awaitStray waits until a node has set the records aside and reports that, and returns where.
func (f *fixture) awaitStray(n *harness.Node) (path string) {
	const text = "precious"
	f.t.Helper()
	drive.Eventually(f.t, func(context.Context) error {
		dirs := f.dirsContaining(n, text)
		if len(dirs) == 0 && strings.Contains(n.Log(), "deleting a log") {
			f.t.Fatalf("node %d has erased %q", n.ID(), text)
		}
		i := slices.IndexFunc(dirs, func(dir string) bool { return strings.HasSuffix(dir, "-stray") })
		if i < 0 {
			return fmt.Errorf("node %d has %q in %q", n.ID(), text, dirs)
		}
		path = filepath.Join(n.DataDir(), dirs[i])
		return nil
	})
	f.awaitLogged(n, "WARN", "set aside", path)
	f.awaitHealth(n, exitUnhealthy, "stray_directory", path)
	return path
}

// backUp copies a directory of a stopped node, and returns what puts the copy in its place.
func (f *fixture) backUp(dir string) (restore func()) {
	backup := f.t.TempDir()
	f.must(os.CopyFS(backup, os.DirFS(dir)))
	return func() { f.must(errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(backup)))) }
}

func (f *fixture) recoverQuorum(n *harness.Node) {
	f.t.Helper()
	binary, err := harness.OttlaBinary()
	f.must(err)
	drive.Run(f.t, exec.Command(binary, "recover-quorum", "--apply", n.ConfigFile()))
}

func TestADirectoryThatIsCopiedInWhileTheNodeRunsIsSetAside(t *testing.T) {
	f := start(t, harness.Options{Nodes: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.produce("precious")
	n := f.Node(1)
	f.must(os.CopyFS(filepath.Join(n.DataDir(), "restored-0"), os.DirFS(filepath.Join(n.DataDir(), "orders-0"))))
	f.awaitStray(n)
	f.wantValues("precious")
}

func TestADeletedTopicComesBackWholeAfterCrashesAndALostDisk(t *testing.T) {
	f := start(t, harness.Options{})
	f.own.CreateTopic(topic, 1, map[string]string{"retention.ms": "987654321"})
	f.produce("a", "b")
	leader := f.Node(f.await(f.Node(1), topic, balanced)[0].Leader)
	away := f.other(leader)
	f.must(away.Kill())
	f.produce("c")
	f.commit(map[int32]int64{0: 2})
	f.deleteTopic(topic)
	if listed := f.ottla(leader, "topic list --deleted"); !strings.Contains(listed, topic) {
		t.Fatalf("the deleted topics are:\n%s", listed)
	}
	if _, err := describe(drive.Context(t), leader, topic); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Fatalf("a client is told %v", err)
	}

	// The name is free, and its next topic has nothing of the first.
	f.must(away.Start())
	f.reconnect()
	f.own.CreateTopic(topic, 1, nil)
	f.wantCommitted(map[int32]int64{})
	f.produce("of the second topic")
	f.commit(map[int32]int64{0: 1})
	f.awaitHealth(leader, 0)

	f.must(f.KillAll())
	f.must(leader.Wipe())
	f.must(f.StartAll())
	f.awaitVoters(1, 2, 3)
	f.ottla(leader, "topic undelete --replace "+topic)
	f.reconnect()
	f.wantValues("a", "b", "c")
	f.wantCommitted(map[int32]int64{0: 2})
	f.checkReplicas()
	if described := f.ottla(leader, "topic describe "+topic); !strings.Contains(described, "987654321") {
		t.Errorf("the topic has lost its settings:\n%s", described)
	}

	f.must(away.Kill())
	f.ottla(leader, "topic purge "+topic)
	f.must(away.Start())
	for _, n := range f.Nodes() {
		f.awaitErased(n, "of the second topic")
	}
	f.awaitHealth(leader, 0)
}

func TestTransactionsThatEndWhileTheirTopicIsDeletedKeepTheirOutcome(t *testing.T) {
	f := start(t, harness.Options{})
	f.own.CreateTopic(topic, 1, nil)
	producers := map[kgo.TransactionEndTry]*kgo.Client{}
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		value := fmt.Sprint("commit=", outcome)
		producers[outcome] = drive.Franz(t, f.Cluster, kgo.TransactionalID(value))
		f.must(producers[outcome].BeginTransaction())
		f.must(producers[outcome].ProduceSync(drive.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
	f.deleteTopic(topic)
	f.reconnect()
	f.own.CreateTopic(topic, 1, nil)
	for outcome, producer := range producers {
		f.must(producer.EndTransaction(drive.Context(t), outcome))
	}
	f.ottla(f.Node(1), "topic undelete --replace "+topic)
	f.reconnect()
	f.produce("afterwards")

	consumer := drive.Franz(t, f.Cluster, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	var got []string
	for ctx := drive.Context(t); !slices.Contains(got, "afterwards") && ctx.Err() == nil; {
		consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if !slices.Equal(got, []string{"commit=true", "afterwards"}) {
		t.Errorf("a read_committed consumer gets %q", got)
	}
}

func TestADeletedTopicIsPurgedWhenItsOwnDelayIsOver(t *testing.T) {
	f := start(t, harness.Options{Nodes: 1})
	n := f.Node(1)
	for name, delay := range map[string]string{"brief": "1500", "default": "60000"} {
		f.own.CreateTopic(name, 1, map[string]string{"file.delete.delay.ms": delay})
		f.own.Produce(&kgo.Record{Topic: name, Value: []byte("a record of " + name)})
		f.deleteTopic(name)
	}
	f.must(n.Restart())
	f.awaitErased(n, "a record of brief")
	f.awaitTotal("ottla_deleted_topics", 1)
	tomorrow := time.Now().Add(23 * time.Hour).UTC().Format(time.RFC3339)
	if listed := strings.Fields(f.ottla(n, "topic list --deleted")); listed[len(listed)-1] < tomorrow {
		t.Errorf("the deleted topics are %q", listed)
	}
}

func TestAFillingDiskPurgesTheOldestDeletedTopicFirst(t *testing.T) {
	const megabyte = 1 << 20
	volume := harness.MountVolume(t)
	f := start(t, harness.Options{Nodes: 1, Settings: map[string]string{"log.dirs": volume.Dir()}})
	n := f.Node(1)
	f.own = drive.Connect(t, f.Cluster, kgo.ProducerBatchCompression(kgo.NoCompression()))
	for _, name := range []string{"older", "newer"} {
		f.own.CreateTopic(name, 1, nil)
		for range 60 {
			f.own.Produce(&kgo.Record{Topic: name, Value: make([]byte, megabyte/2)})
		}
		f.deleteTopic(name)
	}
	f.awaitTotal("ottla_deleted_topics", 2)

	// A tenth of a small volume is to stay free. This leaves it short by less than one of the topics.
	size := f.metric(n, fmt.Sprintf("ottla_log_directory_size_bytes{directory=%q}", volume.Dir()))
	drive.Run(t, exec.Command("sh", "-c", `fallocate -l $(($(df -B1 --output=avail "$1" | tail -1) - $2)) "$1/../filler"`,
		"sh", volume.Dir(), fmt.Sprint(size/10-10*megabyte)))
	f.awaitLogged(n, "purged early", "topic=older")
	drive.Eventually(t, func(context.Context) error {
		if free := f.metric(n, fmt.Sprintf("ottla_log_directory_free_bytes{directory=%q}", volume.Dir())); free < size/10 {
			return fmt.Errorf("only %d bytes are free", free)
		}
		return nil
	})
	f.ottla(n, "topic undelete newer")
	f.awaitTotal("ottla_log_early_purges_total", 1)
}

func TestARestoredBackupOfADeletedTopicIsSetAsideAndReported(t *testing.T) {
	for name, settings := range map[string]map[string]string{
		"that is kept": nil, "that was erased": {"file.delete.delay.ms": "0"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, harness.Options{Nodes: 1})
			n := f.Node(1)
			f.own.CreateTopic(topic, 1, settings)
			f.produce("precious")
			f.must(n.Stop())
			restore := f.backUp(filepath.Join(n.DataDir(), topic+"-0"))
			f.must(n.Start())
			f.deleteTopic(topic)
			f.must(n.Stop())
			restore()
			f.must(n.Start())
			f.awaitStray(n)
			f.must(n.Restart())
			stray := f.awaitStray(n)
			f.awaitTotal("ottla_log_stray_directories", 1)
			f.must(os.RemoveAll(stray))
			f.awaitHealth(n, 0)
		})
	}
}

func TestWhatARebuiltQuorumForgotIsSetAside(t *testing.T) {
	f := start(t, harness.Options{Nodes: 1, Controllers: 3})
	broker, survivor := f.Node(1), f.Node(4)
	f.own.CreateTopic("remembered", 1, nil)
	f.must(survivor.Stop())
	f.own.CreateTopic(topic, 1, nil)
	f.produce("precious")
	f.must(f.KillAll())
	f.must(errors.Join(f.Node(2).Wipe(), f.Node(3).Wipe()))
	f.recoverQuorum(survivor)
	f.must(f.StartAll())
	f.awaitStray(broker)
}

func TestAtLevel1NothingIsErasedOnTheMetadatasSilence(t *testing.T) {
	first, err := harness.FirstReleaseBinary()
	drive.Must(t, err)
	current, err := harness.OttlaBinary()
	drive.Must(t, err)
	f := start(t, harness.Options{Nodes: 1})
	n := f.Node(1)
	f.must(errors.Join(n.Stop(), n.Wipe()))
	n.UseBinary(first)
	f.must(n.Start())
	f.reconnect()
	f.own.CreateTopic(topic, 1, nil)
	f.produce("precious")
	f.must(n.Stop())
	restore := f.backUp(filepath.Join(n.DataDir(), topic+"-0"))
	n.UseBinary(current)
	f.must(n.Start())
	said := f.ottla(n, "topic delete "+topic)
	f.awaitErased(n, "precious")
	f.must(n.Kill())
	restore()
	f.must(n.Start())
	f.awaitStray(n)
	if !strings.Contains(said, "ottla cluster upgrade") {
		t.Errorf("the deletion does not say that it is final: %s", said)
	}
}

// The link makes Linux do what macOS does by default.
func TestATopicNeverTakesTheDirectoryOfOneWhoseNameDiffersInCase(t *testing.T) {
	const upper = "Orders"
	f := start(t, harness.Options{Nodes: 1})
	n := f.Node(1)
	f.own.CreateTopic(upper, 1, nil)
	f.own.Produce(&kgo.Record{Topic: upper, Value: []byte("precious")})
	f.must(os.Symlink(upper+"-0", filepath.Join(n.DataDir(), topic+"-0")))
	_, err := f.own.Admin.CreateTopic(drive.Context(t), 1, 1, nil, topic)
	f.must(err)
	drive.Eventually(t, func(context.Context) error {
		if !slices.Contains(f.dirsContaining(n, "precious"), upper+"-0") {
			t.Fatal("the other topic's records are gone")
		}
		if !strings.Contains(n.Log(), "file names ignore case") {
			return errors.New("the broker has not said why the topic is offline")
		}
		return nil
	})
	f.deleteTopic(topic)
	f.ottla(n, "topic purge "+topic)
	f.must(errors.Join(n.Kill(), n.Start()))
	if got := f.own.EndOffsets(upper); got[0] != 1 {
		t.Errorf("%s ends at %v", upper, got)
	}
}

// This follows "Restoring from backups" in docs/guides/troubleshooting.md.
func TestAWholeClusterIsRestoredFromBackupsOfDifferentAges(t *testing.T) {
	f := start(t, harness.Options{})
	f.own.CreateTopic(topic, 1, nil)
	var restores []func()
	for _, n := range f.Nodes() {
		f.produce(fmt.Sprint("before the backup of node ", n.ID()))
		f.commit(map[int32]int64{0: int64(n.ID())})
		f.must(n.Stop())
		restores = append(restores, f.backUp(n.DataDir()))
		f.must(n.Start())
		f.own.AwaitInSync()
	}
	f.produce("after all backups")
	f.must(f.KillAll())
	for _, restore := range restores {
		restore()
	}
	f.recoverQuorum(f.Node(3))
	for _, n := range f.Nodes()[:2] {
		f.must(os.RemoveAll(filepath.Join(n.DataDir(), "quorum")))
	}
	f.must(f.StartAll())
	f.awaitVoters(1, 2, 3)
	f.reconnect()
	f.checkReplicas()
	f.wantValues("before the backup of node 1", "before the backup of node 2", "before the backup of node 3")
	f.wantCommitted(map[int32]int64{0: 3})
}
