// Package quorum replicates the metadata log. It also finds the other nodes, founds a new cluster, and
// changes the set of voters. It takes the place of Kafka's KafkaRaftClient (KIP-595, KIP-853), but uses
// etcd's Raft, in which the leader pushes entries to the voters. It does not interpret the entries, and
// passes them to a [Machine].
//
// # Members and observers
//
// The roster is the committed list of voters and learners. A node is in one of two states:
//
//   - While the roster lists its Raft id, it is a member. It runs Raft and keeps the log in its store.
//   - Otherwise it is an observer. It pulls committed entries from a member, and stores nothing.
//
// A node that is only a broker is always an observer. A controller with an empty disk starts as one. Once
// the roster lists it, it stores what it has pulled and becomes a member.
//
// # Invariants
//
//   - A Raft id belongs to a disk, and not to a node id. A node that loses its disk gets a new Raft id,
//     so it can never forget a vote that it has cast under its current one.
//   - A member syncs an entry or a vote before it acknowledges it.
//   - The Machine sees only committed entries, in order, from one goroutine.
//   - Each quorum has a random id, its lineage. Nodes of different lineages never exchange entries, even
//     if they have the same cluster id.
//
// # Where to start reading
//
// Call [New], and then [Quorum.Run] on a goroutine of its own. Wait with [Quorum.Await] until
// [View].Leading is set, and only then call [Quorum.Propose].
//
// A proposal goes through raftNode.processReady in raft.go, which writes, replicates and applies it.
// Observers get it in observe.go. election.go replaces a dead leader, stall.go deals with a disk that
// hangs, discovery.go joins or founds a cluster, and membership.go changes the voters.
package quorum

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// Options describe one node.
type Options struct {
	Self    Peer        // without a Raft id, which comes from the store
	Store   store.Store // nil on a plain broker
	Dir     string      // where the store is, for messages
	Machine Machine
	Pool    *wire.Pool
	Logger  *slog.Logger
	Random  *random.Source // for the ids of this disk and of a cluster that it founds

	// Founders are the nodes that may found a cluster together, sorted by node id. They come from
	// controller.quorum.voters.
	Founders []Peer
	// Seeds are further addresses at which to look for the quorum.
	Seeds []string
	// Volunteer makes the node ask to become a voter of a quorum that is already running.
	Volunteer bool
	// ClusterID, if not empty, is the only cluster that this node may be part of.
	ClusterID string
	// FoundingLevel is the highest format level at which this node founds a cluster. A new
	// cluster gets the lowest of its founders' levels.
	FoundingLevel format.Level
	// HasData forbids founding: the node holds partitions that a new cluster would not know.
	HasData bool
	// SnapshotEvery is the number of entries between snapshots. Zero chooses the default.
	SnapshotEvery uint64
}

// A View is what a node knows of the quorum at one moment. It is a copy, and never changes.
type View struct {
	Term uint64
	// Leader has a zero Raft id while none is known.
	Leader Peer
	// Leading is set on the leader once it has applied an entry of its own term. By then it has applied
	// everything that earlier leaders committed, so it may act as the active controller.
	Leading bool
	// Local is set if Leader is this node.
	Local bool
	// Lost is the previous leader, if this node saw it die or fall silent and that caused the last
	// election.
	Lost    Peer
	Applied uint64
	Voters  []Peer
	// VoterState is for display only. A change to it alone does not close Changed.
	VoterState VoterState
	// Stalled is set while a sync of the store has been under way for more than 2 s. A change to it alone
	// does not close Changed either.
	Stalled bool
	// TermOver is done once a later term is seen.
	TermOver context.Context
	// Changed is closed when there is a newer view.
	Changed <-chan struct{}

	roster roster
	level  format.Level
	raft   *raftNode // nil on an observer

	lag lag
}

// A VoterState is a voter's own state in Raft. It is zero on a node that does not vote.
type VoterState struct {
	State     string // in the words of Kafka's raft metrics
	Vote      Peer   // in this term; zero if none was cast
	LastIndex uint64
}

// HasLeader reports whether a leader is known.
func (v View) HasLeader() bool { return v.Leader.RaftID != 0 }

// Lineage returns the quorum's random id. It is zero until the node has joined or founded a quorum.
func (v View) Lineage() uint64 { return v.roster.Lineage }

// A Quorum is one node's part in the quorum. It is safe for concurrent use.
type Quorum struct {
	opts      Options
	log       *slog.Logger
	addresses *addressBook
	ready     chan struct{} // closed once self has its Raft id
	self      Peer

	replay  replay          // belongs to the goroutine in Run
	running context.Context // ends when Run does
	// stopped ends Run, and its cause is Run's error.
	stopped context.Context
	stop    context.CancelCauseFunc

	mu      sync.Mutex // guards the fields below
	view    View
	changed chan struct{}
	endTerm context.CancelFunc
}

// New returns a node that answers its peers through mux. It does nothing until Run.
func New(opts Options, mux wire.Mux) *Quorum {
	q := &Quorum{
		opts:      opts,
		log:       opts.Logger,
		addresses: newAddressBook(opts.Founders, opts.Seeds),
		ready:     make(chan struct{}),
		self:      opts.Self,
		replay:    replay{machine: opts.Machine},
		changed:   make(chan struct{}),
	}
	if opts.Store != nil {
		q.opts.Store = watchedStore{retryingStore{opts.Store, q}, q}
	}
	q.stopped, q.stop = context.WithCancelCause(context.Background())
	q.view.Changed = q.changed
	q.view.TermOver, q.endTerm = context.WithCancel(context.Background())
	raftMethod.Handle(mux, q.serveRaft)
	fetchMethod.Handle(mux, q.serveFetch)
	return q
}

