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

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const activeControllers = "kafka_controller_kafkacontroller_activecontrollercount"

// awaitHealth runs ottla cluster health through n until it ends with status and prints all the parts.
func (f *fixture) awaitHealth(n *harness.Node, status int, parts ...string) {
	f.t.Helper()
	binary, err := harness.OttlaBinary()
	f.must(err)
	drive.Eventually(f.t, func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, binary, "cluster", "health", "--bootstrap-server", n.Addr())
		output, _ := cmd.CombinedOutput()
		missing := func(part string) bool { return !strings.Contains(string(output), part) }
		if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(parts, missing) {
			return fmt.Errorf("cluster health ended with %v, want %d and %q:\n%s", cmd.ProcessState, status, parts, output)
		}
		f.t.Logf("ottla cluster health through node %d:\n%s", n.ID(), output)
		return nil
	})
}

// startWithMetadataVolumes starts three voters and a plain broker, each with its metadata directory
// on a volume of its own, and a topic that needs one replica of its three.
func startWithMetadataVolumes(t *testing.T) (*fixture, map[int32]*harness.Volume) {
	t.Parallel()
	volumes, settings := map[int32]*harness.Volume{}, map[int32]map[string]string{}
	for id := int32(1); id <= 4; id++ {
		volumes[id] = harness.MountVolume(t)
		settings[id] = map[string]string{"metadata.log.dir": volumes[id].Dir()}
	}
	f := startAlone(t, harness.Options{NodeSettings: settings})
	_, err := f.AddNode(harness.Broker, settings[4])
	f.must(err)
	_, err = f.own.Admin.CreateTopic(drive.Context(t), 24, 3, map[string]*string{"min.insync.replicas": new("1")}, topic)
	f.must(err)
	f.await(f.Node(1), topic, balanced)
	return f, volumes
}

func (f *fixture) activeController() *harness.Node {
	f.t.Helper()
	f.awaitTotal(activeControllers, 1)
	nodes := f.Nodes()
	return nodes[slices.IndexFunc(nodes, func(n *harness.Node) bool { return f.metric(n, activeControllers) == 1 })]
}

func TestAVoterWhoseMetadataDiskHangsHoldsUpNoPartition(t *testing.T) {
	for name, choose := range map[string]func(*fixture) *harness.Node{
		"follower":          func(f *fixture) *harness.Node { return f.other(f.activeController()) },
		"active controller": (*fixture).activeController,
	} {
		t.Run(name, func(t *testing.T) {
			f, volumes := startWithMetadataVolumes(t)
			victim := choose(f)
			healthy, dir := f.other(victim), volumes[victim.ID()].Dir()
			w := f.own.StartWriter(topic, 0, 4*trickle)
			w.AwaitProgress()

			thaw, began := volumes[victim.ID()].Freeze(), time.Now()
			f.must(f.Node(4).Kill()) // so that the victim is elected, and does not learn of it
			f.await(healthy, topic, ledWithout(victim))
			t.Logf("every partition had a leader elsewhere after %v", time.Since(began).Round(100*time.Millisecond))
			w.AwaitProgress()
			t.Logf("and had taken new records after %v", time.Since(began).Round(100*time.Millisecond))

			f.awaitLogged(victim, "does not answer", dir)
			f.wantTurnsClientsAway(victim, dir)
			f.awaitTotal(activeControllers, 1)
			if f.metric(victim, fmt.Sprintf("ottla_metadata_directory_stalled{directory=%q}", dir)) != 1 ||
				f.metric(victim, "ottla_metadata_stale") != 1 || f.metric(healthy, "ottla_metadata_stale") != 0 {
				t.Error("the metrics do not single out the node")
			}
			f.awaitHealth(healthy, exitUnhealthy, "metadata_disk_stalled", fmt.Sprintf("%d:%s", victim.ID(), dir), "check the disk")
			f.awaitHealth(victim, 3, "out of date", dir)

			thaw()
			f.must(f.Node(4).Start())
			f.await(victim, topic, inSync)
			_, err := drive.Scrape(drive.Context(t), victim, "/readyz")
			f.must(err)
			f.awaitHealth(victim, 0, "Healthy")
			f.checkWritten(w)
		})
	}
}

