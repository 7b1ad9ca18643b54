package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
)

const (
	brokerPort     = 9092
	controllerPort = 9093

	// clientsID is the id of the machine that all clients run on.
	clientsID = 100
)

// The settings that the simulation has to know the values of.
const (
	verifyAfterSetting           = "ottla.log.verify.after.ms"
	durabilitySetting            = "ottla.durability"
	lagTimeSetting               = "replica.lag.time.max.ms"
	offsetsPartitionsSetting     = "offsets.topic.num.partitions"
	transactionPartitionsSetting = "transaction.state.log.num.partitions"
	segmentBytesSetting          = "internal.segment.bytes"
)

// A Cluster is the part of a plan that says which nodes, topics and clients there are.
type Cluster struct {
	// Nodes are numbered from 1. Those up to Controllers are controllers, and those from FirstBroker on
	// are brokers, so a node may be both. The controllers up to Voters are the initial voters.
	Voters      int32 `yaml:"voters"`
	Controllers int32 `yaml:"controllers"`
	FirstBroker int32 `yaml:"first_broker"`
	Brokers     int32 `yaml:"brokers"`
	Racks       int32 `yaml:"racks"`

	Level         format.Level  `yaml:"level"` // the format level that the cluster starts with
	LogDirs       []string      `yaml:"log_dirs,flow"`
	MetadataDir   string        `yaml:"metadata_dir"`
	SyncTime      time.Duration `yaml:"sync_time"`
	SnapshotEvery uint64        `yaml:"snapshot_every"` // metadata entries

	// Flush sets flush.messages=1, under which a power cut must lose nothing.
	Flush bool `yaml:"flush"`
	// Reckless lets the faults go beyond the durability guarantee.
	Reckless     bool `yaml:"reckless"`
	Transactions bool `yaml:"transactions"`
	// Each member of the group picks one of GroupProtocols whenever it starts.
	GroupProtocols []groupProtocol `yaml:"group_protocols,flow"`

	Settings map[string]string `yaml:"settings"`
	// Topics holds the settings of the topics that have any of their own in this run.
	Topics map[string]map[string]string `yaml:"topics"`
}

type groupProtocol string

const (
	classicProtocol  groupProtocol = "classic"
	consumerProtocol groupProtocol = "consumer"
)

