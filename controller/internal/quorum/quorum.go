// Package quorum replicates the metadata log with etcd's Raft, and finds, founds and changes the
// group of nodes that vote on it.
//
// A node is in one of two states. While the committed roster names its Raft id it is a member: it
// runs Raft and keeps the log in its store. Otherwise it is an observer, which pulls committed
// entries from a member and keeps nothing. Plain brokers are always observers. A controller with
// an empty disk starts as one, and becomes a member by storing what it has pulled once that names
// it. Its Raft id is as new as its disk, so it has no earlier vote to forget.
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

	// Founders are the nodes that may found a cluster together, by node id and address.
	Founders []Peer
	// Seeds are further addresses at which to look for the quorum.
	Seeds []string
	// Volunteer asks for a vote in a quorum that is already running.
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

// A View is what a node knows of the quorum at one moment.
type View struct {
	Term uint64
	// Leader has a zero Raft id while none is known.
	Leader Peer
	// Leading is set on the leader once it has applied an entry of its own term, and with it
	// everything that earlier leaders committed.
	Leading bool
	// Local is set if Leader is this node.
	Local bool
	// Lost is the leader whose death or silence caused the last election, if this node saw that.
	Lost    Peer
	Applied uint64
	Voters  []Peer
	// Ballot is for display: a change to it alone does not close Changed.
	Ballot Ballot
	// Stalled is set while the store's disk does not answer. Like Ballot, it closes no Changed.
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

// A Ballot is a voter's own state in Raft. It is zero on a node that does not vote.
type Ballot struct {
	State     string // in the words of Kafka's raft metrics
	Vote      Peer   // in this term; zero if none was cast
	LastIndex uint64
}

// HasLeader reports whether a leader is known.
func (v View) HasLeader() bool { return v.Leader.RaftID != 0 }

// Lineage identifies the quorum. It is zero until the node has found one.
func (v View) Lineage() uint64 { return v.roster.Lineage }

// A Quorum is one node's part in the quorum.
type Quorum struct {
	opts  Options
	log   *slog.Logger
	book  *book
	ready chan struct{} // closed once self has its Raft id
	self  Peer

	replay  replay          // belongs to Run
	running context.Context // Run's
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
		opts:    opts,
		log:     opts.Logger,
		book:    newBook(opts.Founders, opts.Seeds),
		ready:   make(chan struct{}),
		self:    opts.Self,
		replay:  replay{machine: opts.Machine},
		changed: make(chan struct{}),
	}
	if opts.Store != nil {
		q.opts.Store = watchedStore{patientStore{opts.Store, q}, q}
	}
	q.stopped, q.stop = context.WithCancelCause(context.Background())
	q.view.Changed = q.changed
	q.view.TermOver, q.endTerm = context.WithCancel(context.Background())
	raftMethod.Handle(mux, q.serveRaft)
	fetchMethod.Handle(mux, q.serveFetch)
	return q
}

// Run takes part in the quorum until ctx ends or the node cannot go on.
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
			// A node that founds alone tells nobody its id before the founding record is synced.
			if !q.alone() {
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

// alone reports whether the settings name no other node.
func (q *Quorum) alone() bool {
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

// publishReplay is publish for the goroutine that owns the replay.
func (q *Quorum) publishReplay(edit func(*View)) {
	level := q.replay.machine.Level()
	q.opts.Pool.RaiseLevel(level)
	q.publish(func(v *View) {
		v.level = level
		if v.Applied != q.replay.index {
			v.Applied, v.roster, v.Voters = q.replay.index, q.replay.roster, q.replay.roster.voters()
		}
		edit(v)
	})
}

// Address returns where to call p now.
func (q *Quorum) Address(p Peer) string { return q.book.address(p) }

// Outnumbered reports whether so many voters are out of reach that no leader can be elected.
func (q *Quorum) Outnumbered(ctx context.Context) bool {
	v := q.View()
	if v.Lineage() == 0 {
		return true
	}
	answers := q.survey(ctx)
	missing := slices.DeleteFunc(slices.Clone(v.Voters), func(p Peer) bool {
		return p.RaftID == q.self.RaftID || slices.ContainsFunc(answers,
			func(a answer) bool { return a.err == nil && a.From.RaftID == p.RaftID })
	})
	return 2*len(missing) >= len(v.Voters)
}
