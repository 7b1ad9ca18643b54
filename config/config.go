// Package config turns Kafka's properties into typed, validated settings. It does the work of Kafka's
// KafkaConfig, LogConfig and DynamicBrokerConfig.
//
// A node's settings go through these steps:
//
//  1. [Load] merges the file, the environment and the command line into one map of properties.
//  2. [New] validates the properties and returns a [Config].
//  3. [Config.WithDynamic] returns a new Config whenever the dynamic settings in the cluster's metadata
//     change.
//  4. [Config.Topic] and [Config.Group] apply the overrides of one topic or group.
//
// As in Kafka, a value comes from the first of these that has one: the topic, the dynamic settings of
// this broker, the dynamic settings of the cluster, the static settings, the default.
//
// One table holds each setting's name, type, default, range, scope and description. It starts in
// table.go, and setting.go describes a row. The table drives parsing, validation, DescribeConfigs and
// docs/reference/settings.md. To add a setting, add a row and a field, then run "go generate ./config".
//
// Two rules hold throughout. No error, warning or description shows a secret. And a security setting
// that Ottla would not enforce is an error, although other unknown settings only cause a warning
// (security.go).
//
// This package is exported for the broker's use and may change in any release.
package config

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Config holds one node's settings. It is immutable, and so are its slices.
type Config struct {
	NodeID                 int32
	IsBroker, IsController bool
	Rack                   string
	ClusterID              string // "" unless the user gave one

	Listeners           []Listener // all that this node binds
	InterBrokerListener string     // "" on a node that is only a controller
	ControllerListener  string     // the listener through which this node reaches the controllers
	Voters              []Voter    // if this and BootstrapServers are empty, this node alone is the quorum
	BootstrapServers    []string

	LogDirs                []string
	MetadataDir            string
	MetricsListen          string // "" is off
	MetricsListenIsDefault bool   // no setting gives the address
	MetricsArePublic       bool   // ottla.metrics.listen is set, so anyone who reaches the address gets them
	MetricsProfiling       bool

	SocketRequestMaxBytes        int
	ConnectionsMaxIdle           time.Duration // negative is unlimited
	SocketSendBufferBytes        int
	RequestMemoryBytes           int64
	MaxConnections               int
	FetchMaxBytes                int
	FetchSessionCacheSlots       int
	MaxRequestPartitionSizeLimit int

	NumPartitions            int32
	DefaultReplicationFactor int16 // 0 unless the user gave one
	AutoCreateTopics         bool
	StartTopics              []StartTopic
	DeleteTopicEnable        bool
	MaxPartitions            int

	LogRetentionCheckInterval  time.Duration
	LogCleanerEnable           bool
	LogCleanerBackoff          time.Duration
	LogCleanerDedupeBufferSize int64
	VerifyAfter                time.Duration
	JournalBytes               int64
	ScrubInterval              time.Duration
	ScrubRate                  int64 // bytes a second; 0 is no scrub
	LogDirMoveRate             int64 // bytes a second; negative is unlimited
	ProducerIDExpiration       time.Duration

	GroupMinSessionTimeout        time.Duration
	GroupMaxSessionTimeout        time.Duration
	GroupInitialRebalanceDelay    time.Duration
	MaxGroupsPerPartition         int
	MaxOffsetsPerPartition        int
	GroupMaxSize                  int
	OffsetMetadataMaxBytes        int
	OffsetsCommitTimeout          time.Duration
	OffsetsLoadBufferSize         int
	OffsetsRetention              time.Duration // 0 if it is not set
	OffsetsRetentionCheckInterval time.Duration
	OffsetsTopicNumPartitions     int32
	OffsetsTopicReplicationFactor int16 // 0 unless the user gave one
	OffsetsTopicSegmentBytes      int64
	Consumers                     ConsumerGroups

	Transactions Transactions

	ReplicaLagTimeMax            time.Duration
	ReplicaFetchWaitMax          time.Duration
	ReplicaFetchMaxBytes         int
	ReplicaFetchResponseMaxBytes int
	RackAwareReplicaSelector     bool
	LeaderThrottledRate          int64 // bytes a second; negative is unlimited
	FollowerThrottledRate        int64 // bytes a second; negative is unlimited

	BrokerHeartbeatInterval      time.Duration
	BrokerSessionTimeout         time.Duration
	ControlledShutdown           bool
	AutoLeaderRebalance          bool
	LeaderImbalanceCheckInterval time.Duration
	QuorumAutoJoin               bool

	Balancing Balancing

	Access

	protections map[string]Protection // by listener

	topic Topic // the settings of a topic without overrides

	// Validated values in canonical form, by name. The maps are listed in order of precedence. derived
	// holds the defaults that depend on other settings.
	broker, cluster, static, derived map[string]value
}

