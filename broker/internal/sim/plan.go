package sim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// A Plan is all that is decided before a run. Nothing in it depends on how the run goes, so a plan
// can be saved, edited and run again, and taking one fault out leaves the others as they were.
type Plan struct {
	// Seed decides what the plan leaves open: what the clients send, the latencies, what a power cut
	// loses, and the broker's own random values.
	Seed uint64 `yaml:"seed"`
	// PlantedBug names the mutation that the broker was built with, if any.
	PlantedBug string `yaml:"planted_bug,omitempty"`

	Cluster `yaml:"cluster"`

	// Alone is a hung or failing directory that is injected into the healthy cluster before the storm. It
	// lasts until the cluster has shown that only the replicas in that directory are affected.
	Alone *Fault `yaml:"alone,omitempty"`
	// Storm is how long the faults keep coming. All of them end with it.
	Storm  time.Duration `yaml:"storm"`
	Faults []Fault       `yaml:"faults"` // in the order of their times
}

// A Fault is one thing that happens to the cluster. Its kind decides which of the other fields apply.
type Fault struct {
	At   time.Duration `yaml:"at,omitempty"` // since the storm began
	Kind kind          `yaml:"kind"`
	// AfterFound makes the fault wait until the damaged replica of Partition is offline, and this much
	// longer.
	AfterFound time.Duration `yaml:"after_found,omitempty"`
	// OnceSetAside makes it wait until a repair has set a log of Partition aside.
	OnceSetAside bool `yaml:"once_set_aside,omitempty"`

	Node      target         `yaml:"node,omitempty"`
	Peer      target         `yaml:"peer,omitempty"`      // the other end of a link
	Direction string         `yaml:"direction,omitempty"` // in, out or both, as seen from Node
	Partition topicPartition `yaml:"partition,omitempty"` // also the partition for a Node or Peer such as "leader"
	Dir       string         `yaml:"dir,omitempty"`       // all of a node's directories if it is empty

	For time.Duration `yaml:"for,omitempty"` // how long it lasts, or the node stays down
	By  time.Duration `yaml:"by,omitempty"`  // the delay of a link, or the longest delay of a disk

	// InOperation delays a crash until the node's disk operation of this number, counted from now.
	InOperation int        `yaml:"in_operation,omitempty"`
	Operations  operations `yaml:"operations,omitempty"`
	Rate        float64    `yaml:"rate,omitempty"`    // the share of the operations that fail
	Restart     kind       `yaml:"restart,omitempty"` // how a node that met an I/O error is ended
	Leave       int64      `yaml:"leave,omitempty"`   // the bytes that are free on a full disk

	Batch float64 `yaml:"batch,omitempty"` // where in the log a bit flips, from 0 up to 1
	Byte  int     `yaml:"byte,omitempty"`  // where in that batch, modulo its size

	Replicas []int32 `yaml:"replicas,omitempty"` // none cancels a reassignment
	Factor   int     `yaml:"factor,omitempty"`
	MinISR   int     `yaml:"min_isr,omitempty"`
}

type kind string

// The kinds of fault. docs/internals/simulation.md describes them.
const (
	kill     kind = "kill -9"
	powerCut kind = "power cut"
	wipe     kind = "wiped disk"
	sigterm  kind = "SIGTERM"
	pause    kind = "pause"

	block     kind = "one-way partition"
	isolation kind = "isolation"
	delay     kind = "delay"
	reset     kind = "reset"

	slowDisk      kind = "slow disk"
	hungDisk      kind = "hung disk"
	failingDisk   kind = "failing disk"
	fullDisk      kind = "full disk"
	bitRot        kind = "bit rot"
	rotEverywhere kind = "bit rot everywhere"
	journalRot    kind = "bit rot in the journal" // with a power cut

	logMove           kind = "log move"
	reassignment      kind = "reassignment"
	preferredElection kind = "preferred election"
	recreation        kind = "topic re-creation"
	mistakenDeletion  kind = "mistaken deletion"
	undeletion        kind = "undeletion"
	purge             kind = "purge"
	drain             kind = "drain"
	undrain           kind = "undrain"
	setFactor         kind = "set factor"
	unpin             kind = "unpin"
	balanceStep       kind = "balance step"
	removeVoter       kind = "remove voter"
	addVoter          kind = "add voter"
	raiseLevel        kind = "raise level"
)

// A target is a node's id, or a role that is looked up when the fault is injected.
type target string

const (
	activeController target = "active controller"
	leader           target = "leader"
	firstFollower    target = "first follower"
	lastFollower     target = "last follower"
	// The undamaged replicas are those of the partition that have had no bit flipped.
	firstUndamaged target = "first undamaged"
	lastUndamaged  target = "last undamaged"
	clients        target = "clients" // only as a peer
)

func nodeTarget(id int32) target { return target(fmt.Sprint(id)) }

// id returns zero for a role.
func (t target) id() int32 {
	id, _ := strconv.ParseInt(string(t), 10, 32)
	return int32(id)
}

func (t target) needsPartition() bool {
	return slices.Contains([]target{leader, firstFollower, lastFollower, firstUndamaged, lastUndamaged}, t)
}

// operations names the file operations that a bad disk affects. Empty means all.
type operations string

const (
	reads  operations = "reads"
	writes operations = "writes"
	syncs  operations = "syncs"
	// dataReads are the reads of a file's contents, which are all that bad sectors affect.
	dataReads operations = "data reads"
	// changes are all operations but reads. They are what a frozen file system blocks.
	changes operations = "changes"
	// names are the operations that create, rename, shorten or remove a file.
	names operations = "names"
)

