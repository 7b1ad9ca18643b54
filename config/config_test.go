package config

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// properties reads "name=value" pairs with spaces between them.
func properties(pairs string) map[string]string {
	settings := map[string]string{}
	for pair := range strings.FieldsSeq(pairs) {
		name, text, _ := strings.Cut(pair, "=")
		settings[name] = text
	}
	return settings
}

func mustNew(t *testing.T, pairs string) *Config {
	t.Helper()
	c, _, err := New(properties(pairs))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestNoSettingsGiveOneNodeOnLoopback(t *testing.T) {
	c := mustNew(t, "")
	want := Listener{"PLAINTEXT", "localhost", 9092, "localhost", 9092, false}
	if len(c.Listeners) != 1 || c.Listeners[0] != want || c.MetricsListen != "localhost:9644" {
		t.Errorf("listeners %+v, metrics on %q", c.Listeners, c.MetricsListen)
	}
	if !c.IsBroker || !c.IsController || c.NodeID != 1 || c.MetadataDir != "data" {
		t.Errorf("node: %+v", c)
	}
	if c.GroupInitialRebalanceDelay != 0 || c.DefaultReplicationFactor != 0 ||
		c.OffsetsTopicReplicationFactor != 0 || c.Topic(nil).MinISR != 0 {
		t.Errorf("defaults that depend on the cluster are not left to it: %+v", c)
	}
}

// wantError checks that err is one line that holds want.
func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.ContainsAny(err.Error(), "\n\x1b") {
		t.Errorf("%q: got error %v, want one line with %q", input, err, want)
	}
}

// wantDiscreetError also checks that err does not show hunter2, which stands for a secret.
func wantDiscreetError(t *testing.T, input string, err error, want string) {
	t.Helper()
	wantError(t, input, err, want)
	if err != nil && strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the secret is in %q", err)
	}
}

func wantRefused(t *testing.T, cases map[string]string) {
	t.Helper()
	for pairs, want := range cases {
		_, _, err := New(properties(pairs))
		wantError(t, pairs, err, want)
	}
}

func TestBadValuesNameTheSettingAndTheFix(t *testing.T) {
	wantRefused(t, map[string]string{
		"num.partitions=three":                      `num.partitions is "three" but must be a whole number`,
		"num.partitions=":                           `num.partitions is "" but must be a whole number`,
		"num.partitions=1.000":                      "whole number",
		"num.partitions=1.55e1":                     "whole number",
		"num.partitions=0":                          "must be at least 1",
		"num.partitions=2147483648":                 "must be at most 2147483647",
		"offsets.topic.replication.factor=40000":    "must be at most 32767",
		"log.retention.ms=99999999999999999999":     "must be at most 9223372036854775807",
		"log.retention.bytes=-99999999999999999999": "must be at least",
		"log.retention.hours=0":                     "log.retention.hours is 0",
		"log.retention.bytes=10GB":                  "without a unit",
		"log.cleaner.min.cleanable.ratio=NaN":       "must be a number",
		"log.cleaner.min.cleanable.ratio=1.5":       "must be from 0 to 1",
		"auto.create.topics.enable=yes":             "must be true or false",
		"log.cleanup.policy=compact,shred":          "must be one of: compact, delete",
		"replica.selector.class=com.acme.Near":      "RackAwareReplicaSelector",
		"broker.rack=a\x1b[2J":                      "control character",
		"broker.rack=\xff":                          "UTF-8",
		"ottla.cluster.id=a;b":                      "letters, digits",
		"num.partitions=2 NUM.PARTITIONS=3":         "is set twice",
		"group.min.session.timeout.ms=1800001":      "above group.max.session.timeout.ms",
		"replica.lag.time.max.ms=100":               "replica.fetch.wait.max.ms is 500",
		"broker.heartbeat.interval.ms=900000":       "above broker.session.timeout.ms",
	})
}

func TestUnknownAndIneffectiveSettingsWarn(t *testing.T) {
	for pairs, want := range map[string]string{
		"log.retension.hours=1": "unknown setting log.retension.hours is ignored; did you mean log.retention.hours?",
		"num_partitions=1":      "unknown setting num_partitions is ignored; did you mean num.partitions?",
		"zebra.stripes=9":       "unknown setting zebra.stripes is ignored",
		"a\x1b[2J=1":            `unknown setting "a\x1b[2j" is ignored`,
		"num.io.threads=16 zookeeper.connect=zk:2181": "these Kafka settings have no effect in Ottla: num.io.threads, zookeeper.connect",
		"retention.ms=1": "unknown setting retention.ms is ignored; that is its name on a topic, " +
			"and the broker's default is log.retention.ms",
		"num.partitions=4": "",
	} {
		_, warnings, err := New(properties(pairs))
		if got := strings.Join(warnings, "\n"); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", pairs, got, err, want)
		}
	}
}

