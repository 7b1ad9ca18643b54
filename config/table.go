package config

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	boolean = kmsg.ConfigTypeBoolean
	text    = kmsg.ConfigTypeString
	short   = kmsg.ConfigTypeShort
	integer = kmsg.ConfigTypeInt
	long    = kmsg.ConfigTypeLong
	double  = kmsg.ConfigTypeDouble
	list    = kmsg.ConfigTypeList

	maxInt  = "2147483647"
	maxLong = "9223372036854775807"

	minute = int64(time.Minute / time.Millisecond)
	hour   = int64(time.Hour / time.Millisecond)

	minISRName        = "min.insync.replicas"
	rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
)

// The table and its indexes are never written after they are built.
var (
	table = slices.Concat(nodeRows, clientRows, accessRows, topicRows, logRows, groupRows, consumerGroupRows, clusterRows,
		balanceRows, transactionRows, tlsRows, saslRows, javaRows, inertRows)

	brokerSettings = indexBy(func(s *setting) string { return s.name })
	topicSettings  = indexBy(func(s *setting) string { return s.topic })
	namesByPrimary = indexNames()
)

func indexBy(key func(*setting) string) map[string]*setting {
	index := map[string]*setting{}
	for _, s := range table {
		if name := key(s); name != "" {
			index[name] = s
		}
	}
	return index
}

// indexNames lists, for each broker setting, its primary name and its aliases. They are in the order of
// the table, which is their order of precedence.
func indexNames() map[string][]string {
	index := map[string][]string{}
	for _, s := range table {
		if s.name != "" {
			index[s.primaryName()] = append(index[s.primaryName()], s.name)
		}
	}
	return index
}

var nodeRows = []*setting{
	{name: "node.id", kind: integer, def: "1", valid: atLeast(0), topology: true,
		doc: "This node's number, unique in the cluster. Required once a quorum is configured."},
	{name: "broker.id", kind: integer, valid: atLeast(0), standsFor: "node.id",
		doc: "The older name of node.id."},
	{name: "process.roles", kind: list, valid: oneOf("broker", "controller"), topology: true,
		defDoc: "both, or only broker if other nodes form the quorum",
		doc: "A broker stores partitions and serves clients. A controller is a member of the metadata " +
			"quorum."},
	{name: "broker.rack", kind: text,
		set: func(c *Config, v value) { c.Rack = string(v) },
		doc: "The rack or zone of this broker. Replicas of a partition are spread across racks."},
	{name: "listeners", kind: list, topology: true,
		defDoc: "PLAINTEXT://localhost:9092, or the advertised ports on every interface",
		doc: "The addresses to bind, each as NAME://host:port. An empty host means every " +
			"interface, and port 0 any free port."},
	{name: "advertised.listeners", kind: list, topology: true, defDoc: "as listeners",
		doc: "The address that clients and other nodes are told to use for each listener."},
	{name: "listener.security.protocol.map", kind: text, topology: true,
		doc: "The protocol of each listener, as NAME:PROTOCOL pairs: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."},
	{name: "inter.broker.listener.name", kind: text, topology: true,
		defDoc: "PLAINTEXT, or the first client listener",
		doc:    "The listener through which brokers replicate."},
	{name: "controller.listener.names", kind: list, topology: true, defDoc: "CONTROLLER",
		doc: "The listeners that are for the controller quorum, and not for clients."},
	{name: "controller.quorum.voters", kind: list, topology: true, defDoc: "this node alone",
		doc: "The initial controllers of the cluster, each as id@host:port."},
	{name: "controller.quorum.bootstrap.servers", kind: list, topology: true,
		doc: "Controllers of an existing cluster to join, each as host:port."},
	{name: "ottla.cluster.id", kind: text, defDoc: "random",
		valid: rule{text: "letters, digits and + / = _ . -", check: checkClusterID},
		set:   func(c *Config, v value) { c.ClusterID = string(v) },
		doc:   "The id to give a new cluster. If the cluster already exists, its id must be this one."},
	{name: "cluster.id", kind: text, standsFor: "ottla.cluster.id", hidden: true,
		valid: rule{check: checkClusterID},
		doc:   "Another name for ottla.cluster.id."},
	{name: "log.dirs", kind: list, topology: true,
		doc: "The directories that hold partitions, usually one for each disk."},
	{name: "log.dir", kind: list, def: "data", standsFor: "log.dirs",
		doc: "Used when log.dirs is not set."},
	{name: "metadata.log.dir", kind: text, topology: true, defDoc: "the first of log.dirs",
		doc: "The directory that holds the cluster's metadata."},
	{name: "ottla.metrics.listen", kind: text, topology: true,
		defDoc: "as ottla.metrics.default.listen",
		doc: "The host:port that serves /metrics, /healthz and /readyz, or off. If this is set, anyone " +
			"who can reach that address can read the metrics."},
	{name: metricsDefaultName, kind: text, topology: true,
		defDoc: "port 9644 on the first listener's host",
		doc: "The address to use when ottla.metrics.listen is not set. If the node has authentication " +
			"or ACLs, other hosts get only the health checks from it."},
	{name: "ottla.metrics.profiling", kind: boolean, def: "false",
		set: func(c *Config, v value) { c.MetricsProfiling = v.bool() },
		doc: "Whether the metrics port serves Go's profiles under /debug/pprof/. Anyone who can read " +
			"the metrics can read them."},
}

