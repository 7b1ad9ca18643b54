package config

import (
	"testing"
	"time"
)

func TestEachTopicSettingReachesItsField(t *testing.T) {
	overrides := properties(`cleanup.policy=compact,delete compression.type=zstd retention.ms=1
		retention.bytes=2 segment.bytes=3000000 segment.ms=4 segment.jitter.ms=5 segment.index.bytes=6
		index.interval.bytes=7 flush.messages=8 flush.ms=9 max.message.bytes=10
		max.decompressed.message.bytes=11 message.timestamp.type=LogAppendTime
		message.timestamp.before.max.ms=12 message.timestamp.after.max.ms=13 delete.retention.ms=14
		min.compaction.lag.ms=15 max.compaction.lag.ms=16 min.cleanable.dirty.ratio=0.25
		compression.gzip.level=1 compression.lz4.level=2 compression.zstd.level=-3
		file.delete.delay.ms=18 min.insync.replicas=17 unclean.leader.election.enable=TRUE
		leader.replication.throttled.replicas=* follower.replication.throttled.replicas=0:1`)
	const ms = time.Millisecond
	want := Topic{
		Compact: true, Delete: true, Compression: "zstd", RetentionTime: ms, RetentionBytes: 2,
		SegmentBytes: 3000000, SegmentTime: 4 * ms, SegmentJitter: 5 * ms, SegmentIndexBytes: 6,
		IndexIntervalBytes: 7, Durable: true, FlushMessages: 8, FlushInterval: 9 * ms, MaxMessageBytes: 10,
		MaxDecompressedBytes: 11, LogAppendTime: true, TimestampBeforeMax: 12 * ms,
		TimestampAfterMax: 13 * ms, DeleteRetention: 14 * ms, MinCompactionLag: 15 * ms,
		MaxCompactionLag: 16 * ms, MinCleanableRatio: 0.25, MinISR: 17, UncleanLeaderElection: true,
		LeaderThrottled: "*", FollowerThrottled: "0:1", DeleteDelay: 18 * ms,
		CompressionLevels: struct{ Gzip, LZ4, Zstd int }{1, 2, -3},
	}
	if err := ValidateTopic(overrides); err != nil {
		t.Error(err)
	}
	if got := mustNew(t, "").Topic(overrides); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestKafkasDefaultDeleteDelayChoosesNothing(t *testing.T) {
	for _, c := range []struct {
		broker, topic string
		want          time.Duration
	}{
		{"", "", 24 * time.Hour},
		{"log.segment.delete.delay.ms=60000", "file.delete.delay.ms=060000", 24 * time.Hour},
		{"log.segment.delete.delay.ms=5000", "file.delete.delay.ms=60000", 5 * time.Second},
		{"log.segment.delete.delay.ms=5000", "file.delete.delay.ms=0", 0},
	} {
		if got := mustNew(t, c.broker).Topic(properties(c.topic)).DeleteDelay; got != c.want {
			t.Errorf("with %q and %q it is %v, want %v", c.broker, c.topic, got, c.want)
		}
	}
}

func TestForeverNeverOverflows(t *testing.T) {
	topic := mustNew(t, "").Topic(map[string]string{
		"segment.ms": maxLong, "min.compaction.lag.ms": maxLong, "delete.retention.ms": maxLong,
	})
	if topic.SegmentTime != century || topic.MinCompactionLag != century || topic.DeleteRetention != century {
		t.Errorf("long times are not capped: %+v", topic)
	}
	if topic.FlushMessages != -1 || topic.FlushInterval != -1 || topic.MaxCompactionLag != -1 ||
		topic.TimestampBeforeMax != -1 || topic.RetentionBytes != -1 {
		t.Errorf("absent limits are not negative: %+v", topic)
	}
}

func TestInternalSegmentBytesBeatsSegmentBytes(t *testing.T) {
	overrides := properties("segment.bytes=2000000 internal.segment.bytes=100")
	if got := mustNew(t, "").Topic(overrides).SegmentBytes; got != 100 {
		t.Errorf("segments have %d bytes", got)
	}
}

func TestBadTopicSettingsAreRefused(t *testing.T) {
	for pairs, want := range map[string]string{
		"retention.mss=1":                                 "did you mean retention.ms?",
		"log.retention.hours=1":                           "for a topic it is called retention.ms",
		"=1":                                              `"" is not a topic setting`,
		"cleanup.policy=compact,":                         "empty item",
		"retention.ms=-2":                                 "at least -1",
		"segment.bytes=1048575":                           "at least 1048576",
		"compression.type=GZIP":                           "must be one of",
		"compression.gzip.level=0":                        "from 1 to 9, or -1",
		"remote.storage.enable=true":                      "no remote storage",
		"leader.replication.throttled.replicas=*,0:1":     "partition:broker pairs",
		"leader.replication.throttled.replicas=0:-1":      "partition:broker pairs",
		"min.compaction.lag.ms=2 max.compaction.lag.ms=1": "which is above",
	} {
		wantError(t, pairs, ValidateTopic(properties(pairs)), want)
	}
}

func TestThrottledReplicasMatchWholeNumbers(t *testing.T) {
	for set, want := range map[string]bool{
		"": false, "*": true, "1:2": true, "0:1, 1:2": true, "2:1": false, "11:2,1:22": false,
	} {
		topic := mustNew(t, "").Topic(map[string]string{"leader.replication.throttled.replicas": set})
		if got := topic.LeaderThrottled.Contains(1, 2); got != want {
			t.Errorf("%q holds partition 1 on broker 2: %v", set, got)
		}
	}
}

func TestOnlyListsCanBeAppendedTo(t *testing.T) {
	for name, want := range map[string]bool{
		"cleanup.policy": true, "log.cleanup.policy": true, "retention.ms": false, "unknown": false,
	} {
		if IsList(name) != want {
			t.Errorf("IsList(%q) is not %v", name, want)
		}
	}
}