// wantTurnsClientsAway checks a node that is fenced, and cannot see that in its own metadata.
func (f *fixture) wantTurnsClientsAway(n *harness.Node, dir string) {
	f.t.Helper()
	ctx := drive.Context(f.t)
	if page, err := drive.Scrape(ctx, n, "/readyz"); err == nil || !strings.Contains(page, dir) {
		f.t.Errorf("/readyz says %q, %v", page, err)
	}
	if described, err := describe(ctx, n, topic); err == nil {
		f.t.Errorf("it serves the metadata %+v", described)
	}
	// Clients with their default settings move on to their next seed. Each picks its first at random.
	seeds, leads := []string{n.Addr(), f.other(n).Addr()}, fmt.Sprintf("leader %d,", n.ID())
	for range 6 {
		client, err := kgo.NewClient(kgo.SeedBrokers(seeds...))
		f.must(err)
		described, err := kadm.NewClient(client).BrokerMetadata(ctx)
		client.Close()
		if err != nil || slices.Contains(described.Brokers.NodeIDs(), n.ID()) {
			f.t.Errorf("franz-go was told of the brokers %v, or %v", described.Brokers.NodeIDs(), err)
		}
		listed := drive.Run(f.t, drive.Pinned("kcat", "-L", "-b", strings.Join(seeds, ",")))
		if strings.Contains(listed, leads) {
			f.t.Errorf("kcat was told that the node leads:\n%s", listed)
		}
	}
	const listLeaders = `
import sys
from confluent_kafka.admin import AdminClient
for _ in range(6):
    topics = AdminClient({"bootstrap.servers": sys.argv[1]}).list_topics(timeout=10).topics
    print([f"leader {p.leader}," for p in topics["orders"].partitions.values()])
`
	listed := drive.Run(f.t, drive.Pinned("python", "-c", listLeaders, strings.Join(seeds, ",")))
	if strings.Contains(listed, leads) {
		f.t.Errorf("confluent-kafka was told that the node leads:\n%s", listed)
	}
	listed, err := harness.RunKafkaTool(ctx, "", "topics", "--describe", "--bootstrap-server", strings.Join(seeds, ","))
	if err != nil || strings.Contains(listed, fmt.Sprint("Leader: ", n.ID())) {
		f.t.Errorf("the Java client was told, with the error %v:\n%s", err, listed)
	}
}

// This is what cluster health advises when the disk does not come back.
func TestAVoterRejoinsWithAnEmptyMetadataDirectoryAndKeepsItsLogs(t *testing.T) {
	f := start(t, harness.Options{
		NodeSettings: map[int32]map[string]string{1: {"metadata.log.dir": t.TempDir()}},
	})
	w := f.startWriting()
	f.must(f.Node(1).Kill())
	f.Node(1).Configure(map[string]string{"metadata.log.dir": t.TempDir()})
	f.must(f.Node(1).Start())
	f.awaitVoters(1, 2, 3)
	f.checkWritten(w)
}

// A broker that does not vote keeps no metadata on disk.
func TestAPlainBrokerWhoseMetadataDiskHangsGoesOnServing(t *testing.T) {
	f, volumes := startWithMetadataVolumes(t)
	w := f.own.StartWriter(topic, 0, 4*trickle)
	volumes[4].Freeze()
	f.must(f.Node(3).Kill())
	led := f.await(f.Node(4), topic, ledWithout(f.Node(3)))
	w.AwaitProgress()
	if !slices.ContainsFunc(led, func(p partition) bool { return p.Leader == 4 }) {
		t.Error("it leads nothing")
	}
	_, err := drive.Scrape(drive.Context(t), f.Node(4), "/readyz")
	f.must(err)
	f.own.CheckWritten(w)
}

// placeIn moves n's replicas of a topic to a log directory, and waits until they are all there.
func (f *fixture) placeIn(n *harness.Node, dir, name string, partitions int32) {
	f.t.Helper()
	var replicas kadm.TopicsSet
	for partition := range partitions {
		replicas.Add(name, partition)
	}
	drive.Eventually(f.t, func(ctx context.Context) error {
		_, moveErr := f.own.Admin.AlterBrokerReplicaLogDirs(ctx, n.ID(), kadm.AlterReplicaLogDirsReq{dir: replicas})
		dirs, err := f.own.Admin.DescribeBrokerLogDirs(ctx, n.ID(), nil)
		for partition := range partitions {
			if replica, ok := dirs[dir].Topics[name][partition]; !ok || replica.IsFuture {
				return errors.Join(fmt.Errorf("%s-%d is not in %s yet", name, partition, dir), moveErr, err)
			}
		}
		return nil
	})
}