// The default and the least value of ottla.request.memory.bytes.
const (
	DefaultRequestMemoryBytes = 256 << 20
	MinRequestMemoryBytes     = 16 << 20
)

var clientRows = []*setting{
	{name: "socket.request.max.bytes", kind: integer, def: "104857600", valid: atLeast(1),
		set: func(c *Config, v value) { c.SocketRequestMaxBytes = v.int() },
		doc: "The maximum size of a request. The broker closes a connection that sends a larger one."},
	{name: "socket.send.buffer.bytes", kind: integer, def: "262144", valid: atLeast(-1),
		set: func(c *Config, v value) { c.SocketSendBufferBytes = v.int() },
		doc: "The maximum number of bytes that the kernel queues for a client that is not reading. On " +
			"Linux, bytes in flight do not count, so a link with high latency needs no larger value. " +
			"-1 uses the operating system's default."},
	{name: "ottla.request.memory.bytes", kind: long, def: value(strconv.Itoa(DefaultRequestMemoryBytes)),
		valid: atLeast(MinRequestMemoryBytes),
		set:   func(c *Config, v value) { c.RequestMemoryBytes = v.int64() },
		doc: "The memory for all requests and responses in flight. When it is used up, clients wait. " +
			"In a container, the default is at most a quarter of the container's memory."},
	{name: "connections.max.idle.ms", kind: long, def: "600000",
		set: func(c *Config, v value) { c.ConnectionsMaxIdle = v.millisLimit() },
		doc: "How long an idle connection stays open. -1 is forever."},
	{name: "max.connections", kind: integer, def: "100000", valid: atLeast(1), dynamic: true,
		set: func(c *Config, v value) { c.MaxConnections = v.int() },
		doc: "The maximum number of client connections to the broker. The limit on open files may " +
			"allow fewer."},
	{name: "fetch.max.bytes", kind: integer, def: "57671680", valid: atLeast(1024),
		set: func(c *Config, v value) { c.FetchMaxBytes = v.int() },
		doc: "The maximum amount of data in one fetch response. The first batch is sent even if it is " +
			"larger."},
	{name: "max.incremental.fetch.session.cache.slots", kind: integer, def: "1000", valid: atLeast(0),
		set: func(c *Config, v value) { c.FetchSessionCacheSlots = v.int() },
		doc: "The maximum number of fetch sessions that the broker keeps."},
	{name: "max.request.partition.size.limit", kind: integer, def: "2000", valid: atLeast(1),
		set: func(c *Config, v value) { c.MaxRequestPartitionSizeLimit = v.int() },
		doc: "The maximum number of partitions in one DescribeTopicPartitions response."},
	{name: "auto.create.topics.enable", kind: boolean, def: "true",
		set: func(c *Config, v value) { c.AutoCreateTopics = v.bool() },
		doc: "Whether a topic is created when a client asks for its metadata."},
	createTopicsRow,
	{name: "delete.topic.enable", kind: boolean, def: "true",
		set: func(c *Config, v value) { c.DeleteTopicEnable = v.bool() },
		doc: "Whether topics can be deleted."},
	{name: "ottla.max.partitions", kind: integer, def: "200000", valid: atLeast(1), dynamic: true,
		set: func(c *Config, v value) { c.MaxPartitions = v.int() },
		doc: "The maximum number of partitions of all topics together. Set it for the whole cluster."},
	{name: "num.partitions", kind: integer, def: "1", valid: atLeast(1),
		set: func(c *Config, v value) { c.NumPartitions = int32(v.int64()) },
		doc: "The number of partitions of a topic that is created without one."},
	{name: "default.replication.factor", kind: integer, def: "1", valid: between(1, math.MaxInt16),
		controllerChooses: true, defDoc: "the number of brokers, up to 3",
		set: func(c *Config, v value) { c.DefaultReplicationFactor = int16(v.int64()) },
		doc: "The replication factor of a topic that is created without one."},
}

