package quorum

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/internal/refusal"
)

const (
	tickInterval = 100 * time.Millisecond
	// Raft's own timeout is long, so that a leader whose disk is slow for a moment keeps its
	// place. Dead and silent leaders are found sooner: see election.go.
	electionTicks = 20

	defaultSnapshotEvery = 4096
	snapshotEveryBytes   = 16 << 20
	// maxEntryBytes keeps an entry within what one call can carry.
	maxEntryBytes = 48 << 20
)

// errNotLeader also ends a proposal whose leader lost its place. That one may still commit.
func errNotLeader() error {
	return refusal.New(kerr.NotController, "this node is not the active controller")
}

// A raftNode is one spell as a member. The goroutine in run owns its fields; others hand it
// functions through do.
type raftNode struct {
	*Quorum
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	events  chan func()
	memory  *raft.MemoryStorage // safe for any goroutine
	node    *raft.RawNode

	links    map[uint64]*link
	callers  map[int32]contact // the last word from each node
	election election

	term, leader uint64
	leading      bool
	proposals    []*proposal
	reads        uint64 // numbers the confirmations of leadership
	changing     bool   // a change of membership is proposed but not applied

	snapshotIndex uint64
	logBytes      int // applied since the snapshot
}

// A proposal waits for its entry to be applied or, if it has none, for a majority to confirm
// that this node still leads.
type proposal struct {
	read  uint64 // zero for an entry
	index uint64 // zero until Raft has placed the entry
	done  chan error
}

// runRaft returns without an error when the node is no longer a member.
func (q *Quorum) runRaft(ctx context.Context) (err error) {
	r := &raftNode{
		Quorum: q, events: make(chan func(), 256), memory: raft.NewMemoryStorage(),
		links: map[uint64]*link{}, callers: map[int32]contact{}, snapshotIndex: q.replay.index,
	}
	r.ctx, r.stop = context.WithCancel(ctx)
	defer func() {
		// Raft panics when the log contradicts what this node has acknowledged.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the metadata log is inconsistent (%v); if this disk was restored from a "+
				"copy, remove its quorum directory and the node will rejoin", cause)
		}
		r.stop()
		r.workers.Wait()
		q.publish(func(v *View) { v.Leader, v.Leading, v.Ballot, v.raft = Peer{}, false, Ballot{}, nil })
	}()
	if err := r.start(); err != nil {
		return err
	}
	r.workers.Go(r.watchLeader)
	if err := r.run(); err != nil || ctx.Err() != nil {
		return err
	}
	q.log.Info("this node is no longer a member of the metadata quorum, and follows it as an observer")
	return q.opts.Store.Sync()
}

func (r *raftNode) start() error {
	stored, err := r.opts.Store.Load()
	if err != nil {
		return err
	}
	err = errors.Join(r.memory.ApplySnapshot(stored.Snapshot), r.memory.SetHardState(stored.Hard),
		r.memory.Append(stored.Entries))
	if err != nil {
		return err
	}
	r.node, err = raft.NewRawNode(&raft.Config{
		ID:                        r.self.RaftID,
		ElectionTick:              electionTicks,
		HeartbeatTick:             1,
		Storage:                   r.memory,
		Applied:                   r.replay.index,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  math.MaxUint64, // so that drain sees all that its messages call committed
		MaxInflightMsgs:           32,
		CheckQuorum:               true,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: true,
		Logger:                    raftLogger{r.log},
	})
	r.term = stored.Hard.GetTerm()
	return err
}

func (r *raftNode) run() error {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	r.election.timer = time.NewTimer(time.Hour)
	defer r.election.timer.Stop()
	if err := r.drain(); err != nil {
		return err
	}
	r.warnIfSettingsAreAlone()
	r.hurry("the node has started")
	for r.replay.roster.has(r.self.RaftID) {
		ticks := ticker.C
		if r.leading && len(r.replay.roster.Members) == 1 {
			ticks = nil // with nobody to hear from, an idle node never wakes
		}
		select {
		case <-r.ctx.Done():
			return nil
		case <-ticks:
			r.node.Tick()
		case <-r.election.timer.C:
			r.campaign()
		case event := <-r.events:
			event()
			for range len(r.events) { // what has queued up shares one sync
				(<-r.events)()
			}
		}
		if err := r.drain(); err != nil {
			return err
		}
	}
	return nil
}

