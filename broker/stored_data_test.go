package broker_test

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// storedData is a data directory that the first release, commit 4497165, wrote. Every later one
// must open it.
const storedData = "testdata/first-release.tar.gz"

// The values of log.cleaner.enable for startOnStoredData.
const (
	withCleaner    = true
	withoutCleaner = false
)

// startOnStoredData runs a node on dir. Offsets never expire there, and only admin may do everything.
func startOnStoredData(t *testing.T, dir string, cleaner bool) *broker.Broker {
	return start(t, options(t, map[string]string{
		"log.dirs": dir, "listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "SCRAM-SHA-256",
		"sasl.jaas.config":      `org.apache.kafka.common.security.scram.ScramLoginModule required user_admin="admin-secret";`,
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:admin",
		"offsets.retention.minutes": "2147483647", "log.cleaner.enable": fmt.Sprint(cleaner), "log.cleaner.backoff.ms": "10",
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
	}))
}

func connectAs(t *testing.T, b *broker.Broker, user string, opts ...kgo.Opt) *kgo.Client {
	return connect(t, b.Addr(), append(opts, kgo.SASL(scram.Auth{User: user, Pass: user + "-secret"}.AsSha256Mechanism()))...)
}

// readUntil returns a topic's records from its start, up to the first that isLast.
func readUntil(t *testing.T, client *kgo.Client, topic string, isLast func(*kgo.Record) bool) (records []*kgo.Record) {
	t.Helper()
	defer client.Close()
	client.AddConsumeTopics(topic)
	for ctx := within(t); ; {
		fetches := client.PollFetches(ctx)
		check(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			records = append(records, r)
			if isLast(r) {
				return records
			}
		}
	}
}

// listing returns a topic's records as offset:key=value, up to the one whose key is "end".
func listing(t *testing.T, client *kgo.Client, topic string) string {
	t.Helper()
	var words []string
	for _, r := range readUntil(t, client, topic, func(r *kgo.Record) bool { return string(r.Key) == "end" }) {
		word := fmt.Sprintf("%d:%s", r.Offset, r.Key)
		if r.Value != nil {
			word += "=" + string(r.Value)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func unpack(t *testing.T, archive string) string {
	dir := t.TempDir()
	file := must(os.Open(archive))
	defer file.Close()
	for entries := tar.NewReader(must(gzip.NewReader(file))); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		check(t, err)
		if path := filepath.Join(dir, entry.Name); entry.Typeflag == tar.TypeDir {
			check(t, os.Mkdir(path, 0o700))
		} else {
			check(t, os.WriteFile(path, must(io.ReadAll(entries)), 0o600))
		}
	}
}

func TestOpensTheDataOfTheFirstRelease(t *testing.T) {
	dir := unpack(t, storedData)
	// Each stage checks all that was stored, and then writes a record after those of the last.
	nextOffset := int64(len(storedCodecs) + 1)
	stage := func(name string, b *broker.Broker, level format.Level) {
		t.Run(name, func(t *testing.T) {
			same(t, "the format level", formatLevel(t, b), level)
			checkStoredData(t, b, nextOffset)
		})
		nextOffset++
	}
	b := startOnStoredData(t, dir, withoutCleaner)
	stage("as it was left", b, format.Level1)
	check(t, b.Close())

	b = startOnStoredData(t, dir, withoutCleaner)
	stage("after a restart", b, format.Level1)
	raise := kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: metadata.LevelFeature, MaxVersionLevel: int16(format.MaxLevel), UpgradeType: 1},
	}}
	check(t, kerr.ErrorForCode(must(raise.RequestWith(within(t), connectAs(t, b, "admin"))).ErrorCode))
	stage("after the level is raised", b, format.MaxLevel)
	check(t, b.Close())

	stage("after a restart at the new level", startOnStoredData(t, dir, withoutCleaner), format.MaxLevel)
}

func TestOpensTheDataThatItWrote(t *testing.T) {
	dir := writeStoredData(t)
	if *archiveTo != "" {
		pack(t, dir, *archiveTo)
	}
	b := startOnStoredData(t, dir, withoutCleaner)
	same(t, "the format level", formatLevel(t, b), format.MaxLevel)
	checkStoredData(t, b, int64(len(storedCodecs)+1))
}

func formatLevel(t *testing.T, b *broker.Broker) format.Level {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "test", "1"
	for _, feature := range must(req.RequestWith(within(t), connectAs(t, b, "admin"))).FinalizedFeatures {
		if feature.Name == metadata.LevelFeature {
			return format.Level(feature.MaxVersionLevel)
		}
	}
	return 0
}