// bytesIn adds up the files of a replica, including those that wait to be deleted.
func bytesIn(replicaDir string) (total int64) {
	entries, _ := os.ReadDir(replicaDir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestOneHungLogDirectoryOfTwoCostsOnlyItsOwnReplicas(t *testing.T) {
	t.Parallel()
	const kept, hungPartitions = "kept", 36 // so that the broker leads more there than it has workers
	volume, healthyDir := harness.MountVolume(t), t.TempDir()
	f := startAlone(t, harness.Options{
		Settings: map[string]string{
			"replica.lag.time.max.ms": "5000", "log.retention.check.interval.ms": "500",
			"log.segment.delete.delay.ms": "0", "log.flush.interval.ms": "500",
		},
		NodeSettings: map[int32]map[string]string{1: {"log.dirs": healthyDir + "," + volume.Dir()}},
	})
	victim, other := f.Node(1), f.Node(2)
	f.own.CreateTopic(topic, hungPartitions, nil)
	// With min ISR 3, every write to this topic needs the victim, which has to sync it first.
	f.own.CreateTopic(kept, 3, map[string]string{
		"min.insync.replicas": "3", "flush.messages": "1", "segment.bytes": "1048576", "retention.bytes": "2097152",
	})
	f.own.CreateTopic("doomed", 3, map[string]string{"file.delete.delay.ms": "0"})
	f.placeIn(victim, volume.Dir(), topic, hungPartitions)
	f.placeIn(victim, healthyDir, kept, 3)
	f.placeIn(victim, healthyDir, "doomed", 3)
	before := f.await(other, kept, balanced)
	w := f.own.StartWriter(topic, 0, 4*trickle)
	w.AwaitProgress()

	thaw, began := volume.Freeze(), time.Now()
	// DescribeLogDirs answers promptly also before the broker has called the directory stalled.
	drive.Eventually(t, func(context.Context) error {
		if err := f.describeLogDirs(victim, healthyDir)[volume.Dir()].Err; !errors.Is(err, kerr.KafkaStorageError) {
			return fmt.Errorf("the hung directory is described with the error %w", err)
		}
		return nil
	})
	f.await(other, topic, ledWithout(victim))
	w.AwaitProgress()
	t.Logf("its partitions took new records after %v", time.Since(began).Round(100*time.Millisecond))
	f.awaitLogged(victim, "does not answer", volume.Dir())
	f.awaitHealth(other, exitUnhealthy, "disk_stalled", "1:"+volume.Dir(), "check the disk")
	if f.metric(victim, fmt.Sprintf("ottla_log_directory_stalled{directory=%q}", volume.Dir())) != 1 {
		t.Error("the metrics do not name the directory")
	}
	_, err := drive.Scrape(drive.Context(t), victim, "/readyz")
	f.must(err)

	f.wantRetention(healthyDir, kept, 3)
	_, err = f.own.Admin.DeleteTopic(drive.Context(t), "doomed")
	f.must(err)
	drive.Eventually(t, func(context.Context) error {
		left, _ := filepath.Glob(filepath.Join(healthyDir, "doomed*"))
		trash, _ := filepath.Glob(filepath.Join(healthyDir, "*-delete", "*"))
		left = append(left, trash...)
		if len(left) > 0 {
			return fmt.Errorf("a deleted topic has left %v", left)
		}
		return nil
	})
	f.own.CreateTopic("later", 6, map[string]string{"min.insync.replicas": "3"})
	f.own.StartWriter("later", 0, 4*trickle).AwaitProgress()
	for i, p := range f.await(victim, kept, balanced) {
		if p.LeaderEpoch != before[i].LeaderEpoch {
			t.Errorf("in the healthy directory, %+v has become %+v", before[i], p)
		}
	}

	thaw()
	f.await(victim, topic, inSync)
	f.awaitHealth(victim, 0, "Healthy")
	f.own.CheckWritten(w)
}

// describeLogDirs requires a prompt answer in which healthyDir has replicas and no error.
func (f *fixture) describeLogDirs(n *harness.Node, healthyDir string) kadm.DescribedLogDirs {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 4*time.Second)
	defer cancel()
	dirs, err := f.own.Admin.DescribeBrokerLogDirs(ctx, n.ID(), nil)
	if healthy := dirs[healthyDir]; err != nil || healthy.Err != nil || len(healthy.Topics) == 0 {
		f.t.Fatalf("DescribeLogDirs gave %v, and for the healthy directory %+v", err, healthy)
	}
	return dirs
}

// wantRetention writes 12 MB to each partition of a topic that keeps 2 MB, and waits until its
// replicas in dir have shrunk to about that.
func (f *fixture) wantRetention(dir, name string, partitions int32) {
	f.t.Helper()
	client := drive.Franz(f.t, f.Cluster,
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for partition := range partitions {
		for range 24 {
			record := &kgo.Record{Topic: name, Partition: partition, Value: make([]byte, 500_000)}
			f.must(client.ProduceSync(drive.Context(f.t), record).FirstErr())
		}
		drive.Eventually(f.t, func(context.Context) error {
			size := bytesIn(filepath.Join(dir, fmt.Sprintf("%s-%d", name, partition)))
			if size == 0 || size > 5<<20 {
				return fmt.Errorf("%s-%d takes %d bytes", name, partition, size)
			}
			return nil
		})
	}
}
