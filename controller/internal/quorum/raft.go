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
	// Raft's own election timeout is long, 2 s, so that a leader whose disk is slow for a moment stays
	// the leader. Dead and silent leaders are detected sooner: see election.go.
	electionTicks = 20

	defaultSnapshotEvery = 4096
	snapshotEveryBytes   = 16 << 20
	// maxEntryBytes keeps an entry within what one call can carry.
	maxEntryBytes = 48 << 20
)

// errNotLeader is also the error of a proposal whose leader has lost the leadership. Such a proposal may
// still commit.
func errNotLeader() error {
	return refusal.New(kerr.NotController, "this node is not the active controller")
}

// A raftNode drives etcd's RawNode for as long as this node is a member. If the node is removed and added
// again, it gets a new raftNode.
//
// The goroutine in run owns the fields, and does all disk I/O. Other goroutines pass it functions through
// do.
type raftNode struct {
	*Quorum
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	events  chan func()
	memory  *raft.MemoryStorage // safe for any goroutine
	node    *raft.RawNode

	links    map[uint64]*link  // by Raft id
	contacts map[int32]contact // by node id
	election election

	term, leader uint64
	leading      bool // see [View].Leading
	proposals    []*proposal
	reads        uint64 // numbers the ReadIndex requests, which confirm the leadership
	changing     bool   // a change of membership is proposed but not applied

	snapshotIndex uint64
	logBytes      int // applied since the snapshot
}

// A proposal is a call of Propose that is waiting. It waits for its entry to be applied or, if it has no
// entry, for a majority to confirm that this node still leads.
type proposal struct {
	read  uint64 // the number of its ReadIndex request, or zero if it has an entry
	index uint64 // zero until Raft has appended the entry
	done  chan error
}