func TestStrongerLayersAndNamesWin(t *testing.T) {
	for _, c := range []struct {
		static, cluster, broker, topic string
		want                           time.Duration
	}{
		{want: 168 * time.Hour},
		{static: "log.retention.hours=2", want: 2 * time.Hour},
		{static: "log.retention.hours=2.0", want: 2 * time.Hour},
		{static: "log.retention.ms=8.64e+07", want: 24 * time.Hour},
		{static: "log.retention.hours=-1", want: -1},
		{static: "log.retention.hours=2147483647", want: -1},
		{static: "log.retention.hours=2 log.retention.minutes=3", want: 3 * time.Minute},
		{static: "log.retention.minutes=3 log.retention.ms=1", want: time.Millisecond},
		{static: "log.retention.ms=4", cluster: "log.retention.ms=5", want: 5 * time.Millisecond},
		{cluster: "log.retention.ms=5", broker: "log.retention.ms=6", want: 6 * time.Millisecond},
		{broker: "log.retention.ms=6", topic: "retention.ms=7", want: 7 * time.Millisecond},
		{topic: "retention.ms=9223372036854775807", want: -1},
		// What another release stored and this one cannot read is passed over.
		{cluster: "log.retention.ms=5", broker: "log.retention.ms=1d", topic: "retention.ms=2d",
			want: 5 * time.Millisecond},
	} {
		cfg := mustNew(t, c.static).WithDynamic(properties(c.cluster), properties(c.broker))
		if got := cfg.Topic(properties(c.topic)).RetentionTime; got != c.want {
			t.Errorf("%+v: retention is %v", c, got)
		}
	}
}

func TestDynamicSettingsAreReplacedAndLeaveTheOriginalAlone(t *testing.T) {
	static := mustNew(t, "message.max.bytes=100")
	altered := static.WithDynamic(properties("message.max.bytes=200 min.insync.replicas=2"),
		properties("leader.replication.throttled.rate=50 num.partitions=9"))
	if topic := altered.Topic(nil); topic.MaxMessageBytes != 200 || topic.MinISR != 2 ||
		altered.LeaderThrottledRate != 50 || altered.NumPartitions != 1 {
		t.Errorf("altered: %+v", altered)
	}
	for _, c := range []*Config{static, altered.WithDynamic(nil, nil)} {
		if topic := c.Topic(nil); topic.MaxMessageBytes != 100 || topic.MinISR != 0 ||
			c.LeaderThrottledRate != -1 {
			t.Errorf("without dynamic settings: %+v", c)
		}
	}
}

// The last argument of ValidateDynamic.
const forBroker, forCluster = true, false

func TestDynamicSettingsAreValidated(t *testing.T) {
	for pairs, want := range map[string]string{
		"log.retention.hours=1":    "cannot be changed while the broker runs",
		"log.retention.ms=soon":    "whole number",
		"num.io.threads=0":         "at least 1",
		"min.insync.replicas=2":    "cannot differ between brokers",
		"queued.max.requests=5":    "has no effect",
		"ssl.key.password=hunter2": "security setting",
		"log.cleaner.min.compaction.lag.ms=9 log.cleaner.max.compaction.lag.ms=8": "which is above",
	} {
		wantError(t, pairs, ValidateDynamic(properties(pairs), forBroker), want)
	}
	accepted := "min.insync.replicas=2 log.cleaner.threads=2 my.tool.note=x " +
		"replica.alter.log.dirs.io.max.bytes.per.second=1"
	if err := ValidateDynamic(properties(accepted), forCluster); err != nil {
		t.Error(err)
	}
}

func TestTableIsValid(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range table {
		for _, name := range []string{"broker " + s.name, "topic " + s.topic} {
			if seen[name] && !strings.HasSuffix(name, " ") {
				t.Errorf("%s has two rows", name)
			}
			seen[name] = true
		}
		if slices.Contains(kafkaOnlyNames, s.name) {
			t.Errorf("%s has a row, so it does not belong in kafkaOnlyNames", s.name)
		}
		if s.doc == "" || s.standsFor != "" && !seen["broker "+s.standsFor] {
			t.Errorf("%s%s needs a description, and a place after any stronger name", s.name, s.topic)
		}
		if v, err := s.parse(s.name, string(s.def)); s.def != "" && v != s.def {
			t.Errorf("the default of %s%s reads as %q, %v", s.name, s.topic, v, err)
		}
	}
}

func FuzzNew(f *testing.F) {
	f.Add("listeners=A://[::1]:1,CONTROLLER://:2 advertised.listeners=A://h:3 node.id=1 " +
		"controller.quorum.voters=1@h:2 listener.security.protocol.map=A:PLAINTEXT")
	f.Add("process.roles=, listeners=, log.dir=, controller.listener.names=,")
	f.Fuzz(func(t *testing.T, pairs string) {
		c, _, err := New(properties(pairs))
		if err != nil {
			wantError(t, pairs, err, " ")
		} else if len(c.Listeners) == 0 || len(c.LogDirs) == 0 || !c.IsBroker && !c.IsController {
			t.Errorf("%q gave a node that cannot run: %+v", pairs, c)
		}
	})
}
