package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Topic holds the settings in effect for one topic. It is comparable.
//
// A field marked as a limit is negative when there is no limit. No other field is negative, and
// no duration exceeds a century, so adding one to a time cannot overflow.
type Topic struct {
	Compact, Delete bool
	Compression     string // producer, uncompressed, gzip, snappy, lz4 or zstd
	// CompressionLevels are as in Kafka, where some are negative.
	CompressionLevels struct{ Gzip, LZ4, Zstd int }

	RetentionTime  time.Duration // a limit
	RetentionBytes int64         // a limit

	SegmentBytes       int64
	SegmentTime        time.Duration
	SegmentJitter      time.Duration
	SegmentIndexBytes  int64
	IndexIntervalBytes int64

	// Durable is ottla.durability=disk: acks=all waits for the disk.
	Durable       bool
	FlushMessages int64         // a limit
	FlushInterval time.Duration // a limit

	MaxMessageBytes      int
	MaxDecompressedBytes int
	LogAppendTime        bool
	TimestampBeforeMax   time.Duration // a limit
	TimestampAfterMax    time.Duration // a limit

	DeleteRetention   time.Duration
	MinCompactionLag  time.Duration
	MaxCompactionLag  time.Duration // a limit
	MinCleanableRatio float64

	// DeleteDelay is how long the topic is kept once it is deleted.
	DeleteDelay time.Duration

	MinISR                int // 0 unless the user gave one
	UncleanLeaderElection bool
	LeaderThrottled       Replicas
	FollowerThrottled     Replicas

	// Essential lets the log use the space that is reserved on a full disk. It follows from the topic's
	// name, and users cannot set it. See [InternalTopic].
	Essential bool
}

const (
	// kafkaDeleteDelay is Kafka's default for file.delete.delay.ms. In Kafka that setting only delays
	// the removal of files. Tools and sample files often write the default out, so Ottla treats this
	// value as not set.
	kafkaDeleteDelay   = "60000"
	defaultDeleteDelay = 24 * time.Hour
)

// DurabilityName is the setting, of brokers and of topics, behind [Topic.Durable]. It needs format level 2.
const DurabilityName = "ottla.durability"

// Replicas is a set of a topic's replicas: "*" for all, or "partition:broker" pairs with commas
// between them.
type Replicas string

// Contains reports whether the set holds the partition's replica on the broker.
func (r Replicas) Contains(partition, broker int32) bool {
	for item := range strings.SplitSeq(string(r), ",") {
		if p, b, ok := parseReplica(item); item == "*" || ok && p == partition && b == broker {
			return true
		}
	}
	return false
}

func parseReplica(item string) (partition, broker int32, ok bool) {
	before, after, found := strings.Cut(item, ":")
	if !found {
		return 0, 0, false
	}
	p, partitionErr := strconv.ParseUint(before, 10, 31)
	b, brokerErr := strconv.ParseUint(after, 10, 31)
	return int32(p), int32(b), partitionErr == nil && brokerErr == nil
}

// Topic returns the settings in effect for a topic with these overrides. It skips an override that
// [ValidateTopic] would refuse, which only another release can have stored.
func (c *Config) Topic(overrides map[string]string) Topic {
	t := c.topic
	for _, s := range table {
		if v, ok := s.override(overrides); ok && s.setTopic != nil {
			s.setTopic(&t, v)
		}
	}
	return t
}

func (s *setting) override(overrides map[string]string) (value, bool) {
	text, ok := overrides[s.topic]
	if !ok || s.topic == "" {
		return "", false
	}
	v, err := s.parse(s.topic, text)
	return v, err == nil
}

// ValidateTopic checks the whole set of a topic's overrides.
func ValidateTopic(overrides map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		s := topicSettings[name]
		if s == nil {
			hint := suggest(name, slices.Sorted(maps.Keys(topicSettings)))
			if b := brokerSettings[name]; b != nil && brokerSettings[b.primaryName()].topic != "" {
				hint = "; for a topic it is called " + brokerSettings[b.primaryName()].topic
			}
			return invalid(name, "is not a topic setting%s", hint)
		}
		if _, err := s.parse(name, overrides[name]); err != nil {
			return err
		}
	}
	return checkCompactionLags(overrides, topicSettings,
		"min.compaction.lag.ms", "max.compaction.lag.ms")
}

func checkCompactionLags(
	settings map[string]string, rows map[string]*setting, lowName, highName string,
) error {
	low, lowErr := rows[lowName].parse(lowName, settings[lowName])
	high, highErr := rows[highName].parse(highName, settings[highName])
	if lowErr != nil || highErr != nil {
		return nil // one is unset, and its default cannot conflict with the other
	}
	return checkOrder(lowName, low, highName, high)
}

func checkOrder(lowName string, low value, highName string, high value) error {
	if low.int64() > high.int64() {
		return invalid(lowName, "is %s, which is above %s (%s): lower the one or raise the other",
			low, highName, high)
	}
	return nil
}
