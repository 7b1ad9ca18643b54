package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func leaderless(p partition) bool { return p.Leader < 0 }

// unmount moves a directory away, and returns a function that puts it back over whatever is there then.
func (f *fixture) unmount(dir string) (mount func()) {
	f.t.Helper()
	away := filepath.Join(f.t.TempDir(), "volume")
	f.must(os.Rename(dir, away))
	return func() { f.must(errors.Join(os.RemoveAll(dir), os.Rename(away, dir))) }
}

func TestAWipedLeaderThatStartsFirstDoesNotEraseItsFollower(t *testing.T) {
	f := start(t, harness.Options{Nodes: 2, Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.produce("one", "two")
	follower, leader := f.Node(1), f.Node(2)
	f.must(errors.Join(follower.Stop(), leader.Stop(), leader.Wipe(), leader.Start()))
	f.awaitHealth(leader, exitUnhealthy, "log_missing", "2:orders-0")

	binary, err := harness.OttlaBinary()
	f.must(err)
	output, err := exec.Command(binary, "cluster", "accept-loss", "-b", leader.Addr()).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "broker 1 may have its records") {
		t.Errorf("accept-loss ended with %v, while the follower was down:\n%s", err, output)
	}

	f.must(follower.Start())
	f.checkReplicas()
	f.wantValues("one", "two")
}

// startWithOnlyCopy gives the topic one replica with two records, and returns its node.
func startWithOnlyCopy(t *testing.T) (*fixture, *harness.Node) {
	f := start(t, harness.Options{})
	_, err := f.own.Admin.CreateTopic(drive.Context(t), 1, 1, nil, topic)
	f.must(err)
	f.produce("one", "two")
	return f, f.Node(f.await(f.Node(1), topic, inSync)[0].Leader)
}

func (f *fixture) wantOfflineForMissingLog(n *harness.Node) {
	f.t.Helper()
	f.awaitHealth(n, exitUnhealthy, "log_missing", fmt.Sprintf("%d:orders-0", n.ID()), "accept-loss")
	f.awaitLogged(n, "a log is missing", "topic=orders")
	if missing := f.metric(n, "ottla_log_missing_replicas"); missing != 1 {
		f.t.Errorf("node %d counts %d missing replicas", n.ID(), missing)
	}
	f.await(n, topic, leaderless)
}

func TestAPartitionWaitsForTheVolumeOfItsOnlyCopy(t *testing.T) {
	for name, lost := range map[string]string{"with the node's vote": "", "only the partition": "orders-0"} {
		t.Run(name, func(t *testing.T) {
			f, n := startWithOnlyCopy(t)
			f.must(n.Stop())
			mount := f.unmount(filepath.Join(n.DataDir(), lost))
			for range 2 { // a second start must not forget the loss
				f.must(n.Start())
				f.wantOfflineForMissingLog(n)
				f.awaitVoters(1, 2, 3)
				f.must(n.Stop())
			}
			mount()
			f.must(n.Start())
			f.awaitHealth(n, 0)
			f.reconnect()
			f.produce("three")
			f.wantValues("one", "two", "three")

			// Without this node's vote the quorum could not spare another.
			f.awaitVoters(1, 2, 3)
			f.must(f.other(n).Kill())
			_, err := drive.Connect(t, f.Cluster).Admin.CreateTopic(drive.Context(t), 1, 1, nil, "after")
			f.must(err)
		})
	}
}

func TestOneCommandAcceptsTheLossOfAnOnlyCopy(t *testing.T) {
	f, n := startWithOnlyCopy(t)
	f.must(errors.Join(n.Kill(), n.Wipe(), n.Start()))
	f.wantOfflineForMissingLog(n)
	if output := f.ottla(n, "cluster accept-loss --dry-run"); !strings.Contains(output, "orders-0") {
		t.Errorf("the dry run says:\n%s", output)
	}
	f.await(n, topic, leaderless)

	f.ottla(n, "cluster accept-loss")
	f.awaitHealth(n, 0)
	f.awaitTotal("ottla_log_missing_replicas", 0)
	f.reconnect()
	f.produce("anew")
	f.wantValues("anew")
}

// startWithLeaderAhead leaves a stopped follower with "one", and a leader with "two" as well.
func startWithLeaderAhead(t *testing.T) (f *fixture, leader, follower *harness.Node) {
	f = start(t, harness.Options{Nodes: 2, Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.produce("one")
	replicas := f.await(f.Node(1), topic, balanced)[0].Replicas
	leader, follower = f.Node(replicas[0]), f.Node(replicas[1])
	f.must(follower.Stop())
	f.reconnect()
	f.produce("two")
	return f, leader, follower
}

// wantStillOffline gives the controller the time to compare the logs of the running brokers.
func (f *fixture) wantStillOffline(n *harness.Node) {
	f.t.Helper()
	time.Sleep(time.Second)
	if p := f.await(n, topic, func(partition) bool { return true })[0]; !leaderless(p) {
		f.t.Fatalf("node %d was elected, and lacks acknowledged records", p.Leader)
	}
	f.wantOfflineForMissingLog(n)
}

func TestAFollowerThatIsBehindDoesNotReplaceALeaderWithoutItsVolume(t *testing.T) {
	for name, end := range map[string]func(*harness.Node) error{
		"stopped": (*harness.Node).Stop, "killed": (*harness.Node).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			f, leader, follower := startWithLeaderAhead(t)
			f.must(end(leader))
			mount := f.unmount(leader.DataDir())
			f.must(errors.Join(leader.Start(), follower.Start()))
			f.wantStillOffline(leader)

			f.must(leader.Stop())
			mount()
			f.must(leader.Start())
			f.checkReplicas()
			f.wantValues("one", "two")
		})
	}
}

func TestAcceptingALossElectsTheFollowerThatIsBehind(t *testing.T) {
	f, leader, follower := startWithLeaderAhead(t)
	f.must(errors.Join(leader.Stop(), leader.Wipe(), leader.Start(), follower.Start()))
	f.wantStillOffline(leader)
	f.ottla(leader, "cluster accept-loss")
	f.checkReplicas()
	f.wantValues("one")
}

func TestADiskIsReplacedWithNoManualStepWhileAnotherReplicaIsInSync(t *testing.T) {
	f := start(t, harness.Options{Nodes: 2, Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.produce("one", "two")
	for _, end := range []func(*harness.Node) error{(*harness.Node).Stop, (*harness.Node).Kill} {
		leader := f.Node(f.await(f.Node(1), topic, inSync)[0].Leader)
		f.must(errors.Join(end(leader), leader.Wipe(), leader.Start()))
		f.awaitHealth(leader, 0)
		f.checkReplicas()
	}
	f.wantValues("one", "two")
}

// wantOutdatedLogRefused mounts a volume over the directory in which n has gone on without it, and
// then takes it away again.
func (f *fixture) wantOutdatedLogRefused(n *harness.Node, mount func()) {
	f.t.Helper()
	f.must(n.Stop())
	uncover := f.unmount(n.DataDir())
	mount()
	for range 2 { // a second start must not forget it
		f.must(n.Start())
		f.wantStillOffline(n)
		f.awaitHealth(n, exitUnhealthy, "stray_directory", "orders-0")
		f.must(n.Stop())
	}
	if dirs := f.dirsContaining(n, "one"); len(dirs) != 1 || !strings.HasSuffix(dirs[0], "-stray") {
		f.t.Errorf("the old records are in %q", dirs)
	}
	uncover()
	f.must(n.Start())
	f.reconnect()
}

// startAfterAcceptedLoss has a node go on with "anew" while the volume with its only copy is away.
func startAfterAcceptedLoss(t *testing.T) (f *fixture, n *harness.Node, mount func()) {
	f, n = startWithOnlyCopy(t)
	f.must(n.Stop())
	mount = f.unmount(n.DataDir())
	f.must(n.Start())
	f.wantOfflineForMissingLog(n)
	f.ottla(n, "cluster accept-loss")
	f.awaitVoters(1, 2, 3)
	f.reconnect()
	f.produce("anew")
	return f, n, mount
}

func TestAVolumeThatIsMountedAfterItsLossWasAcceptedIsNotServed(t *testing.T) {
	f, n, mount := startAfterAcceptedLoss(t)
	f.wantOutdatedLogRefused(n, mount)
	f.awaitHealth(n, 0)
	f.wantValues("anew")
}

// A container without its volume has a new, empty directory at each start.
func TestAnOutdatedLogIsServedOnlyByChoiceEvenIfTheNewerOneIsGone(t *testing.T) {
	f, n, mount := startAfterAcceptedLoss(t)
	f.must(errors.Join(n.Stop(), n.Wipe(), n.Start()))
	f.awaitVoters(1, 2, 3)
	f.must(n.Stop())
	mount()
	f.must(n.Start())
	f.wantStillOffline(n)

	f.must(n.Stop())
	stray := filepath.Join(n.DataDir(), f.dirsContaining(n, "one")[0])
	f.must(os.Rename(stray, filepath.Join(n.DataDir(), "orders-0")))
	f.must(n.Start())
	f.awaitHealth(n, 0)
	f.reconnect()
	f.wantValues("one", "two")
}

func TestAVolumeThatIsMountedOverTheLastReplicaInSyncIsNotServed(t *testing.T) {
	f := start(t, harness.Options{Nodes: 2, Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.produce("one")
	n, other := f.Node(1), f.Node(2)
	f.must(n.Stop())
	mount := f.unmount(n.DataDir())
	f.must(n.Start())
	f.await(n, topic, inSync)
	f.must(other.Stop())
	f.reconnect()
	f.produce("two")

	f.wantOutdatedLogRefused(n, mount)
	f.must(other.Start())
	f.checkReplicas()
	f.wantValues("one", "two")
}

func TestAVolumeReturnsBesideTheCopiesThatWereMadeWithoutIt(t *testing.T) {
	second := filepath.Join(t.TempDir(), "second")
	f := start(t, harness.Options{})
	n := f.Node(1)
	n.Configure(map[string]string{"log.dirs": n.DataDir() + "," + second})
	f.must(n.Restart())
	w := f.startWriting()
	f.await(n, topic, inSync)
	f.must(n.Stop())

	// Its replicas are copied again, some into the directory that stayed.
	mount := f.unmount(n.DataDir())
	f.must(n.Start())
	f.awaitHealth(n, 0)
	w.AwaitProgress()
	f.must(n.Stop())
	mount()
	f.must(n.Start())
	f.awaitHealth(n, 0)
	f.own.CheckWritten(w)
}

func TestAGrownSingleNodeWithAWipedDiskDoesNotServeAsASecondCluster(t *testing.T) {
	t.Parallel()
	cluster, err := harness.Prepare(harness.Options{Product: harness.Ottla, Nodes: 3})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	f := &fixture{Cluster: cluster, t: t, own: drive.Connect(t, cluster)}
	original := f.Node(1)
	original.Configure(map[string]string{"controller.quorum.voters": "1@" + original.ControllerAddr()})
	f.must(errors.Join(original.Start(), f.StartAll()))
	f.awaitVoters(1, 2, 3)
	f.must(original.Stop())
	mount := f.unmount(original.DataDir())

	for _, says := range []string{"still has it as a voter", "while another had it as a voter"} {
		f.must(original.Spawn())
		f.awaitLogged(original, "founded a second cluster", says)
		drive.Eventually(t, func(context.Context) error {
			if original.Running() {
				return errors.New("the node still runs")
			}
			return nil
		})
		_ = original.Kill() // takes note of the exit
	}
	mount()
	f.must(original.Start())
	f.awaitHealth(original, 0, "3 brokers up")
}