var logRows = []*setting{
	{name: "log.retention.check.interval.ms", kind: long, def: "300000", valid: atLeast(1),
		set: func(c *Config, v value) { c.LogRetentionCheckInterval = v.millis() },
		doc: "How often segments are checked against retention."},
	{name: "log.cleaner.enable", kind: boolean, def: "true",
		set: func(c *Config, v value) { c.LogCleanerEnable = v.bool() },
		doc: "Whether compaction runs. Without it, __consumer_offsets grows without bound."},
	{name: "log.cleaner.backoff.ms", kind: long, def: "15000", valid: atLeast(0),
		set: func(c *Config, v value) { c.LogCleanerBackoff = v.millis() },
		doc: "How long the cleaner sleeps when no log needs compaction."},
	{name: "log.cleaner.dedupe.buffer.size", kind: long, def: "134217728", valid: atLeast(1024),
		set: func(c *Config, v value) { c.LogCleanerDedupeBufferSize = v.int64() },
		doc: "The maximum memory, in bytes, that compaction uses to track keys. It is divided equally " +
			"among the log directories."},
	{name: "ottla.log.journal.bytes", kind: long, def: "2147483648", valid: atLeast(131072),
		set: func(c *Config, v value) { c.JournalBytes = v.int64() },
		doc: "The maximum size of the journal of each log directory. The journal also never takes more " +
			"than 1/32 of its volume."},
	{name: "ottla.log.verify.after.ms", kind: long, def: "60000", valid: atLeast(0),
		set: func(c *Config, v value) { c.VerifyAfter = v.millis() },
		doc: "Before a fetch sends a batch, the broker verifies its checksum, unless the batch was " +
			"written or verified within this time. With 0, every batch is verified on every fetch."},
	{name: "ottla.log.scrub.interval.ms", kind: long, def: "604800000", valid: atLeast(1),
		set: func(c *Config, v value) { c.ScrubInterval = v.millis() },
		doc: "How long after a segment was written or last verified the background scrub reads it " +
			"again, to find damage."},
	{name: "ottla.log.scrub.bytes.per.second", kind: long, def: "8388608", valid: atLeast(0),
		set: func(c *Config, v value) { c.ScrubRate = v.int64() },
		doc: "The maximum rate at which the scrub reads, for all log directories together. 0 turns the " +
			"scrub off."},
	{name: "replica.alter.log.dirs.io.max.bytes.per.second", kind: long, valid: atLeast(0),
		dynamic: true, hidden: true, defDoc: "no limit",
		set: func(c *Config, v value) { c.LogDirMoveRate = v.limit() },
		doc: "The maximum rate, in bytes a second, at which replicas are moved between this broker's " +
			"log directories."},
	{name: "producer.id.expiration.ms", kind: integer, def: "86400000", valid: atLeast(1),
		set: func(c *Config, v value) { c.ProducerIDExpiration = v.millis() },
		doc: "How long a partition remembers an idle producer id, which it needs to detect duplicates."},
}

