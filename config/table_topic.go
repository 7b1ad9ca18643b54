package config

import "errors"

// topicRows are the settings of a topic, each with the broker setting that gives its default.
var topicRows = []*setting{
	{topic: "cleanup.policy", name: "log.cleanup.policy", kind: list, def: "delete",
		valid: oneOf("compact", "delete"), dynamic: true,
		setTopic: func(t *Topic, v value) { t.Compact, t.Delete = v.has("compact"), v.has("delete") },
		doc: "With delete, old segments are removed according to retention.ms and retention.bytes. " +
			"With compact, only the newest record of each key is kept. With neither, everything is " +
			"kept."},
	{topic: "retention.ms", name: "log.retention.ms", kind: long, valid: atLeast(-1), dynamic: true,
		setTopic: func(t *Topic, v value) { t.RetentionTime = v.millisLimit() },
		doc:      "How long records are kept. -1 is forever."},
	{name: "log.retention.minutes", kind: integer, valid: atLeast(-1),
		standsFor: "log.retention.ms", scale: minute,
		doc: "Used when log.retention.ms is not set."},
	{name: "log.retention.hours", kind: integer, def: "168", valid: atLeast(-1),
		standsFor: "log.retention.ms", scale: hour,
		doc: "Used when neither log.retention.ms nor log.retention.minutes is set."},
	{topic: "retention.bytes", name: "log.retention.bytes", kind: long, def: "-1", dynamic: true,
		setTopic: func(t *Topic, v value) { t.RetentionBytes = v.limit() },
		doc:      "The size beyond which a partition drops its oldest segments. -1 is no limit."},
	{topic: "file.delete.delay.ms", name: "log.segment.delete.delay.ms", kind: long, def: kafkaDeleteDelay,
		valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) {
			if v != kafkaDeleteDelay {
				t.DeleteDelay = v.millis()
			}
		},
		doc: "How long a deleted topic is kept, so that ottla topic undelete can restore it. Kafka's " +
			"default of 60000 counts as not set, and the topic is then kept for 24 hours. With 0, a " +
			"deletion is final."},

	{topic: "segment.bytes", name: "log.segment.bytes", kind: integer, def: "1073741824",
		valid: atLeast(1 << 20), dynamic: true,
		setTopic: func(t *Topic, v value) { t.SegmentBytes = v.int64() },
		doc:      "The size at which a new segment starts. Retention removes whole segments."},
	// This row must come after segment.bytes, because both set one field and the later row wins.
	{topic: "internal.segment.bytes", kind: integer, valid: atLeast(1), hidden: true,
		setTopic: func(t *Topic, v value) {
			if v != "" {
				t.SegmentBytes = v.int64()
			}
		},
		doc: "For tests: like segment.bytes, but without its minimum."},
	{topic: "segment.ms", name: "log.roll.ms", kind: long, valid: atLeast(1), dynamic: true,
		setTopic: func(t *Topic, v value) { t.SegmentTime = v.millis() },
		doc:      "The age at which a new segment starts, even if the last is not full."},
	{name: "log.roll.hours", kind: integer, def: "168", valid: atLeast(1),
		standsFor: "log.roll.ms", scale: hour,
		doc: "Used when log.roll.ms is not set."},
	{topic: "segment.jitter.ms", name: "log.roll.jitter.ms", kind: long, valid: atLeast(0),
		dynamic:  true,
		setTopic: func(t *Topic, v value) { t.SegmentJitter = v.millis() },
		doc: "A random time of up to this much is subtracted from segment.ms, so that partitions do " +
			"not all roll at once."},
	{name: "log.roll.jitter.hours", kind: integer, def: "0", valid: atLeast(0),
		standsFor: "log.roll.jitter.ms", scale: hour,
		doc: "Used when log.roll.jitter.ms is not set."},
	{topic: "segment.index.bytes", name: "log.index.size.max.bytes", kind: integer, def: "10485760",
		valid: atLeast(4), dynamic: true,
		setTopic: func(t *Topic, v value) { t.SegmentIndexBytes = v.int64() },
		doc:      "The size of an index at which a new segment starts."},
	{topic: "index.interval.bytes", name: "log.index.interval.bytes", kind: integer, def: "4096",
		valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.IndexIntervalBytes = v.int64() },
		doc:      "How many bytes of records lie between two index entries."},

	{topic: DurabilityName, name: DurabilityName, kind: text, def: "disk",
		valid: oneOf("disk", "memory"), dynamic: true,
		setTopic: func(t *Topic, v value) { t.Durable = v == "disk" },
		doc: "With disk, an acks=all record is fsynced before it is acknowledged or consumers can read " +
			"it. With memory it is only written to the page cache, as in Kafka, and a power cut can " +
			"lose it."},
	{topic: "flush.messages", name: "log.flush.interval.messages", kind: long, def: maxLong,
		valid: atLeast(1), dynamic: true,
		setTopic: func(t *Topic, v value) { t.FlushMessages = v.limit() },
		doc: "The number of records after which a replica fsyncs its log. With 1, nothing is " +
			"acknowledged before it is fsynced."},
	{topic: "flush.ms", name: "log.flush.interval.ms", kind: long, valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.FlushInterval = v.millisLimit() },
		doc:      "How long a record may wait before it is fsynced."},
	{name: "log.flush.scheduler.interval.ms", kind: long, def: maxLong, valid: atLeast(0),
		standsFor: "log.flush.interval.ms",
		doc:       "Used when log.flush.interval.ms is not set."},

	{topic: "max.message.bytes", name: "message.max.bytes", kind: integer, def: "1048588",
		valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.MaxMessageBytes = v.int() },
		doc:      "The largest record batch, after compression."},
	{topic: "max.decompressed.message.bytes", name: "max.decompressed.message.bytes", kind: integer,
		def: "2147483639", valid: between(1, 2147483639), dynamic: true,
		setTopic: func(t *Topic, v value) { t.MaxDecompressedBytes = v.int() },
		doc:      "The largest record in a compressed batch, once it is decompressed."},
	{topic: "compression.type", name: "compression.type", kind: text, def: "producer", dynamic: true,
		valid:    oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
		setTopic: func(t *Topic, v value) { t.Compression = string(v) },
		doc: "The codec that batches are stored in. With producer, they keep the codec that the " +
			"producer used."},
	{topic: "compression.gzip.level", name: "compression.gzip.level", kind: integer, def: "-1",
		valid: gzipLevel, dynamic: true,
		setTopic: func(t *Topic, v value) { t.CompressionLevels.Gzip = v.int() },
		doc: "The level at which the broker compresses with gzip. It does so in compaction, and when a " +
			"batch arrives in a different codec from compression.type. Any other batch keeps its " +
			"producer's level."},
	{topic: "compression.lz4.level", name: "compression.lz4.level", kind: integer, def: "9",
		valid: between(1, 17), dynamic: true,
		setTopic: func(t *Topic, v value) { t.CompressionLevels.LZ4 = v.int() },
		doc: "The level at which the broker compresses with lz4. As in Kafka, 9 selects the fast " +
			"compressor, and any other level a slower one that compresses better. Levels above 12 " +
			"work like 12."},
	{topic: "compression.zstd.level", name: "compression.zstd.level", kind: integer, def: "3",
		valid: between(-131072, 22), dynamic: true,
		setTopic: func(t *Topic, v value) { t.CompressionLevels.Zstd = v.int() },
		doc: "The level at which the broker compresses with zstd. The levels in each of these five " +
			"ranges work alike: up to 2, 3 to 5, 6 to 9, 10 to 17, and 18 to 22."},
	{topic: "message.timestamp.type", name: "log.message.timestamp.type", kind: text,
		def: "CreateTime", valid: oneOf("CreateTime", "LogAppendTime"), dynamic: true,
		setTopic: func(t *Topic, v value) { t.LogAppendTime = v == "LogAppendTime" },
		doc:      "Whether records keep the producer's timestamp or get the broker's."},
	{topic: "message.timestamp.before.max.ms", name: "log.message.timestamp.before.max.ms",
		kind: long, def: maxLong, valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.TimestampBeforeMax = v.millisLimit() },
		doc:      "How far a producer's timestamp may lie in the past."},
	{topic: "message.timestamp.after.max.ms", name: "log.message.timestamp.after.max.ms",
		kind: long, def: "3600000", valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.TimestampAfterMax = v.millisLimit() },
		doc:      "How far a producer's timestamp may lie in the future."},

	{topic: "delete.retention.ms", name: "log.cleaner.delete.retention.ms", kind: long,
		def: "86400000", valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.DeleteRetention = v.millis() },
		doc:      "How long compaction keeps a tombstone."},
	{topic: "min.compaction.lag.ms", name: "log.cleaner.min.compaction.lag.ms", kind: long, def: "0",
		valid: atLeast(0), dynamic: true,
		setTopic: func(t *Topic, v value) { t.MinCompactionLag = v.millis() },
		doc:      "The minimum age of a record before compaction may remove it."},
	{topic: "max.compaction.lag.ms", name: "log.cleaner.max.compaction.lag.ms", kind: long,
		def: maxLong, valid: atLeast(1), dynamic: true,
		setTopic: func(t *Topic, v value) { t.MaxCompactionLag = v.millisLimit() },
		doc:      "A log becomes due for compaction when it has an uncompacted record of this age."},
	{topic: "min.cleanable.dirty.ratio", name: "log.cleaner.min.cleanable.ratio", kind: double,
		def: "0.5", valid: between(0, 1), dynamic: true,
		setTopic: func(t *Topic, v value) { t.MinCleanableRatio = v.float() },
		doc:      "A log becomes due for compaction when this fraction of it is uncompacted."},

	{topic: minISRName, name: minISRName, kind: integer, def: "1", valid: atLeast(1), dynamic: true,
		controllerChooses: true, defDoc: "2 with three or more replicas, else 1",
		setTopic: func(t *Topic, v value) { t.MinISR = v.int() },
		doc: "The minimum ISR size for an acks=all write. A value above the replication factor counts " +
			"as the replication factor."},
	{topic: "unclean.leader.election.enable", name: "unclean.leader.election.enable", kind: boolean,
		def: "false", dynamic: true,
		setTopic: func(t *Topic, v value) { t.UncleanLeaderElection = v.bool() },
		doc:      "Whether a replica that may lack acknowledged records can lead when no other can."},
	{topic: "leader.replication.throttled.replicas", kind: list, valid: replicaSet,
		setTopic: func(t *Topic, v value) { t.LeaderThrottled = Replicas(v) },
		doc:      "The replicas to which leader.replication.throttled.rate applies."},
	{topic: "follower.replication.throttled.replicas", kind: list, valid: replicaSet,
		setTopic: func(t *Topic, v value) { t.FollowerThrottled = Replicas(v) },
		doc:      "The replicas to which follower.replication.throttled.rate applies."},

	// Tools write back whatever they read from Kafka, so Kafka's other topic settings are accepted too.
	// A value that would turn on a missing feature is refused.
	noEffectTopicRow("preallocate", noEffectRow("log.preallocate", boolean, "false", rule{})),
	noEffectTopicRow("local.retention.bytes", noEffectRow("log.local.retention.bytes", long, "-2", atLeast(-2))),
	noEffectTopicRow("local.retention.ms", noEffectRow("log.local.retention.ms", long, "-2", atLeast(-2))),
	noEffectTopicRow("remote.copy.lag.bytes", noEffectRow("log.remote.copy.lag.bytes", long, "-1", atLeast(-1))),
	noEffectTopicRow("remote.copy.lag.ms", noEffectRow("log.remote.copy.lag.ms", long, "0", atLeast(-1))),
	noEffectTopicRow("remote.log.copy.disable", noEffectRow("", boolean, "false", rule{})),
	noEffectTopicRow("remote.log.delete.on.disable", noEffectRow("", boolean, "false", rule{})),
	noEffectTopicRow("remote.storage.enable", noEffectRow("", boolean, "false", onlyFalse("remote storage"))),
	noEffectTopicRow("errors.deadletterqueue.group.enable",
		noEffectRow("", boolean, "false", onlyFalse("dead-letter queues"))),
}

func noEffectTopicRow(topic string, s *setting) *setting {
	s.topic = topic
	return s
}

var gzipLevel = rule{text: "1 to 9, or -1", check: func(v value) error {
	if n := v.int(); n != -1 && (n < 1 || n > 9) {
		return errors.New("must be from 1 to 9, or -1")
	}
	return nil
}}

var replicaSet = rule{text: "partition:broker pairs, or *", check: func(v value) error {
	for _, item := range v.list() {
		if _, _, ok := parseReplica(item); !ok && v != "*" {
			return errors.New("must be partition:broker pairs such as 0:1,1:2, or * alone")
		}
	}
	return nil
}}