// Run takes part in the quorum, as a member or an observer, until ctx ends or the node cannot go on.
func (q *Quorum) Run(ctx context.Context) error {
	defer q.publish(func(v *View) { v.Leader, v.Leading, v.raft = Peer{}, false, nil })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(q.stopped, cancel)()
	q.running = ctx
	err := q.load()
	if err == nil && q.replay.index == 0 {
		err = q.discover(ctx)
	}
	for err == nil && ctx.Err() == nil {
		if q.replay.roster.has(q.self.RaftID) {
			err = q.runRaft(ctx)
		}
		if err == nil {
			err = q.observe(ctx)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(q.stopped)
	}
	return err
}

// load restores the stored snapshot, if there is one. It gives a new disk its Raft id.
func (q *Quorum) load() error {
	var state store.State
	if q.opts.Store != nil {
		var err error
		state, err = q.opts.Store.Load()
		if err != nil {
			return err
		}
		if state.RaftID == 0 {
			state.RaftID = randomID(q.opts.Random.Fork("raft id"))
			q.opts.Store.Write(store.Update{RaftID: state.RaftID})
			// The id must be durable before another node hears of it. A node that is configured alone
			// tells nobody until it has founded a cluster, and that sync covers the id too.
			if !q.configuredAlone() {
				if err := q.opts.Store.Sync(); err != nil {
					return err
				}
			}
		}
	}
	q.self.RaftID = state.RaftID
	if state.Snapshot != nil {
		stored, _, err := decodeRoster(state.Snapshot.GetData())
		if err != nil {
			return err
		}
		if err := q.checkCluster(stored.ClusterID, "its stored metadata"); err != nil {
			return err
		}
		if m, ok := stored.byRaftID(state.RaftID); ok && m.NodeID != q.self.NodeID {
			return fmt.Errorf("the metadata directory belongs to node %d, but node.id is %d",
				m.NodeID, q.self.NodeID)
		}
		if err := q.replay.restore(state.Snapshot); err != nil {
			return err
		}
		q.publishReplay(func(*View) {})
	}
	close(q.ready)
	return nil
}

// configuredAlone reports whether the settings name no other node.
func (q *Quorum) configuredAlone() bool {
	return len(q.opts.Seeds) == 0 && slices.Equal(NodeIDs(q.opts.Founders), []int32{q.self.NodeID})
}

func (q *Quorum) checkCluster(clusterID, source string) error {
	if q.opts.ClusterID == "" || q.opts.ClusterID == clusterID {
		return nil
	}
	return refusal.New(kerr.InconsistentClusterID,
		"this node belongs to cluster %q, but %s belongs to cluster %q; check the cluster id, "+
			"the quorum's addresses and the data directory", q.opts.ClusterID, source, clusterID)
}

// randomID is never zero, nor one of the highest values, which Raft reserves.
func randomID(source *random.Source) uint64 { return source.Uint64()>>1 | 1 }

// View returns the newest view.
func (q *Quorum) View() View {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.view
}

// Await returns the first view that satisfies want, or the newest one with ctx's error.
func (q *Quorum) Await(ctx context.Context, want func(View) bool) (View, error) {
	for {
		v := q.View()
		if want(v) {
			return v, nil
		}
		select {
		case <-v.Changed:
		case <-ctx.Done():
			return v, ctx.Err()
		}
	}
}

// awaitFor is Await with a limit, after which it returns the newest view.
func (q *Quorum) awaitFor(ctx context.Context, limit time.Duration, want func(View) bool) View {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	v, _ := q.Await(ctx, want)
	return v
}

// publish changes the current view, and wakes those who wait on it if the change concerns them.
func (q *Quorum) publish(edit func(*View)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	old := q.view
	v := &q.view
	edit(v)
	v.Local = v.HasLeader() && v.Leader.RaftID == q.self.RaftID
	v.lag.update(*v, time.Now())
	if v.Term == old.Term && v.Leader == old.Leader && v.Leading == old.Leading &&
		v.Applied == old.Applied && v.raft == old.raft {
		return
	}
	if v.Term != old.Term {
		q.endTerm()
		v.TermOver, q.endTerm = context.WithCancel(context.Background())
	}
	close(q.changed)
	q.changed = make(chan struct{})
	v.Changed = q.changed
}

// publishReplay is like publish, but also copies the replay's state into the view. Only the goroutine
// that owns the replay may call it.
func (q *Quorum) publishReplay(edit func(*View)) {
	level := q.replay.machine.Level()
	q.opts.Pool.RaiseLevel(level)
	q.publish(func(v *View) {
		v.level = level
		if v.Applied != q.replay.index {
			v.Applied = q.replay.index
			v.roster = q.replay.roster
			v.Voters = q.replay.roster.voters()
		}
		edit(v)
	})
}

// Address returns where to call p now.
func (q *Quorum) Address(p Peer) string { return q.addresses.address(p) }

// MajorityUnreachable calls the voters, and reports whether too few of them answer to elect a leader.
func (q *Quorum) MajorityUnreachable(ctx context.Context) bool {
	v := q.View()
	if v.Lineage() == 0 {
		return true
	}
	results := q.queryAll(ctx)
	missing := slices.DeleteFunc(slices.Clone(v.Voters), func(p Peer) bool {
		return p.RaftID == q.self.RaftID || slices.ContainsFunc(results,
			func(a queryResult) bool { return a.err == nil && a.From.RaftID == p.RaftID })
	})
	return 2*len(missing) >= len(v.Voters)
}