// New checks a node's static settings. It reads no files and no environment. The warnings name
// settings that are unknown or have no effect. No warning or error shows a secret.
func New(properties map[string]string) (cfg *Config, warnings []string, err error) {
	c := &Config{static: map[string]value{}, derived: map[string]value{}}
	var ineffective []string
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		name, text := canonicalName(key), strings.TrimSpace(properties[key])
		if err := refuseSecurity(name, text); err != nil {
			return nil, nil, err
		}
		s, _ := rowOf(name)
		switch {
		case s == nil && isKafkaOnly(name):
			ineffective = append(ineffective, quoteIfNeeded(name))
		case s == nil:
			if meant := misspeltSecurity(name); meant != "" {
				return nil, nil, invalid(name, "looks like a security setting, which would not be honoured; did you mean %s?", meant)
			}
			warnings = append(warnings, unknownWarning(name))
		case len(splitList(text)) == 0 && s.blankIsUnset():
		default:
			v, err := s.parse(name, s.normalize(text))
			if err != nil {
				return nil, nil, err
			}
			if earlier, ok := c.static[name]; ok && earlier != v {
				return nil, nil, invalid(name, "is set twice, to different values: keep one")
			}
			c.static[name] = v
			if !s.effective() && v != s.def {
				ineffective = append(ineffective, name)
			}
		}
	}
	if len(ineffective) > 0 {
		warnings = append(warnings,
			"these Kafka settings have no effect in Ottla: "+strings.Join(ineffective, ", "))
	}
	if err := c.readTopology(); err != nil {
		return nil, nil, err
	}
	c.fill()
	if err := c.checkTogether(); err != nil {
		return nil, nil, err
	}
	return c, slices.Concat(warnings, c.roleWarnings(), c.protectionWarnings()), nil
}

// WithDynamic returns a copy of c in which the dynamic settings of the cluster and of this broker
// override the static ones. They replace any dynamic settings that c had.
func (c *Config) WithDynamic(cluster, broker map[string]string) *Config {
	next := *c
	next.cluster, next.broker = dynamicValues(cluster), dynamicValues(broker)
	next.fill()
	return &next
}

// dynamicValues parses stored dynamic settings. It skips a value that is invalid or not dynamic. Only
// another release can have stored one, and it must not keep this release from running.
func dynamicValues(settings map[string]string) map[string]value {
	values := make(map[string]value, len(settings))
	for name, text := range settings {
		s := brokerSettings[name]
		if s == nil {
			values[name] = "" // an unknown setting; DescribeConfigs shows only its name
		} else if v, err := s.parse(name, text); err == nil && s.dynamic {
			values[name] = v
		}
	}
	return values
}

// ValidateDynamic checks a complete set of dynamic settings: those of one broker if perBroker is set,
// or else those of the cluster. Like Kafka, it accepts unknown names, because tools store values of
// their own there.
func ValidateDynamic(settings map[string]string, perBroker bool) error {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if err := refuseSecurity(name, settings[name]); err != nil {
			return err
		}
		s, _ := rowOf(name)
		switch {
		case s != nil && s.perListener:
			return invalid(name, "is a security setting, which cannot be changed while the broker runs; "+
				"keystores and truststores are read again when their files change")
		case s == nil && isKafkaOnly(name):
			return invalid(name, "has no effect in Ottla and cannot be set")
		case s == nil:
			continue
		case !s.dynamic:
			return invalid(name, "cannot be changed while the broker runs: "+
				"set it in the broker's configuration and restart")
		case perBroker && name == minISRName:
			// Eligible leader replicas (KIP-966) are safe only if every node uses the same minimum.
			return invalid(name, "cannot differ between brokers: set it for the cluster or a topic")
		}
		if _, err := s.parse(name, settings[name]); err != nil {
			return err
		}
	}
	return checkCompactionLags(settings, brokerSettings,
		"log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms")
}