func drawCluster(random *rand.Rand) Cluster {
	three := Cluster{Voters: 3, Controllers: 3, FirstBroker: 1, Brokers: 3}
	four := Cluster{Voters: 3, Controllers: 3, FirstBroker: 1, Brokers: 4}
	c := pick(random, three, three, three, three, four, four,
		Cluster{Voters: 3, Controllers: 4, FirstBroker: 1, Brokers: 4},
		Cluster{Voters: 1, Controllers: 1, FirstBroker: 1, Brokers: 1},
		Cluster{Voters: 3, Controllers: 3, FirstBroker: 3, Brokers: 3},
		Cluster{Voters: 5, Controllers: 5, FirstBroker: 1, Brokers: 5})
	c.Racks = pick[int32](random, 1, 1, 2, 3)
	c.Level = pick(random, format.MinLevel, format.MaxLevel, format.MaxLevel)
	c.LogDirs = pick(random, []string{"/data"}, []string{"/data", "/more"}, []string{"/data", "/more"})
	c.MetadataDir = pick(random, "/data", "/metadata")
	c.SyncTime = pick(random, time.Millisecond, 5*time.Millisecond, 20*time.Millisecond)
	c.SnapshotEvery = pick[uint64](random, 3, 10, 4096)
	c.Flush = oneIn(random, 4)
	c.Reckless = oneIn(random, 4)
	// Transactions have no guarantees once a coordinator has lost data or a marker is lost.
	c.Transactions = !c.Reckless && (c.Brokers > 1 || c.Flush)
	c.GroupProtocols = pick(random, []groupProtocol{classicProtocol}, []groupProtocol{consumerProtocol},
		[]groupProtocol{classicProtocol, consumerProtocol})

	// The intervals are short, so that the work that they trigger happens within a run.
	c.Settings = map[string]string{
		lagTimeSetting:                              pick(random, "1000", "2000", "10000"),
		offsetsPartitionsSetting:                    pick(random, "1", "1", "2", "3"),
		transactionPartitionsSetting:                pick(random, "1", "1", "3"),
		"broker.session.timeout.ms":                 pick(random, "1500", "3000", "6000"),
		"replica.fetch.max.bytes":                   pick(random, "500", "1048576"),
		"max.incremental.fetch.session.cache.slots": pick(random, "3", "1000", "1000"),
		"leader.imbalance.check.interval.seconds":   pick(random, "2", "300"),
		"log.retention.check.interval.ms":           pick(random, "500", "2000"),
		"log.index.interval.bytes":                  pick(random, "200", "4096"),
		"group.initial.rebalance.delay.ms":          pick(random, "0", "300"),
		"group.consumer.assignment.interval.ms":     pick(random, "0", "1000"),
		verifyAfterSetting:                          pick(random, "0", "0", "300", "60000"),
		"ottla.log.scrub.interval.ms":               pick(random, "2000", "5000"),
		"ottla.balance.delay.ms":                    pick(random, "0", "2000"),
		"ottla.balance.rebuild.delay.ms":            pick(random, "0", "1000", "900000"),
		"ottla.balance.max.moves":                   pick(random, "1", "8"),
		"ottla.balance.bytes.per.second":            pick(random, "100000", "0"),
	}
	c.Topics = map[string]map[string]string{
		ordersTopic:  {segmentBytesSetting: pick(random, "2000", "10000", "1000000")},
		journalTopic: {segmentBytesSetting: pick(random, "1000", "1000000")},
		churnTopic:   {"min.insync.replicas": pick(random, "1", "2", "2", "3")},
	}
	if oneIn(random, 2) {
		c.Topics[expiringTopic] = pick(random,
			map[string]string{"retention.ms": "1500"},
			map[string]string{"retention.bytes": "3000"},
			map[string]string{"retention.ms": "1500", "retention.bytes": "3000"})
	}
	return c
}

// onDisk reports whether ottla.durability=disk is in effect from the start.
func (c Cluster) onDisk() bool {
	return c.Level >= format.Level2 && c.Settings[durabilitySetting] != "memory"
}

// survivesPowerCuts reports whether acknowledged records must survive any number of power cuts and failed
// syncs. Those faults then do not count as losses of data.
func (c Cluster) survivesPowerCuts() bool { return c.Flush || c.onDisk() }

func (c Cluster) String() string {
	s := fmt.Sprintf("%d nodes, %d voters, %d brokers, level %d, group protocols %v",
		c.nodes(), c.Voters, c.Brokers, c.Level, c.GroupProtocols)
	if c.Transactions {
		s += ", transactions"
	}
	if c.Settings[durabilitySetting] == "memory" {
		s += ", ottla.durability=memory"
	}
	if c.Flush {
		s += ", flush.messages=1"
	}
	if c.Reckless {
		s += ", reckless"
	}
	return s
}

func (c Cluster) nodes() int32 { return c.FirstBroker + c.Brokers - 1 }

func (c Cluster) brokerIDs() []int32 {
	ids := make([]int32, c.Brokers)
	for i := range ids {
		ids[i] = c.FirstBroker + int32(i)
	}
	return ids
}

// dirs lists a node's directories. Each stands for a disk of its own.
func (c Cluster) dirs() []string { return append(c.dirsWithoutMetadata(), c.MetadataDir) }

// dirsWithoutMetadata lists the log directories that do not also hold the node's metadata.
func (c Cluster) dirsWithoutMetadata() []string {
	return slices.DeleteFunc(slices.Clone(c.LogDirs), func(dir string) bool { return dir == c.MetadataDir })
}

