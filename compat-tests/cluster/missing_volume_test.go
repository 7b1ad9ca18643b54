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

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const exitUnhealthy = 7

func leaderless(p partition) bool { return p.Leader < 0 }

// unmount moves a directory away, and returns a function that puts it back over whatever is there then.
func (f *fixture) unmount(dir string) (mount func()) {
	f.t.Helper()
	away := filepath.Join(f.t.TempDir(), "volume")
	f.must(os.Rename(dir, away))
	return func() { f.must(errors.Join(os.RemoveAll(dir), os.Rename(away, dir))) }
}

func (f *fixture) produceValues(values ...string) {
	f.t.Helper()
	client := drive.Connect(f.t, f.Cluster)
	for _, value := range values {
		client.Produce(&kgo.Record{Topic: topic, Value: []byte(value)})
	}
}

func TestAWipedLeaderThatStartsFirstDoesNotEraseItsFollower(t *testing.T) {
	f := start(t, harness.Options{Nodes: 2, Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.produceValues("one", "two")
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
	f.produceValues("one", "two")
	return f, f.Node(f.await(f.Node(1), topic, inSync)[0].Leader)
}

func (f *fixture) wantOfflineForMissingLog(n *harness.Node) {
	f.t.Helper()
	f.awaitHealth(n, exitUnhealthy, "log_missing", fmt.Sprintf("%d:orders-0", n.ID()), "accept-loss")
	f.awaitLogged(n, "a log is missing", "topic=orders")
	f.awaitTotal("ottla_log_missing_replicas", 1)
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
			f.produceValues("three")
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
	f.produceValues("anew")
	f.wantValues("anew")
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
