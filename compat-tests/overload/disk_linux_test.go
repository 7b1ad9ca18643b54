package overload

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const volumeBytes = 100 << 20

// startOnVolumes starts nodes that each have a small disk of their own.
func startOnVolumes(t *testing.T, nodes int) (*harness.Cluster, []*harness.Volume) {
	var volumes []*harness.Volume
	options := harness.Options{Product: harness.Ottla, Nodes: nodes, NodeSettings: map[int32]map[string]string{}}
	options.Settings = map[string]string{"offsets.topic.num.partitions": "1"}
	for id := range int32(nodes) {
		volumes = append(volumes, harness.MountVolumeOf(t, volumeBytes))
		options.NodeSettings[id+1] = map[string]string{"log.dirs": volumes[id].Dir()}
	}
	return harness.Start(t, options), volumes
}

func awaitUsable(t *testing.T, volume *harness.Volume, bytes int64) {
	t.Helper()
	drive.Eventually(t, func(context.Context) error {
		if usable := volume.Usable(); usable < bytes {
			return fmt.Errorf("only %d bytes are free", usable)
		}
		return nil
	})
}

func deleteTopic(t *testing.T, cluster *harness.Cluster, topic string) {
	t.Helper()
	_, err := drive.Connect(t, cluster).Admin.DeleteTopic(drive.Context(t), topic)
	drive.Must(t, err)
}

func TestClientsCannotFillADiskBeyondRecovery(t *testing.T) {
	const partitions = 50
	cluster, volumes := startOnVolumes(t, 1)
	node, volume, client := cluster.Node(1), volumes[0], drive.Connect(t, cluster)
	client.CreateTopic("bulk", 1, nil)
	client.CreateTopic("read", partitions, nil)
	commit := &kmsg.OffsetCommitRequest{Version: 2, Group: "readers", Generation: -1, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "read"}}}
	for partition := range int32(partitions) {
		commit.Topics[0].Partitions = append(commit.Topics[0].Partitions,
			kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: 7, Metadata: new(strings.Repeat("m", 4000))})
	}
	tryCommit := func(context.Context) error {
		conn := dial(t, node)
		defer conn.Close()
		return kerr.ErrorForCode(ask(t, conn, commit).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
	}
	client.Committed("readers", "read") // which creates the coordinator's topic
	drive.Eventually(t, tryCommit)

	producer := drive.Franz(t, cluster, kgo.RecordRetries(0), kgo.DisableIdempotentWrite(),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	var err error
	for err == nil {
		err = producer.ProduceSync(drive.Context(t), &kgo.Record{Topic: "bulk", Value: make([]byte, 500_000)}).FirstErr()
	}
	afterProducers := volume.Usable()
	if !errors.Is(err, kerr.KafkaStorageError) {
		t.Fatalf("the producer ended with %v", err)
	}
	commits := 0
	for tryCommit(t.Context()) == nil {
		commits++
	}
	t.Logf("producers left %d bytes, and %d commits then left %d", afterProducers, commits, volume.Usable())
	if commits == 0 || volume.Usable() < volumeBytes/100 {
		t.Error("the reserve was not kept")
	}

	drive.Must(t, node.Kill())
	drive.Must(t, node.Start())
	if committed := client.Committed("readers", "read"); len(committed) != partitions {
		t.Errorf("the full node knows of %d commits", len(committed))
	}
	deleteTopic(t, cluster, "bulk")
	awaitUsable(t, volume, volumeBytes/2)
	drive.Eventually(t, tryCommit)
	client.Produce(&kgo.Record{Topic: "read"})
}

func TestNodesStartAndDeleteOnDisksThatAnotherProgramHasFilled(t *testing.T) {
	const records, recordBytes = 20, 500_000
	cluster, volumes := startOnVolumes(t, 3)
	client := drive.Connect(t, cluster)
	for _, topic := range []string{"deleted", "trimmed", "kept"} {
		client.CreateTopic(topic, 1, nil)
		for range records {
			client.Produce(&kgo.Record{Topic: topic, Value: make([]byte, recordBytes)})
		}
	}
	fillAll := func() {
		for _, volume := range volumes {
			volume.Fill()
		}
	}
	awaitRoom := func() {
		t.Helper()
		for _, volume := range volumes {
			awaitUsable(t, volume, records*recordBytes*8/10)
		}
	}
	client.AwaitInSync()

	fillAll()
	_, err := client.Admin.CreateTopic(drive.Context(t), 5000, 3, nil, "more")
	if !errors.Is(err, kerr.KafkaStorageError) {
		t.Fatalf("creating a topic gave %v", err)
	}
	drive.Must(t, cluster.KillAll())
	fillAll()
	drive.Must(t, cluster.StartAll())
	fillAll()
	deleteTopic(t, cluster, "deleted")
	awaitRoom()

	client.AwaitInSync()
	fillAll()
	var all kadm.Offsets
	all.Add(kadm.Offset{Topic: "trimmed", At: records})
	trimmed, err := client.Admin.DeleteRecords(drive.Context(t), all)
	drive.Must(t, errors.Join(err, trimmed.Error()))
	awaitRoom()

	client.Produce(&kgo.Record{Topic: "kept"})
	read := 0
	client.Scan("kept", func(*kgo.Record) { read++ })
	if read != records+1 {
		t.Errorf("%d records were read", read)
	}
}

func TestANodeWhoseMetadataNoLongerFitsWaitsForRoom(t *testing.T) {
	cluster, volumes := startOnVolumes(t, 1)
	node, client := cluster.Node(1), drive.Connect(t, cluster)
	client.CreateTopic("t", 1, nil)
	free := volumes[0].Fill()
	// Each change is small enough to be let through, and together they use up the store's own space.
	conn, replicas := dial(t, node), strings.Repeat("1000:1000,", 3000)
	for i := 0; !strings.Contains(node.Log(), "waits until some space is freed"); i++ {
		change := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
			Configs: []kmsg.AlterConfigsRequestResourceConfig{
				{Name: "leader.replication.throttled.replicas", Value: new(fmt.Sprintf("%s%d:1", replicas, i))},
			},
		}}}
		answer := ask(t, conn, change).(*kmsg.AlterConfigsResponse).Resources[0]
		if err := kerr.ErrorForCode(answer.ErrorCode); i == 1000 || err != nil && !errors.Is(err, kerr.RequestTimedOut) {
			t.Fatalf("change %d gave %v", i, err)
		}
	}
	free()
	client.CreateTopic("later", 1, nil)
	client.Produce(&kgo.Record{Topic: "later"})
}