var groupRows = []*setting{
	{name: "group.min.session.timeout.ms", kind: integer, def: "6000", valid: atLeast(0),
		set: func(c *Config, v value) { c.GroupMinSessionTimeout = v.millis() },
		doc: "The shortest session timeout that a member may ask for."},
	{name: "group.max.session.timeout.ms", kind: integer, def: "1800000", valid: atLeast(0),
		set: func(c *Config, v value) { c.GroupMaxSessionTimeout = v.millis() },
		doc: "The longest session timeout that a member may ask for."},
	{name: "group.initial.rebalance.delay.ms", kind: integer, def: "3000", valid: atLeast(0),
		defDoc: "0 on a single node, else 3000",
		set:    func(c *Config, v value) { c.GroupInitialRebalanceDelay = v.millis() },
		doc:    "How long an empty group waits for more members before its first assignment."},
	{name: "group.max.size", kind: integer, def: "20000", valid: atLeast(1),
		set: func(c *Config, v value) { c.GroupMaxSize = v.int() },
		doc: "The maximum number of members in a classic group."},
	{name: "ottla.max.groups.per.partition", kind: integer, def: "20000", valid: atLeast(1),
		set: func(c *Config, v value) { c.MaxGroupsPerPartition = v.int() },
		doc: "The maximum number of groups in one partition of __consumer_offsets. At the limit, a new " +
			"group is refused, unless an idle group can be deleted to make room (see " +
			"offsets.retention.minutes)."},
	{name: "ottla.max.offsets.per.partition", kind: integer, def: "1000000", valid: atLeast(1),
		set: func(c *Config, v value) { c.MaxOffsetsPerPartition = v.int() },
		doc: "The maximum number of committed offsets in one partition of __consumer_offsets. At the " +
			"limit, a commit that would add an offset is refused, unless idle offsets can be deleted " +
			"to make room (see offsets.retention.minutes)."},
	{name: "offset.metadata.max.bytes", kind: integer, def: "4096", valid: atLeast(0),
		set: func(c *Config, v value) { c.OffsetMetadataMaxBytes = v.int() },
		doc: "The maximum length of the metadata string of a committed offset."},
	{name: "offsets.commit.timeout.ms", kind: integer, def: "5000", valid: atLeast(1),
		set: func(c *Config, v value) { c.OffsetsCommitTimeout = v.millis() },
		doc: "How long an offset commit waits to be replicated before it fails."},
	{name: "offsets.load.buffer.size", kind: integer, def: "5242880", valid: atLeast(1),
		set: func(c *Config, v value) { c.OffsetsLoadBufferSize = v.int() },
		doc: "How many bytes of __consumer_offsets a coordinator reads at a time while it loads its " +
			"groups."},
	{name: "offsets.retention.minutes", kind: integer, defDoc: "no expiry by time", valid: atLeast(1),
		set: func(c *Config, v value) { c.OffsetsRetention = v.times(minute).millis() },
		doc: "How long offsets are kept after their group becomes empty or stops subscribing to their " +
			"topic. If it is not set, offsets do not expire: those that have been idle for 7 days are " +
			"deleted only when a limit is reached and new ones need the room. Kafka's default is " +
			"10080."},
	{name: "offsets.retention.check.interval.ms", kind: long, def: "600000", valid: atLeast(1),
		set: func(c *Config, v value) { c.OffsetsRetentionCheckInterval = v.millis() },
		doc: "How often offsets are checked for expiry."},
	{name: "offsets.topic.num.partitions", kind: integer, def: "50", valid: atLeast(1),
		set: func(c *Config, v value) { c.OffsetsTopicNumPartitions = int32(v.int64()) },
		doc: "The number of partitions that __consumer_offsets is created with."},
	{name: "offsets.topic.replication.factor", kind: short, def: "1", valid: atLeast(1),
		controllerChooses: true, defDoc: "the number of brokers, up to 3, growing as they join",
		set: func(c *Config, v value) { c.OffsetsTopicReplicationFactor = int16(v.int64()) },
		doc: "The replication factor that __consumer_offsets is created with."},
	{name: "offsets.topic.segment.bytes", kind: integer, def: "104857600", valid: atLeast(1 << 20),
		set: func(c *Config, v value) { c.OffsetsTopicSegmentBytes = v.int64() },
		doc: "The segment.bytes that __consumer_offsets is created with."},
}