// CheckDynamic refuses dynamic settings that conflict with each other or with c's static settings.
func (c *Config) CheckDynamic(cluster, broker map[string]string) error {
	return c.WithDynamic(cluster, broker).checkTogether()
}

// IsList reports whether the topic or broker setting is a list, to which IncrementalAlterConfigs
// may append.
func IsList(name string) bool {
	s := topicSettings[name]
	if s == nil {
		s = brokerSettings[name]
	}
	return s != nil && s.kind == kmsg.ConfigTypeList
}

// fill sets every field of c that a row of the table has a setter for.
func (c *Config) fill() {
	c.topic.DeleteDelay = defaultDeleteDelay
	for _, s := range table {
		v, source := c.resolve(s)
		if s.controllerChooses && source == kmsg.ConfigSourceDefaultConfig {
			v = "0"
		}
		if s.set != nil {
			s.set(c, v)
		}
		if s.setTopic != nil {
			s.setTopic(&c.topic, v)
		}
	}
}

// resolve returns the value in effect for s on this broker, converted to the unit of s, and its source.
func (c *Config) resolve(s *setting) (value, kmsg.ConfigSource) {
	candidates := c.candidates(s)
	if len(candidates) == 0 {
		return s.def, kmsg.ConfigSourceDefaultConfig
	}
	first := candidates[0]
	return value(first.Value).times(brokerSettings[first.Name].scale), first.Source
}

// candidates lists every value that this broker has for s under any of its names, in order of
// precedence.
func (c *Config) candidates(s *setting) []Synonym {
	var found []Synonym
	names := namesByPrimary[s.primaryName()]
	for _, layer := range []struct {
		values map[string]value
		source kmsg.ConfigSource
	}{
		{c.broker, kmsg.ConfigSourceDynamicBrokerConfig},
		{c.cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig},
		{c.static, kmsg.ConfigSourceStaticBrokerConfig},
	} {
		for _, name := range names {
			if v, ok := layer.values[name]; ok {
				found = append(found, Synonym{name, string(v), layer.source})
			}
		}
	}
	for _, name := range names {
		v, ok := c.derived[name]
		if !ok {
			v = brokerSettings[name].def
		}
		if v != "" {
			found = append(found, Synonym{name, string(v), kmsg.ConfigSourceDefaultConfig})
		}
	}
	return found
}

// get returns the value of a broker setting and whether the user gave it.
func (c *Config) get(name string) (v value, given bool) {
	v, source := c.resolve(brokerSettings[name])
	return v, source != kmsg.ConfigSourceDefaultConfig
}

// checkTogether refuses values that are each in range but cannot work together.
func (c *Config) checkTogether() error {
	if err := c.checkAccess(); err != nil {
		return err
	}
	if c.topic.RetentionTime == 0 {
		// In much other software 0 means "no limit". Kafka refuses it too.
		return invalid(c.candidates(brokerSettings["log.retention.ms"])[0].Name,
			"is 0, which would delete every record at once: use -1 to keep records forever")
	}
	for _, pair := range [][2]string{
		{"group.min.session.timeout.ms", "group.max.session.timeout.ms"},
		{"replica.fetch.wait.max.ms", "replica.lag.time.max.ms"},
		{"broker.heartbeat.interval.ms", "broker.session.timeout.ms"},
		{"log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"},
	} {
		low, _ := c.get(pair[0])
		high, _ := c.get(pair[1])
		if err := checkOrder(pair[0], low, pair[1], high); err != nil {
			return err
		}
	}
	return c.checkConsumerGroups()
}