// checkStoredData looks for all that writeStoredData stores. It adds a transaction, and a record
// that must get nextOffset.
func checkStoredData(t *testing.T, b *broker.Broker, nextOffset int64) {
	admin, ctx := kadm.NewClient(connectAs(t, b, "admin")), within(t)

	t.Run("topics and settings", func(t *testing.T) {
		partitions := map[string]int{}
		for name, topic := range must(admin.ListTopics(ctx)) {
			partitions[name] = len(topic.Partitions)
		}
		same(t, "partitions", partitions, map[string]int{"codecs": 1, "compacted": 1, "transactions": 1, "empty": 3})
		for _, resource := range must(admin.DescribeTopicConfigs(ctx, "codecs", "compacted", "transactions", "empty")) {
			own := map[string]*string{}
			for _, c := range resource.Configs {
				if c.Source.String() == "DYNAMIC_TOPIC_CONFIG" {
					own[c.Key] = c.Value
				}
			}
			same(t, resource.Name, own, storedTopics[resource.Name])
		}
		cluster := must(admin.DescribeBrokerConfigs(ctx))[0].Configs
		same(t, "the cluster's setting", cluster[0].Key+"="+cluster[0].MaybeValue(), "message.max.bytes=2000000")
	})

	t.Run("records in every codec, after a deleted one", func(t *testing.T) {
		records := readUntil(t, connectAs(t, b, "admin"), "codecs", func(r *kgo.Record) bool { return r.Offset == 5 })
		same(t, "records", len(records), len(storedCodecs))
		for i, r := range records {
			want := codecRecord(i)
			same(t, "record", []any{r.Offset, int(r.Attrs.CompressionType()), r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()},
				[]any{int64(i + 1), i, want.Key, want.Value, want.Headers, want.Timestamp.UnixMilli()})
		}
		found, _ := must(admin.ListOffsetsAfterMilli(ctx, codecRecord(3).Timestamp.UnixMilli(), "codecs")).Lookup("codecs", 0)
		same(t, "the offset for a time", found.Offset, 4)
	})

	t.Run("a compacted topic", func(t *testing.T) {
		same(t, "records", listing(t, connectAs(t, b, "admin"), "compacted"), afterCompaction)
	})

	t.Run("transactions", func(t *testing.T) {
		committed := connectAs(t, b, "admin", kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		same(t, "committed", listing(t, committed, "transactions"), "0:a=kept 4:end=kept")
		same(t, "all", listing(t, connectAs(t, b, "admin"), "transactions"), "0:a=kept 2:b=aborted 4:end=kept")
		// The coordinator forgets an id after some days, so only its record is there for good.
		state := readUntil(t, connectAs(t, b, "admin"), config.TransactionsTopic, func(*kgo.Record) bool { return true })
		same(t, "the id is stored", strings.HasSuffix(string(state[0].Key), "teller"), true)
		transact(t, connectAs(t, b, "admin", kgo.TransactionalID("teller")), "c=new", kgo.TryCommit)
	})

	t.Run("groups of both protocols", func(t *testing.T) {
		for group, offset := range storedOffsets {
			got, _ := must(admin.FetchOffsets(ctx, group)).Lookup("codecs", 0)
			same(t, group, fmt.Sprint(got.At, got.Err), fmt.Sprint(offset, nil))
			same(t, "groups of the type "+group, must(admin.ListGroupsByType(ctx, []string{group})).Groups(), []string{group})
		}
	})

	t.Run("a user with an ACL and a quota", func(t *testing.T) {
		topics := must(kadm.NewClient(connectAs(t, b, "alice")).ListTopics(ctx))
		same(t, "what alice sees", topics.Names(), []string{"compacted"})
		same(t, "what alice reads", listing(t, connectAs(t, b, "alice"), "compacted"), afterCompaction)
		err := connectAs(t, b, "alice", kgo.DisableIdempotentWrite()).ProduceSync(ctx, keyed("compacted", "a=9")).FirstErr()
		same(t, "alice may not write", errors.Is(err, kerr.TopicAuthorizationFailed), true)
		quotas := must(admin.DescribeClientQuotas(ctx, false, nil))
		same(t, "quota", quotas[0].Values, []kadm.ClientQuotaValue{{Key: "consumer_byte_rate", Value: 1e9}})
	})

	t.Run("the logs go on", func(t *testing.T) {
		r := keyed("codecs", "new=1")
		check(t, connectAs(t, b, "admin").ProduceSync(ctx, r).FirstErr())
		same(t, "offset", r.Offset, nextOffset)
		old := readUntil(t, connectAs(t, b, "admin"), "codecs", func(r *kgo.Record) bool { return r.Offset == 5 })
		same(t, "an old producer's id is given out again",
			slices.ContainsFunc(old, func(o *kgo.Record) bool { return o.ProducerID == r.ProducerID }), false)
	})
}