var clusterRows = []*setting{
	{name: "replica.lag.time.max.ms", kind: long, def: "30000", valid: atLeast(1),
		set: func(c *Config, v value) { c.ReplicaLagTimeMax = v.millis() },
		doc: "How long a follower may stay behind its leader before it is removed from the ISR."},
	{name: "replica.fetch.wait.max.ms", kind: integer, def: "500", valid: atLeast(0),
		set: func(c *Config, v value) { c.ReplicaFetchWaitMax = v.millis() },
		doc: "How long a follower's fetch waits at the leader when there is nothing new."},
	{name: "replica.fetch.max.bytes", kind: integer, def: "1048576", valid: atLeast(0),
		set: func(c *Config, v value) { c.ReplicaFetchMaxBytes = v.int() },
		doc: "How many bytes a follower asks for from one partition in one fetch."},
	{name: "replica.fetch.response.max.bytes", kind: integer, def: "10485760", valid: atLeast(0),
		set: func(c *Config, v value) { c.ReplicaFetchResponseMaxBytes = v.int() },
		doc: "How many bytes a follower asks for in one fetch, for all partitions together."},
	{name: "replica.selector.class", kind: text, valid: oneOf(rackAwareSelector),
		set: func(c *Config, v value) { c.RackAwareReplicaSelector = v == rackAwareSelector },
		doc: "If set, a consumer with client.rack reads from an in-sync replica in its rack."},
	{name: "leader.replication.throttled.rate", kind: long, valid: atLeast(0),
		dynamic: true, hidden: true, defDoc: "no limit",
		set: func(c *Config, v value) { c.LeaderThrottledRate = v.rate() },
		doc: "The maximum rate, in bytes a second, at which this broker sends data for throttled " +
			"replicas."},
	{name: "follower.replication.throttled.rate", kind: long, valid: atLeast(0),
		dynamic: true, hidden: true, defDoc: "no limit",
		set: func(c *Config, v value) { c.FollowerThrottledRate = v.rate() },
		doc: "The maximum rate, in bytes a second, at which this broker fetches data for throttled " +
			"replicas."},
	{name: "broker.heartbeat.interval.ms", kind: integer, def: "100", valid: atLeast(1),
		set: func(c *Config, v value) { c.BrokerHeartbeatInterval = v.millis() },
		doc: "How often a broker sends a heartbeat to the controller."},
	{name: "broker.session.timeout.ms", kind: integer, def: "6000", valid: atLeast(1),
		set: func(c *Config, v value) { c.BrokerSessionTimeout = v.millis() },
		doc: "How long a broker may go without a heartbeat before it is fenced. A broker that is found " +
			"to be dead or unreachable is fenced sooner."},
	{name: "controlled.shutdown.enable", kind: boolean, def: "true",
		set: func(c *Config, v value) { c.ControlledShutdown = v.bool() },
		doc: "Whether a broker moves the leadership of its partitions to other brokers before it " +
			"stops."},
	{name: "auto.leader.rebalance.enable", kind: boolean, def: "true",
		set: func(c *Config, v value) { c.AutoLeaderRebalance = v.bool() },
		doc: "Whether leadership moves back to a partition's preferred leader once that broker is " +
			"healthy again."},
	{name: "leader.imbalance.check.interval.seconds", kind: long, def: "5",
		valid: between(1, math.MaxInt32),
		set:   func(c *Config, v value) { c.LeaderImbalanceCheckInterval = v.times(1000).millis() },
		doc: "How long a broker must have been healthy before it gets back the partitions of which it " +
			"is the preferred leader."},
	{name: "controller.quorum.auto.join.enable", kind: boolean, def: "false",
		set: func(c *Config, v value) { c.QuorumAutoJoin = v.bool() },
		doc: "Whether a controller that joins through controller.quorum.bootstrap.servers " +
			"automatically becomes a voter."},
}

// inertRows are broker settings that have no effect in Ottla, but that tools alter on a running
// cluster. They are validated, stored and described. Kafka's other settings without effect are in
// names.go.
var inertRows = []*setting{
	noEffectRow("background.threads", integer, "10", atLeast(1)),
	noEffectRow("num.io.threads", integer, "8", atLeast(1)),
	noEffectRow("num.network.threads", integer, "3", atLeast(1)),
	noEffectRow("num.recovery.threads.per.data.dir", integer, "2", atLeast(1)),
	noEffectRow("num.replica.fetchers", integer, "1", atLeast(1)),
	noEffectRow("log.cleaner.threads", integer, "1", atLeast(0)),
	noEffectRow("log.cleaner.io.buffer.size", integer, "524288", atLeast(0)),
	noEffectRow("log.cleaner.io.buffer.load.factor", double, "0.9", rule{}),
	noEffectRow("log.cleaner.io.max.bytes.per.second", double, "", rule{}),
}

func noEffectRow(name string, kind kmsg.ConfigType, def value, valid rule) *setting {
	return &setting{name: name, kind: kind, def: def, valid: valid, dynamic: true, hidden: def == "",
		doc: noEffect}
}

const noEffect = "Accepted for Kafka's tools. It has no effect in Ottla."

// A cluster id is not decoded, because some ids in common use are not canonical base64.
var clusterIDPattern = regexp.MustCompile(`^[A-Za-z0-9+/=_.-]{1,255}$`)

func checkClusterID(v value) error {
	if !clusterIDPattern.MatchString(string(v)) {
		return errors.New("must be at most 255 letters, digits and + / = _ . -")
	}
	return nil
}