func (o operations) include(op vfs.Op) bool {
	switch o {
	case reads:
		return isRead(op)
	case dataReads:
		return op == vfs.OpRead
	case writes:
		return op == vfs.OpWrite
	case syncs:
		return op == vfs.OpSync || op == vfs.OpSyncDir || op == vfs.OpSyncVolume
	case changes:
		return !isRead(op)
	case names:
		return op == vfs.OpCreate || op == vfs.OpRename || op == vfs.OpRemove || op == vfs.OpTruncate
	}
	return true
}

func isRead(op vfs.Op) bool {
	return op == vfs.OpRead || op == vfs.OpOpen || op == vfs.OpStat || op == vfs.OpReadDir
}

// MarshalYAML puts a fault on one line.
func (f Fault) MarshalYAML() (any, error) {
	type fields Fault
	var node yaml.Node
	err := node.Encode(fields(f))
	node.Style = yaml.FlowStyle
	return &node, err
}

func (f Fault) String() string { return string(bytes.TrimSpace(marshal(f))) }

// Marshal returns the plan as YAML.
func (p Plan) Marshal() []byte { return marshal(p) }

func marshal[T Plan | Fault](value T) []byte {
	text, _ := yaml.Marshal(value) // every field has a type that it can encode
	return text
}

// ParsePlan reads what Marshal wrote, which somebody may have edited since.
func ParsePlan(text []byte) (Plan, error) {
	var p Plan
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&p); err != nil {
		return Plan{}, err
	}
	return p, p.validate()
}

// Bounds on a plan.
const (
	maxNodes      = 9
	maxPartitions = 50 // of an internal topic
)

// validate checks a plan. It leaves the settings of nodes and topics to the broker, which refuses wrong
// ones.
func (p Plan) validate() error {
	inOrder := func(numbers ...int32) bool { return slices.IsSorted(numbers) }
	switch {
	case !inOrder(1, p.Brokers, maxNodes), !inOrder(1, p.FirstBroker, p.Controllers+1),
		!inOrder(1, p.Voters, p.Controllers, p.nodes(), maxNodes):
		return fmt.Errorf("the cluster needs a voter, a broker, a role for each node, and at most %d nodes", maxNodes)
	case p.Racks < 1, len(p.LogDirs) == 0, len(p.GroupProtocols) == 0, p.SyncTime < 0:
		return errors.New("the cluster needs racks, log_dirs, group_protocols and a sync_time")
	case p.lagTime() <= 0:
		return fmt.Errorf("the settings need %s", lagTimeSetting)
	case !inOrder(1, p.number(offsetsPartitionsSetting), maxPartitions),
		!inOrder(1, p.number(transactionPartitionsSetting), maxPartitions):
		return fmt.Errorf("%s and %s must be from 1 to %d",
			offsetsPartitionsSetting, transactionPartitionsSetting, maxPartitions)
	case !slices.IsSortedFunc(p.Faults, compareTimes):
		return errors.New("the faults must be in the order of their times")
	case p.Alone != nil && (p.Alone.Dir == "" || p.Alone.Kind != hungDisk && p.Alone.Kind != failingDisk):
		return fmt.Errorf("only a %s or a %s with a dir can strike alone", hungDisk, failingDisk)
	}
	faults := p.Faults
	if p.Alone != nil {
		faults = append([]Fault{*p.Alone}, faults...)
	}
	for _, f := range faults {
		if err := p.validateFault(f); err != nil {
			return fmt.Errorf("%v: %w", f, err)
		}
	}
	return nil
}

func (p Plan) validateFault(f Fault) error {
	exists := func(t target) bool {
		return t == activeController || t.needsPartition() || 1 <= t.id() && t.id() <= p.nodes()
	}
	action, known := actions()[f.Kind]
	needsPartition := action.needsPartition || f.Node.needsPartition() || f.Peer.needsPartition() ||
		f.AfterFound > 0 || f.OnceSetAside
	switch {
	case !known:
		return errors.New("there is no such kind")
	case action.needsNode && !exists(f.Node):
		return errors.New("there is no such node")
	case (f.Kind == block || f.Kind == delay) && f.Peer != clients && !exists(f.Peer):
		return errors.New("there is no such peer")
	case needsPartition && !slices.Contains(p.allPartitions(), f.Partition):
		return errors.New("there is no such partition")
	case f.Dir != "" && !slices.Contains(p.dirs(), f.Dir):
		return errors.New("there is no such dir")
	case !slices.Contains([]operations{"", reads, dataReads, writes, syncs, changes, names}, f.Operations):
		return errors.New("there are no such operations")
	case !slices.Contains([]string{"", "in", "out", "both"}, f.Direction):
		return errors.New("there is no such direction")
	case f.Kind == failingDisk && f.Restart != kill && f.Restart != sigterm:
		return fmt.Errorf("restart must be %s or %s", kill, sigterm)
	case min(f.At, f.For, f.By) < 0, f.Byte < 0, f.Leave < 0, !(0 <= f.Batch && f.Batch < 1):
		return errors.New("a number is out of range")
	}
	return nil
}

func (p Plan) count(k kind) (n int32) {
	for _, f := range p.Faults {
		if f.Kind == k {
			n++
		}
	}
	return n
}