// do runs f on the goroutine that owns r, unless ctx or the membership ends first.
func (r *raftNode) do(ctx context.Context, f func()) error {
	select {
	case r.events <- f:
		return nil
	case <-r.ctx.Done():
		return errNotLeader()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ask runs f on the leader's goroutine, and returns what f sends or arranges to be sent.
func (q *Quorum) ask(ctx context.Context, f func(r *raftNode, done chan error)) error {
	r := q.View().raft
	if r == nil {
		return errNotLeader()
	}
	done := make(chan error, 1)
	err := r.do(ctx, func() {
		if r.leading && r.node.BasicStatus().GetTerm() == r.term {
			f(r, done)
		} else {
			done <- errNotLeader()
		}
	})
	if err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-r.ctx.Done():
		return errNotLeader()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Propose appends data if this node leads in term, and returns its index once it is applied here.
// Without data it only confirms that no other leader has taken over, and returns zero. After an
// error other than POLICY_VIOLATION the entry may or may not commit.
func (q *Quorum) Propose(ctx context.Context, term uint64, data []byte) (uint64, error) {
	if len(data) > maxEntryBytes {
		return 0, refusal.New(kerr.PolicyViolation, "the change takes %d bytes of metadata, and "+
			"the limit is %d; split the request", len(data), maxEntryBytes)
	}
	p := &proposal{}
	err := q.ask(ctx, func(r *raftNode, done chan error) {
		p.done = done
		switch {
		case r.term != term, len(data) > 0 && r.node.Propose(data) != nil:
			done <- errNotLeader()
			return
		case len(data) == 0:
			r.reads++
			p.read = r.reads
			r.node.ReadIndex(binary.BigEndian.AppendUint64(nil, p.read))
		}
		r.proposals = append(r.proposals, p)
	})
	if err != nil {
		return 0, err
	}
	return p.index, nil
}

// drain does all the work that Raft has ready.
func (r *raftNode) drain() error {
	for {
		if !r.node.HasReady() {
			r.reconcile()
		}
		if !r.node.HasReady() {
			r.publishState()
			return nil
		}
		ready := r.node.Ready()
		r.noteLeadership()
		r.placeProposals(ready.Entries)
		// A leader may replicate while it writes. Everything else promises something about this
		// node's disk, and has to wait for the sync. So does the news that a change of voters has
		// committed: a removed voter leaves on it, and a leader that forgot it would wait for that vote.
		overlap := !commitsChangeOfVoters(ready)
		if overlap {
			r.send(ready.Messages, true)
		}
		if err := r.persist(ready); err != nil {
			return err
		}
		if !overlap {
			r.send(ready.Messages, true)
		}
		r.send(ready.Messages, false)
		if err := r.applyCommitted(ready); err != nil {
			return err
		}
		r.node.Advance(ready)
		r.publishState()
		r.finishProposals(ready.ReadStates)
		if err := r.trim(); err != nil {
			return err
		}
	}
}

func commitsChangeOfVoters(ready raft.Ready) bool {
	return slices.ContainsFunc(ready.CommittedEntries, func(e *pb.Entry) bool { return e.GetType() != pb.EntryNormal })
}

func (r *raftNode) persist(ready raft.Ready) error {
	update := store.Update{Entries: ready.Entries}
	if !raft.IsEmptyHardState(ready.HardState) {
		update.Hard = ready.HardState
	}
	if !raft.IsEmptySnap(ready.Snapshot) {
		update.Snapshot, update.DiscardLog = ready.Snapshot, true
		if err := r.memory.ApplySnapshot(ready.Snapshot); err != nil {
			return err
		}
	}
	if update.Hard == nil && update.Snapshot == nil && len(update.Entries) == 0 {
		return nil
	}
	r.opts.Store.Write(update)
	// The commit index alone can be learned again, unless it decides who votes.
	if ready.MustSync || update.Snapshot != nil || commitsChangeOfVoters(ready) {
		if err := r.opts.Store.Sync(); err != nil {
			return err
		}
		r.election.synced()
	}
	return r.memory.Append(ready.Entries)
}

func (r *raftNode) applyCommitted(ready raft.Ready) error {
	if !raft.IsEmptySnap(ready.Snapshot) {
		if err := r.replay.restore(ready.Snapshot); err != nil {
			return err
		}
		r.snapshotIndex, r.logBytes = r.replay.index, 0
		r.closeStaleLinks()
	}
	for _, entry := range ready.CommittedEntries {
		change, err := r.replay.apply(entry)
		if err != nil {
			return err
		}
		r.logBytes += len(entry.GetData())
		if change != nil {
			r.node.ApplyConfChange(change)
			r.changing = false
			r.repeatConfirmations()
			r.closeStaleLinks()
			r.warnIfSettingsAreAlone()
		}
	}
	r.leading = r.leader == r.self.RaftID && r.replay.term == r.term
	return nil
}

// repeatConfirmations follows a change of voters. A confirmation of the leadership waits for answers to
// heartbeats, which never come if the leader has become the only voter. A new one ends all before it.
func (r *raftNode) repeatConfirmations() {
	if slices.ContainsFunc(r.proposals, func(p *proposal) bool { return p.read != 0 }) {
		r.reads++
		r.node.ReadIndex(binary.BigEndian.AppendUint64(nil, r.reads))
	}
}

// placeProposals learns the indexes of new proposals: the leader's log takes them in order, and
// nothing else that it appends is a normal entry with data.
func (r *raftNode) placeProposals(entries []*pb.Entry) {
	for _, e := range entries {
		i := slices.IndexFunc(r.proposals, func(p *proposal) bool { return p.read == 0 && p.index == 0 })
		if i >= 0 && e.GetType() == pb.EntryNormal && len(e.GetData()) > 0 {
			r.proposals[i].index = e.GetIndex()
		}
	}
}

func (r *raftNode) finishProposals(reads []raft.ReadState) {
	var confirmed uint64
	for _, read := range reads {
		confirmed = max(confirmed, binary.BigEndian.Uint64(read.RequestCtx))
	}
	r.proposals = slices.DeleteFunc(r.proposals, func(p *proposal) bool {
		finished := p.read != 0 && p.read <= confirmed || p.index != 0 && p.index <= r.replay.index
		if finished {
			p.done <- nil
		}
		return finished
	})
}

// noteLeadership fails the proposals of a leadership that has ended, before another leader's
// entries can be applied at their indexes.
func (r *raftNode) noteLeadership() {
	status := r.node.BasicStatus()
	if status.GetTerm() == r.term && status.Lead == r.leader {
		return
	}
	for _, p := range r.proposals {
		p.done <- errNotLeader()
	}
	oldTerm, oldLeader := r.term, r.leader
	r.term, r.leader = status.GetTerm(), status.Lead
	r.proposals, r.leading, r.changing = nil, false, false
	r.leadershipChanged(oldTerm, oldLeader)
}

func (r *raftNode) publishState() {
	leader, ballot := r.peer(r.leader), r.ballot()
	r.publishReplay(func(v *View) {
		v.Ballot, v.raft = ballot, r
		// After a stall the view may be in a later term than Raft is yet. It must not go back: a
		// controller whose term has ended may have left a proposal under way.
		if r.term >= v.Term {
			v.Term, v.Leader, v.Leading, v.Lost = r.term, leader, r.leading, r.election.lost
		}
	})
}

func (r *raftNode) ballot() Ballot {
	if self, _ := r.replay.roster.byRaftID(r.self.RaftID); !self.votes() {
		return Ballot{}
	}
	status := r.node.BasicStatus()
	b := Ballot{State: "follower", Vote: r.peer(status.GetVote())}
	b.LastIndex, _ = r.memory.LastIndex() // never fails
	switch {
	case status.RaftState == raft.StateLeader:
		b.State = "leader"
	case status.RaftState == raft.StateCandidate:
		b.State = "candidate"
	case status.RaftState == raft.StatePreCandidate:
		b.State = "prospective"
	case status.Lead == raft.None:
		b.State = "unattached"
	}
	return b
}

// peer finds a node by its Raft id. One that this node's roster does not name yet may have called.
func (r *raftNode) peer(raftID uint64) Peer {
	if m, ok := r.replay.roster.byRaftID(raftID); ok || raftID == 0 {
		return m.Peer
	}
	for _, c := range r.callers {
		if c.RaftID == raftID {
			return c.Peer
		}
	}
	return Peer{}
}

// trim replaces the stored log with a snapshot when it has grown long. Memory keeps the entries
// since the snapshot before, so that a node which is only a little behind needs no snapshot.
func (r *raftNode) trim() error {
	every := r.opts.SnapshotEvery
	if every == 0 {
		every = defaultSnapshotEvery
	}
	due := r.replay.index-r.snapshotIndex >= every || r.logBytes >= snapshotEveryBytes
	if !due || !r.replay.roster.has(r.self.RaftID) {
		return nil
	}
	snapshot := r.replay.snapshot()
	r.opts.Store.Write(store.Update{Snapshot: snapshot, Optional: true})
	if err := r.opts.Store.Sync(); err != nil {
		return err
	}
	_, err := r.memory.CreateSnapshot(r.replay.index, snapshot.Metadata.ConfState, snapshot.Data)
	if err != nil {
		return err
	}
	if err := r.memory.Compact(r.snapshotIndex); err != nil && !errors.Is(err, raft.ErrCompacted) {
		return err
	}
	r.snapshotIndex, r.logBytes = r.replay.index, 0
	return nil
}

func (r *raftNode) warnIfSettingsAreAlone() {
	if voters := r.replay.roster.voters(); r.alone() && len(voters) > 1 {
		r.log.Warn("this node's settings name no other voter, so with an empty disk it would found "+
			"a second cluster and stop; list every voter in controller.quorum.voters", "voters", NodeIDs(voters))
	}
}

// raftLogger keeps the library's commentary, which names nodes by Raft id, at debug level.
type raftLogger struct{ log *slog.Logger }

func (l raftLogger) Debug(...any)                     {}
func (l raftLogger) Debugf(string, ...any)            {}
func (l raftLogger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Errorf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (l raftLogger) Panic(v ...any)                   { panic(fmt.Sprint(v...)) }
func (l raftLogger) Panicf(format string, v ...any)   { panic(fmt.Sprintf(format, v...)) }

func (l raftLogger) Infof(format string, v ...any) {
	if l.log.Enabled(context.Background(), slog.LevelDebug) {
		l.log.Debug("raft", "detail", fmt.Sprintf(format, v...))
	}
}

func (l raftLogger) Errorf(format string, v ...any) {
	l.log.Error("raft", "detail", fmt.Sprintf(format, v...))
}
