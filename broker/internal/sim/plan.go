package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/config"
)

const (
	brokerPort     = 9092
	controllerPort = 9093
)

// A plan is what a seed decides before the cluster starts.
type plan struct {
	// Nodes are numbered from 1. The first are voters and the last are brokers; some are both.
	voters, firstBroker, brokers int32

	flush         bool // flush.messages=1, under which a power cut may lose nothing
	reckless      bool // the faults may go beyond the durability promise
	syncTime      time.Duration
	snapshotEvery uint64 // metadata entries
	settings      map[string]string

	logDirs        []string
	groupProtocols []groupProtocol // each member of the group picks one whenever it starts
	transactions   bool

	meddling bool // an operator drains brokers and changes replication factors
	racks    int32
}

type groupProtocol string

const (
	classicProtocol  groupProtocol = "classic"
	consumerProtocol groupProtocol = "consumer"
)

func newPlan(random *rand.Rand) plan {
	three, four := plan{voters: 3, firstBroker: 1, brokers: 3}, plan{voters: 3, firstBroker: 1, brokers: 4}
	p := pick(random, three, three, three, three, four, four, four,
		plan{voters: 1, firstBroker: 1, brokers: 1},
		plan{voters: 3, firstBroker: 3, brokers: 3},
		plan{voters: 5, firstBroker: 1, brokers: 5})
	p.flush = random.IntN(4) == 0
	p.reckless = random.IntN(4) == 0
	p.syncTime = pick(random, time.Millisecond, 5*time.Millisecond, 20*time.Millisecond)
	p.snapshotEvery = pick[uint64](random, 3, 10, 4096)
	p.logDirs = pick(random, []string{"/data"}, []string{"/data", "/more"})
	p.groupProtocols = pick(random, []groupProtocol{classicProtocol}, []groupProtocol{consumerProtocol},
		[]groupProtocol{classicProtocol, consumerProtocol})
	// Nothing is promised of transactions once a coordinator or a marker has lost data.
	p.transactions = !p.reckless && (p.brokers > 1 || p.flush)

	// The timers are short so that what they start happens within a run.
	p.settings = map[string]string{
		"broker.session.timeout.ms":                pick(random, "1500", "3000", "6000"),
		"replica.lag.time.max.ms":                  pick(random, "1000", "2000", "10000"),
		"replica.fetch.max.bytes":                  pick(random, "500", "1048576"),
		"leader.imbalance.check.interval.seconds":  pick(random, "2", "300"),
		"log.retention.check.interval.ms":          pick(random, "2000", "300000"),
		"log.index.interval.bytes":                 pick(random, "200", "4096"),
		"min.insync.replicas":                      "2",
		"log.cleaner.backoff.ms":                   "500",
		"offsets.topic.num.partitions":             "1",
		"group.min.session.timeout.ms":             "1000",
		"group.initial.rebalance.delay.ms":         pick(random, "0", "300"),
		"transaction.state.log.num.partitions":     "1",
		"group.consumer.min.session.timeout.ms":    "1000",
		"group.consumer.session.timeout.ms":        fmt.Sprint(sessionTimeout.Milliseconds()),
		"group.consumer.min.heartbeat.interval.ms": "100",
		"group.consumer.heartbeat.interval.ms":     fmt.Sprint(heartbeatPace.Milliseconds()),
		"group.consumer.assignment.interval.ms":    pick(random, "0", "1000"),
		"ottla.log.scrub.interval.ms":              pick(random, "2000", "5000"),
		"auto.create.topics.enable":                "false",
		"ottla.metrics.listen":                     "off",
	}
	p.meddling, p.racks = random.IntN(3) > 0, pick[int32](random, 1, 1, 2, 3)
	maps.Copy(p.settings, map[string]string{
		"ottla.balance.delay.ms":         pick(random, "0", "2000"),
		"ottla.balance.rebuild.delay.ms": pick(random, "0", "1000", "900000"),
		"ottla.balance.max.moves":        pick(random, "1", "8"),
		"ottla.balance.bytes.per.second": pick(random, "100000", "0"),
	})
	if p.flush {
		p.settings["log.flush.interval.messages"] = "1"
	}
	return p
}

func (p plan) String() string {
	s := fmt.Sprintf("%d nodes, %d voters, %d brokers", p.nodes(), p.voters, p.brokers)
	s += fmt.Sprintf(", group protocols %v", p.groupProtocols)
	if p.transactions {
		s += ", transactions"
	}
	if p.flush {
		s += ", flush.messages=1"
	}
	if p.reckless {
		s += ", reckless"
	}
	return s
}

func (p plan) nodes() int32 { return p.firstBroker + p.brokers - 1 }

func (p plan) brokerIDs() []int32 {
	ids := make([]int32, p.brokers)
	for i := range ids {
		ids[i] = p.firstBroker + int32(i)
	}
	return ids
}

// properties is the configuration of one node.
func (p plan) properties(id int32) map[string]string {
	var roles, listeners, voters []string
	if id >= p.firstBroker {
		roles, listeners = append(roles, "broker"), append(listeners, "PLAINTEXT://"+address(id, brokerPort))
	}
	if id <= p.voters {
		roles, listeners = append(roles, "controller"), append(listeners, "CONTROLLER://"+address(id, controllerPort))
	}
	for voter := int32(1); voter <= p.voters; voter++ {
		voters = append(voters, fmt.Sprintf("%d@%s", voter, address(voter, controllerPort)))
	}
	properties := map[string]string{
		"node.id":                   fmt.Sprint(id),
		"process.roles":             strings.Join(roles, ","),
		"listeners":                 strings.Join(listeners, ","),
		"controller.listener.names": "CONTROLLER",
		"controller.quorum.voters":  strings.Join(voters, ","),
		"broker.rack":               fmt.Sprint("rack-", id%p.racks),
		"log.dirs":                  strings.Join(p.logDirs, ","),
	}
	maps.Copy(properties, p.settings)
	maps.DeleteFunc(properties, func(name, _ string) bool { return id > p.voters && config.IsForControllers(name) })
	return properties
}

// clientsID stands for the machine that all clients run on.
const clientsID = 100

// ip is in the range that is reserved for documentation. Nothing here opens a real socket.
func ip(id int32) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(id)}) }

func address(id int32, port uint16) string { return netip.AddrPortFrom(ip(id), port).String() }
