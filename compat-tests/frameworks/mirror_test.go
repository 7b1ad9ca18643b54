package frameworks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestMirrorMakerCopiesTopicsAndGroupOffsetsFromKafka(t *testing.T) {
	t.Parallel()
	const topic, mirrored, group, retention = "orders", "kafka.orders", "billing", "86400000"
	kafka := harness.Start(t, harness.Options{
		Product: harness.Kafka44, Settings: map[string]string{"offsets.topic.num.partitions": "1"},
	})
	ottla := harness.Start(t, harness.Options{Nodes: 3})
	source, target := drive.Connect(t, kafka), drive.Connect(t, ottla)
	source.CreateTopic(topic, 3, map[string]string{"retention.ms": retention})
	written := 0
	write := func() {
		var records []*kgo.Record
		for ; len(records) < 1000; written++ {
			records = append(records, &kgo.Record{
				Topic: topic, Key: fmt.Append(nil, "key-", written), Value: fmt.Append(nil, written),
				Headers: []kgo.RecordHeader{{Key: "origin", Value: []byte("till")}},
			})
		}
		source.Produce(records...)
	}
	endOfSource := func() (ends kadm.Offsets) {
		for partition, end := range source.EndOffsets(topic) {
			ends.AddOffset(topic, partition, end, -1)
		}
		return ends
	}
	commitAll := func() {
		drive.Eventually(t, func(ctx context.Context) error { return source.Admin.CommitAllOffsets(ctx, group, endOfSource()) })
	}

	// The source's first records are gone, so its offsets differ from the copy's and must be translated.
	write()
	deleted, err := source.Admin.DeleteRecords(drive.Context(t), endOfSource())
	drive.Must(t, errors.Join(err, deleted.Error()))
	write()
	commitAll()

	mirror := drive.Start(t, harness.KafkaCommand(t.Context(), harness.Kafka39, "connect-mirror-maker", writeSettings(t, `
		clusters=kafka,ottla
		kafka.bootstrap.servers=`+kafka.Bootstrap()+`
		ottla.bootstrap.servers=`+ottla.Bootstrap()+`
		kafka->ottla.enabled=true
		ottla->kafka.emit.heartbeats.enabled=false
		offset-syncs.topic.replication.factor=1
		offset.lag.max=0
		sync.group.offsets.enabled=true
		sync.group.offsets.interval.seconds=1
		emit.checkpoints.interval.seconds=1
		refresh.groups.interval.seconds=1
		ottla.offset.flush.interval.ms=1000
		ottla.plugin.discovery=service_load`)))
	awaitMirror := func(records int64) {
		t.Helper()
		drive.Eventually(t, func(ctx context.Context) error {
			mirror.MustBeRunning()
			if topics, err := target.Admin.ListTopics(ctx); !topics.Has(mirrored) {
				return errors.Join(err, errors.New("the topic is not mirrored"))
			}
			copied, committed, ends := target.Written(mirrored), target.Committed(group, mirrored), target.EndOffsets(mirrored)
			if copied != records || !maps.Equal(committed, ends) {
				return fmt.Errorf("%d of %d records are copied, and the group is at %v of %v", copied, records, committed, ends)
			}
			return nil
		})
	}
	awaitMirror(1000)
	write()
	commitAll()
	awaitMirror(2000)

	if want, got := contents(source, topic), contents(target, mirrored); !reflect.DeepEqual(got, want) {
		t.Error("the copy differs from the source")
	}
	described, err := target.Admin.DescribeTopicConfigs(drive.Context(t), mirrored)
	drive.Must(t, err)
	for _, setting := range described[0].Configs {
		if setting.Key == "retention.ms" && setting.MaybeValue() == retention {
			return
		}
	}
	t.Errorf("the copy lacks the source's retention.ms: %+v", described[0])
}

// contents returns each partition's records, with all but their offsets.
func contents(client *drive.Client, topic string) map[int32][]string {
	records := map[int32][]string{}
	client.Scan(topic, func(r *kgo.Record) {
		records[r.Partition] = append(records[r.Partition], fmt.Sprintf("%s %s %s %v", r.Key, r.Value, r.Headers, r.Timestamp))
	})
	return records
}
