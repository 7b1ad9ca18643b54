package config

import (
	"fmt"
	"slices"
	"testing"
)

// summary shows an entry's value, its source as Kafka's number, and its synonyms.
func summary(entries []Entry, name string) string {
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		return "absent"
	}
	e, shown := entries[i], "null"
	if e.Value != nil {
		shown = *e.Value
	}
	shown += fmt.Sprintf("/%d", e.Source)
	for _, s := range e.Synonyms {
		shown += fmt.Sprintf(" %s=%s/%d", s.Name, s.Value, s.Source)
	}
	if e.ReadOnly {
		shown += " read-only"
	}
	if e.Sensitive {
		shown += " sensitive"
	}
	return shown
}

func TestDescriptionsGiveSourcesAndSynonymsAsKafkaDoes(t *testing.T) {
	c := mustNew(t, "num.partitions=3").WithDynamic(
		properties("log.retention.bytes=55 log.roll.ms=123"),
		properties("log.retention.bytes=66 my.token=hunter2 leader.replication.throttled.rate=9"))
	topic := c.DescribeTopic(map[string]string{
		"cleanup.policy": "compact , delete", "min.cleanable.dirty.ratio": "1", "flush.ms": " 05 ",
	})
	broker, cluster := c.DescribeBroker(), c.DescribeCluster()
	for _, want := range []struct {
		entries       []Entry
		name, summary string
	}{
		{topic, "cleanup.policy", "compact,delete/1 cleanup.policy=compact,delete/1 log.cleanup.policy=delete/5"},
		{topic, "min.cleanable.dirty.ratio", "1.0/1 min.cleanable.dirty.ratio=1.0/1 log.cleaner.min.cleanable.ratio=0.5/5"},
		{topic, "flush.ms", "5/1 flush.ms=5/1"},
		{topic, "retention.ms", "604800000/5"},
		{topic, "retention.bytes", "66/2 log.retention.bytes=66/2 log.retention.bytes=55/3 log.retention.bytes=-1/5"},
		{topic, "segment.ms", "123/3 log.roll.ms=123/3 log.roll.hours=168/5"},
		{topic, "leader.replication.throttled.replicas", "/5"},
		{topic, "internal.segment.bytes", "absent"},
		{broker, "num.partitions", "3/4 num.partitions=3/4 num.partitions=1/5 read-only"},
		{broker, "log.retention.ms", "null/5"},
		{broker, "log.roll.hours", "168/5 log.roll.hours=168/5 read-only"},
		{broker, "my.token", "null/2 my.token=/2 read-only sensitive"},
		{broker, "leader.replication.throttled.rate", "9/2 leader.replication.throttled.rate=9/2"},
		{broker, "follower.replication.throttled.rate", "absent"},
		{cluster, "log.retention.bytes", "55/3 log.retention.bytes=55/3"},
		{cluster, "my.token", "absent"},
	} {
		if got := summary(want.entries, want.name); got != want.summary {
			t.Errorf("%s: got %q, want %q", want.name, got, want.summary)
		}
	}
}

func TestWhatIsDescribedCanBeWrittenBack(t *testing.T) {
	c := mustNew(t, "log.retention.hours=-1 log.roll.hours=2147483647 min.insync.replicas=2")
	writable := func(entries []Entry) map[string]string {
		settings := map[string]string{}
		for _, e := range entries {
			if !e.ReadOnly && e.Value != nil {
				settings[e.Name] = *e.Value
			}
		}
		return settings
	}
	overrides := writable(c.DescribeTopic(nil))
	const topicSettingsInKafka, ours = 37, 1
	if err := ValidateTopic(overrides); err != nil || len(overrides) != topicSettingsInKafka+ours {
		t.Errorf("%d topic settings: %v", len(overrides), err)
	}
	if got, want := mustNew(t, "").Topic(overrides), c.Topic(nil); got != want {
		t.Errorf("the copy has %+v, the original %+v", got, want)
	}
	if err := ValidateDynamic(writable(c.DescribeBroker()), forCluster); err != nil {
		t.Error(err)
	}
}

func TestReplicationDefaultsAreDescribedForTheCluster(t *testing.T) {
	for _, c := range []struct {
		static         string
		brokers        int
		factor, minISR string
	}{
		{"", 0, "1/5", "1/5"}, {"", 2, "2/5", "1/5"}, {"", 5, "3/5", "2/5"},
		{"default.replication.factor=2", 5, "2/4", "1/5"}, {"min.insync.replicas=3", 3, "3/5", "3/4"},
	} {
		entries := mustNew(t, c.static).InClusterOf(c.brokers).DescribeBroker()
		factor, minISR := summary(entries, "default.replication.factor"), summary(entries, minISRName)
		if factor[:3] != c.factor || minISR[:3] != c.minISR {
			t.Errorf("%+v: got %s and %s", c, factor, minISR)
		}
	}
}