// runRaft runs the node as a member. It returns nil when the node has been removed.
func (q *Quorum) runRaft(ctx context.Context) (err error) {
	r := &raftNode{
		Quorum: q, events: make(chan func(), 256), memory: raft.NewMemoryStorage(),
		links: map[uint64]*link{}, contacts: map[int32]contact{}, snapshotIndex: q.replay.index,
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
		q.publish(func(v *View) { v.Leader, v.Leading, v.VoterState, v.raft = Peer{}, false, VoterState{}, nil })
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
	// A Ready has no limit on its committed entries, so that processReady sees every entry that the
	// Ready's messages announce as committed.
	r.node, err = raft.NewRawNode(&raft.Config{
		ID:                        r.self.RaftID,
		ElectionTick:              electionTicks,
		HeartbeatTick:             1,
		Storage:                   r.memory,
		Applied:                   r.replay.index,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  math.MaxUint64,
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
	if err := r.processReady(); err != nil {
		return err
	}
	r.warnIfSettingsAreAlone()
	r.scheduleCampaign("the node has started")
	for r.replay.roster.has(r.self.RaftID) {
		ticks := ticker.C
		if r.leading && len(r.replay.roster.Members) == 1 {
			ticks = nil // a sole member needs no heartbeats, so an idle one never wakes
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
			for range len(r.events) { // take all queued events, so that they share one sync
				(<-r.events)()
			}
		}
		if err := r.processReady(); err != nil {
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

// onLeader runs f on the Raft goroutine, if this node leads. f must send one value on done, at once or
// later, and onLeader returns that value.
func (q *Quorum) onLeader(ctx context.Context, f func(r *raftNode, done chan error)) error {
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

// Propose appends data to the log, if this node leads in term. It returns the entry's index once the
// entry is committed and this node has applied it. After an error other than POLICY_VIOLATION, the entry
// may or may not commit.
//
// With no data it appends nothing. It only has a majority confirm that this node still leads, and returns
// zero.
func (q *Quorum) Propose(ctx context.Context, term uint64, data []byte) (uint64, error) {
	if len(data) > maxEntryBytes {
		return 0, refusal.New(kerr.PolicyViolation, "the change takes %d bytes of metadata, and "+
			"the limit is %d; split the request", len(data), maxEntryBytes)
	}
	p := &proposal{}
	err := q.onLeader(ctx, func(r *raftNode, done chan error) {
		p.done = done
		if r.term != term {
			done <- errNotLeader()
			return
		}
		if len(data) == 0 {
			r.reads++
			p.read = r.reads
			r.node.ReadIndex(binary.BigEndian.AppendUint64(nil, p.read))
		} else if err := r.node.Propose(data); err != nil {
			done <- errNotLeader()
			return
		}
		r.proposals = append(r.proposals, p)
	})
	if err != nil {
		return 0, err
	}
	return p.index, nil
}

// processReady does all the work that Raft has ready. It stores new entries, sends messages, applies
// committed entries, and publishes the new view.
func (r *raftNode) processReady() error {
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
		r.assignProposalIndexes(ready.Entries)
		// A leader may send entries to its followers while it writes them itself. Every other message
		// acknowledges something on this node's disk, and has to wait for the sync.
		//
		// The news that a change of voters has committed waits too. A removed voter leaves when it hears
		// that. If the leader then crashed and forgot the commit, it would wait forever for that voter.
		overlap := !commitsChangeOfVoters(ready)
		if overlap {
			r.send(ready.Messages, replicationMessages)
		}
		if err := r.persist(ready); err != nil {
			return err
		}
		if !overlap {
			r.send(ready.Messages, replicationMessages)
		}
		r.send(ready.Messages, otherMessages)
		if err := r.applyCommitted(ready); err != nil {
			return err
		}
		r.node.Advance(ready)
		r.publishState()
		r.finishProposals(ready.ReadStates)
		if err := r.snapshotIfDue(); err != nil {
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
	// A new commit index alone needs no sync, because the node can learn it again. The exception is one
	// that commits a change of voters.
	if ready.MustSync || update.Snapshot != nil || commitsChangeOfVoters(ready) {
		if err := r.opts.Store.Sync(); err != nil {
			return err
		}
		r.election.restartVoteTimeout()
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

// repeatConfirmations sends a new ReadIndex request after a change of voters. A pending one waits for
// replies to Raft's heartbeats, and those never come if the leader has become the only voter. The new
// request also completes all earlier ones.
func (r *raftNode) repeatConfirmations() {
	if slices.ContainsFunc(r.proposals, func(p *proposal) bool { return p.read != 0 }) {
		r.reads++
		r.node.ReadIndex(binary.BigEndian.AppendUint64(nil, r.reads))
	}
}

// assignProposalIndexes matches new entries with their proposals. The leader appends proposals in order,
// and they are its only normal entries that have data.
func (r *raftNode) assignProposalIndexes(entries []*pb.Entry) {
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

// noteLeadership handles a change of term or leader. It fails all waiting proposals, and must do so
// before another leader's entries are applied at their indexes.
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
	r.proposals = nil
	r.leading, r.changing = false, false
	r.leadershipChanged(oldTerm, oldLeader)
}

func (r *raftNode) publishState() {
	leader, voterState := r.peer(r.leader), r.voterState()
	r.publishReplay(func(v *View) {
		v.VoterState = voterState
		v.raft = r
		// After a stall, the view may already be in a later term than Raft (see stall.go). It must not go
		// back to the earlier term: the controller of that term has stopped, and may have left a proposal
		// under way.
		if r.term >= v.Term {
			v.Term, v.Leader = r.term, leader
			v.Leading = r.leading
			v.Lost = r.election.lost
		}
	})
}

func (r *raftNode) voterState() VoterState {
	if self, _ := r.replay.roster.byRaftID(r.self.RaftID); !self.votes() {
		return VoterState{}
	}
	status := r.node.BasicStatus()
	b := VoterState{State: "follower", Vote: r.peer(status.GetVote())}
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

// peer finds a node by its Raft id. If the roster does not list it yet, peer looks among the nodes that
// have called.
func (r *raftNode) peer(raftID uint64) Peer {
	if m, ok := r.replay.roster.byRaftID(raftID); ok || raftID == 0 {
		return m.Peer
	}
	for _, c := range r.contacts {
		if c.RaftID == raftID {
			return c.Peer
		}
	}
	return Peer{}
}

// snapshotIfDue replaces the stored log with a snapshot once the log has grown long. The entries since
// the previous snapshot stay in memory, so that a node that is only a little behind needs no snapshot.
func (r *raftNode) snapshotIfDue() error {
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
	if voters := r.replay.roster.voters(); r.configuredAlone() && len(voters) > 1 {
		r.log.Warn("this node's settings name no other voter, so with an empty disk it would found "+
			"a second cluster and stop; list every voter in controller.quorum.voters", "voters", NodeIDs(voters))
	}
}

// raftLogger logs the Raft library's messages at debug level, except for errors. They name nodes by Raft
// id, which means nothing to an operator.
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
