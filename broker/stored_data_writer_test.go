package broker_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker"
)

// Once a release has written an archive, it must stay as it is: the next gets one beside it.
var archiveTo = flag.String("archive-stored-data", "", "keep the data that this version writes in this `file`")

const afterCompaction = "2:a=2 3:b 4:c=1 5:end=1"

var (
	// Nothing here ages. Each batch of the compacted topic has a segment to itself.
	storedTopics = map[string]map[string]*string{
		"codecs":       {"retention.ms": new("-1")},
		"transactions": {"retention.ms": new("-1")},
		"empty":        {"max.message.bytes": new("12345")},
		"compacted": {
			"cleanup.policy": new("compact"), "delete.retention.ms": new("3153600000000"),
			"min.cleanable.dirty.ratio": new("0.0"), "internal.segment.bytes": new("100"),
		},
	}
	// In the order of their numbers in a batch.
	storedCodecs = []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	// Each group is named after its protocol.
	storedOffsets = map[string]int64{"classic": 3, "consumer": 4}
)

func codecRecord(i int) *kgo.Record {
	return &kgo.Record{
		Topic: "codecs", Key: []byte{byte(i)}, Value: bytes.Repeat([]byte{'a' + byte(i)}, 500),
		Headers:   []kgo.RecordHeader{{Key: "header", Value: []byte{0xff, byte(i)}}},
		Timestamp: time.UnixMilli(1_700_000_000_000 + int64(i)),
	}
}

// keyed takes key=value, or just a key for a tombstone.
func keyed(topic, pair string) *kgo.Record {
	key, value, found := strings.Cut(pair, "=")
	r := &kgo.Record{Topic: topic, Key: []byte(key)}
	if found {
		r.Value = []byte(value)
	}
	return r
}

func transact(t *testing.T, client *kgo.Client, pair string, end kgo.TransactionEndTry) {
	t.Helper()
	check(t, client.BeginTransaction())
	check(t, client.ProduceSync(within(t), keyed("transactions", pair)).FirstErr())
	check(t, client.EndTransaction(within(t), end))
}

func writeStoredData(t *testing.T) (dir string) {
	dir = t.TempDir()
	b := startOnStoredData(t, dir, withCleaner)
	storeMetadata(t, b)
	storeRecords(t, b)
	storeGroups(t, b)
	check(t, b.Close())
	return dir
}

func pack(t *testing.T, dir, path string) {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	entries := tar.NewWriter(compressed)
	check(t, errors.Join(entries.AddFS(os.DirFS(dir)), entries.Close(), compressed.Close()))
	check(t, os.WriteFile(path, archive.Bytes(), 0o644))
}

func storeMetadata(t *testing.T, b *broker.Broker) {
	client := connectAs(t, b, "admin")
	admin, ctx := kadm.NewClient(client), within(t)
	for topic, settings := range storedTopics {
		createTopic(t, client, topic, settings)
	}
	check(t, must(admin.UpdatePartitions(ctx, 3, "empty")).Error())
	check(t, must(admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("2000000")}}))[0].Err)
	check(t, must(admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{
		{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "alice-secret"},
	})).Error())
	createACLs(t, client, kadm.NewACLs().Topics("compacted").Allow("User:alice").Operations(kadm.OpRead))
	setQuotas(t, client, "user", map[string]float64{"consumer_byte_rate": 1e9})
}

func storeRecords(t *testing.T, b *broker.Broker) {
	client, ctx := connectAs(t, b, "admin"), within(t)
	check(t, client.ProduceSync(ctx, keyed("codecs", "deleted=1")).FirstErr())
	for i, codec := range storedCodecs {
		check(t, connectAs(t, b, "admin", kgo.ProducerBatchCompression(codec)).ProduceSync(ctx, codecRecord(i)).FirstErr())
	}
	check(t, must(kadm.NewClient(client).DeleteRecords(ctx, kadm.OffsetsList{{Topic: "codecs", At: 1}}.Offsets())).Error())

	teller := connectAs(t, b, "admin", kgo.TransactionalID("teller"))
	transact(t, teller, "a=kept", kgo.TryCommit)
	transact(t, teller, "b=aborted", kgo.TryAbort)
	transact(t, teller, "end=kept", kgo.TryCommit)
	// The last marker is written after the commit is answered.
	listing(t, connectAs(t, b, "admin", kgo.FetchIsolationLevel(kgo.ReadCommitted())), "transactions")

	for pair := range strings.FieldsSeq("a=1 b=1 a=2 b c=1 end=1") {
		check(t, client.ProduceSync(ctx, keyed("compacted", pair)).FirstErr())
	}
	for listing(t, connectAs(t, b, "admin"), "compacted") != afterCompaction {
		check(t, ctx.Err())
		time.Sleep(50 * time.Millisecond)
	}
}

// storeGroups has a member of each protocol join, commit and leave.
func storeGroups(t *testing.T, b *broker.Broker) {
	ctx := within(t)
	member := connectAs(t, b, "admin", kgo.ConsumerGroup("classic"), kgo.ConsumeTopics("codecs"), kgo.DisableAutoCommit())
	check(t, member.PollFetches(ctx).Err())
	check(t, member.CommitRecords(ctx, &kgo.Record{Topic: "codecs", Offset: storedOffsets["classic"] - 1, LeaderEpoch: -1}))
	member.Close()

	client := connectAs(t, b, "admin")
	heartbeat := func(req kmsg.ConsumerGroupHeartbeatRequest) int32 {
		req.Group, req.MemberID = "consumer", "member"
		resp := must(req.RequestWith(ctx, client))
		check(t, kerr.ErrorForCode(resp.ErrorCode))
		return resp.MemberEpoch
	}
	epoch := heartbeat(kmsg.ConsumerGroupHeartbeatRequest{
		SubscribedTopicNames: []string{"codecs"}, RebalanceTimeoutMillis: 60_000, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	commit := kmsg.OffsetCommitRequest{Group: "consumer", MemberID: "member", Generation: epoch, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: "codecs", TopicID: must(kadm.NewClient(client).ListTopics(ctx))["codecs"].ID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: storedOffsets["consumer"], LeaderEpoch: -1}},
	}}}
	check(t, kerr.ErrorForCode(must(commit.RequestWith(ctx, client)).Topics[0].Partitions[0].ErrorCode))
	heartbeat(kmsg.ConsumerGroupHeartbeatRequest{MemberEpoch: -1, RebalanceTimeoutMillis: -1})
}