// number returns a setting that Plan.validate has found to be a positive number.
func (c Cluster) number(setting string) int32 {
	n, _ := strconv.ParseInt(c.Settings[setting], 10, 32)
	return int32(n)
}

func (c Cluster) lagTime() time.Duration {
	return time.Duration(c.number(lagTimeSetting)) * time.Millisecond
}

// verifyAfter returns ottla.log.verify.after.ms, whose default in the broker is a minute.
func (c Cluster) verifyAfter() time.Duration {
	if c.Settings[verifyAfterSetting] == "" {
		return time.Minute
	}
	return time.Duration(c.number(verifyAfterSetting)) * time.Millisecond
}

func (c Cluster) hasRetention() bool { return c.Topics[expiringTopic] != nil }

// allPartitions lists every partition that a run has.
func (c Cluster) allPartitions() (all []topicPartition) {
	add := func(topic string, partitions int32) {
		for index := range partitions {
			all = append(all, topicPartition{topic, index})
		}
	}
	add(ordersTopic, 2)
	add(tableTopic, 1)
	add(churnTopic, 1)
	add(config.OffsetsTopic, c.number(offsetsPartitionsSetting))
	if c.hasRetention() {
		add(expiringTopic, 1)
	}
	if c.Transactions {
		add(journalTopic, 2)
		add(config.TransactionsTopic, c.number(transactionPartitionsSetting))
	}
	return all
}

// properties is the configuration of one node.
func (c Cluster) properties(id int32) map[string]string {
	var roles, listeners, voters, servers []string
	if id >= c.FirstBroker {
		roles = append(roles, "broker")
		listeners = append(listeners, "PLAINTEXT://"+address(id, brokerPort))
	}
	if id <= c.Controllers {
		roles = append(roles, "controller")
		listeners = append(listeners, "CONTROLLER://"+address(id, controllerPort))
	}
	for voter := int32(1); voter <= c.Voters; voter++ {
		servers = append(servers, address(voter, controllerPort))
		voters = append(voters, fmt.Sprintf("%d@%s", voter, address(voter, controllerPort)))
	}
	properties := map[string]string{
		"node.id":                   fmt.Sprint(id),
		"process.roles":             strings.Join(roles, ","),
		"listeners":                 strings.Join(listeners, ","),
		"controller.listener.names": "CONTROLLER",
		"broker.rack":               fmt.Sprint("rack-", id%c.Racks),
		"log.dirs":                  strings.Join(c.LogDirs, ","),
		"metadata.log.dir":          c.MetadataDir,

		"min.insync.replicas":                      "2",
		"log.cleaner.backoff.ms":                   "500",
		"group.min.session.timeout.ms":             "1000",
		"group.consumer.min.session.timeout.ms":    "1000",
		"group.consumer.session.timeout.ms":        fmt.Sprint(sessionTimeout.Milliseconds()),
		"group.consumer.min.heartbeat.interval.ms": "100",
		"group.consumer.heartbeat.interval.ms":     fmt.Sprint(heartbeatInterval.Milliseconds()),
		"auto.create.topics.enable":                "false",
		"ottla.metrics.listen":                     "off",
	}
	if c.Voters < id && id <= c.Controllers {
		properties["controller.quorum.bootstrap.servers"] = strings.Join(servers, ",")
	} else {
		properties["controller.quorum.voters"] = strings.Join(voters, ",")
	}
	if c.Flush {
		properties["log.flush.interval.messages"] = "1"
	}
	maps.Copy(properties, c.Settings)
	maps.DeleteFunc(properties, func(name, _ string) bool {
		return id > c.Controllers && config.IsForControllers(name)
	})
	return properties
}

// ip is in the range that is reserved for documentation. Nothing here opens a real socket.
func ip(id int32) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(id)}) }

func address(id int32, port uint16) string { return netip.AddrPortFrom(ip(id), port).String() }
