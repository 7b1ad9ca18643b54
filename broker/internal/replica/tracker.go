package replica

import (
	"math"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// unknown is the position of a follower that has not fetched in this tenure.
const unknown = -1

// A tracker is what a leader knows about its followers during one tenure. It decides the high
// watermark and which ISR to ask for. It is pure: time is an argument.
type tracker struct {
	state      *metadata.Partition // as the controller committed it
	epochStart int64               // the log end when the tenure began
	end        int64               // the log end as of the last call of appended; the log itself may be ahead of that
	maxLag     time.Duration
	followers  []follower

	// A proposal may take effect at the controller before we hear of it, so its additions count
	// at once and its removals only once confirmed (KIP-497). It is never withdrawn, since an
	// attempt that timed out may still arrive: only a newer partition epoch settles it.
	proposal []controller.Member
	joining  []int32
	// successor is the follower to which the proposal hands the partition, or NoLeader.
	successor    int32
	confirmsSync bool      // the proposal answers the controller's request for a sync
	nextPause    time.Time // no handover begins before it

	// ackedAlone is the end of the last append of this tenure that did not wait for the followers.
	ackedAlone int64
	refused    time.Time // when an acks=all write was last refused for want of followers
}

type follower struct {
	id          int32
	brokerEpoch int64
	start, end  int64
	synced      int64 // how far its log is on disk
	cleaned     int64 // how far it has compacted
	served      bool  // it was sent records from end
	backlog     backlog

	caughtUp     time.Time // when it last held all that the leader did
	lastFetch    time.Time
	endAtFetched int64 // the leader's log end at lastFetch

	awaitedSync  int64 // its end when it had last synced all that was awaited before
	awaitedSince time.Time

	awaited awaited
}

// An eligibility reports whether a broker, in the given broker epoch, may join an ISR.
type eligibility func(id int32, brokerEpoch int64) bool

func newTracker(state *metadata.Partition, end int64, maxLag time.Duration, now time.Time) *tracker {
	t := &tracker{state: &metadata.Partition{Epoch: -1}, epochStart: end, end: end, maxLag: maxLag}
	t.update(state, now)
	return t
}

// update takes a newer state of the same tenure.
func (t *tracker) update(state *metadata.Partition, now time.Time) {
	if state.Epoch <= t.state.Epoch {
		return
	}
	followers := make([]follower, 0, len(state.Replicas)-1)
	for _, id := range state.Replicas {
		if id == state.Leader {
			continue
		}
		inSync := slices.Contains(state.ISR, id)
		f := follower{id: id, start: unknown, end: unknown, synced: unknown, awaitedSync: unknown, endAtFetched: math.MaxInt64}
		// Whoever leaves the ISR may have lost its log, and must show its position again.
		if old := t.find(id); old != nil && (inSync || !slices.Contains(t.state.ISR, id)) {
			f = *old
		}
		if inSync && !slices.Contains(t.state.ISR, id) {
			f.caughtUp = now
		}
		followers = append(followers, f)
	}
	t.state, t.followers = state, followers
	t.proposal, t.joining, t.successor, t.confirmsSync = nil, nil, metadata.NoLeader, false
}

func (t *tracker) find(id int32) *follower {
	for i := range t.followers {
		if t.followers[i].id == id {
			return &t.followers[i]
		}
	}
	return nil
}

func (t *tracker) inSync(id int32) bool { return slices.Contains(t.state.ISR, id) }

func (t *tracker) underMinISR() bool { return len(t.state.ISR) < t.state.MinISR }

// appended notes that the log grew to end. A follower that stood at the previous end was caught up
// until now, however long ago it last asked about this partition.
func (t *tracker) appended(previousEnd, end int64, now time.Time) {
	t.end = end
	for i := range t.followers {
		if f := &t.followers[i]; f.end >= previousEnd && t.inSync(f.id) {
			f.caughtUp = now
		}
	}
}

// fetched notes that f holds everything below offset.
func (f *follower) fetched(offset, leaderEnd int64, now time.Time) {
	switch {
	case offset >= leaderEnd:
		f.caughtUp = now
	case offset >= f.endAtFetched && f.lastFetch.After(f.caughtUp):
		// Under steady load nobody is ever at the end, but it had all there was last time.
		f.caughtUp = f.lastFetch
	}
	f.end, f.lastFetch, f.endAtFetched = offset, now, leaderEnd
}

// noteSynced follows fetched.
func (f *follower) noteSynced(synced int64, now time.Time) {
	if max(synced, f.synced) >= f.awaitedSync { // its word may fall when the topic begins to ask for syncs
		f.awaitedSync, f.awaitedSince = f.end, now
	}
	f.synced = synced
}

// syncLags reports that f has had records for too long without syncing them.
func (t *tracker) syncLags(f *follower, now time.Time) bool {
	return f.synced < f.awaitedSync && now.Sub(f.awaitedSince) > t.maxLag
}

func (t *tracker) recentlyCaughtUp(f *follower, now time.Time) bool {
	return now.Sub(f.caughtUp) <= t.maxLag && !t.syncLags(f, now)
}

// highWatermark is the offset below which everything is committed, or unknown. own is the end of
// what the leader itself may acknowledge.
func (t *tracker) highWatermark(own int64, eligible eligibility, now time.Time) int64 {
	if t.underMinISR() {
		return unknown // or a lone leader could expose records and then lose its disk
	}
	for i := range t.followers {
		f := &t.followers[i]
		counts := t.inSync(f.id) || slices.Contains(t.joining, f.id) ||
			// Without this the high watermark could outrun a returning follower for ever.
			t.recentlyCaughtUp(f, now) && eligible(f.id, f.brokerEpoch)
		if counts {
			own = min(own, f.end)
		}
	}
	return own
}

// syncedByEnough is the offset below which every record is on enough disks, given how far the leader has
// synced. The ISR must not be under its minimum.
//
// Not every member has to have synced a record, so that one slow disk does not hold up the rest. But:
//   - Min ISR members must have, and two if there are two, so that a disk may be lost with the power.
//   - Fewer than min ISR may have not. An election after a power cut compares the logs of at least min
//     ISR former members, and so always finds one that has it.
//
// A follower joins only once it has synced all that is committed, which keeps the second rule true.
// Both rules count on the replicas and the min ISR of today. So while either is about to change, every
// member has to sync.
func (t *tracker) syncedByEnough(own int64, eligible eligibility, now time.Time) int64 {
	ends, limit := append(make([]int64, 0, 8), own), int64(math.MaxInt64)
	for i := range t.followers {
		if f := &t.followers[i]; t.inSync(f.id) || slices.Contains(t.joining, f.id) {
			ends = append(ends, f.synced)
		} else if t.recentlyCaughtUp(f, now) && eligible(f.id, f.brokerEpoch) {
			limit = min(limit, f.synced) // or it might never reach the high watermark
		}
	}
	members, minISR := len(ends), max(1, t.state.MinISR)
	mayLack := max(0, min(members-minISR, members-2, minISR-1))
	if t.state.Reassigning() || t.state.SyncRequested {
		mayLack = 0
	}
	slices.Sort(ends)
	return min(limit, ends[mayLack])
}

// proposeJoin asks for f to enter the ISR if it has earned that, and reports whether it did.
func (t *tracker) proposeJoin(f *follower, logStart, highWatermark int64, eligible eligibility, now time.Time) bool {
	switch {
	case t.proposal != nil, t.inSync(f.id), !eligible(f.id, f.brokerEpoch):
		return false
	case f.synced < highWatermark, f.synced < t.epochStart: // a new leader's high watermark may be stale
		return false
	case f.start < logStart: // elected, it would bring deleted records back
		return false
	case t.underMinISR() && !t.recentlyCaughtUp(f, now): // a frozen one is too easy to reach
		return false
	}
	t.proposeSame()
	t.proposal = append(t.proposal, controller.Member{ID: f.id, BrokerEpoch: f.brokerEpoch})
	t.joining = append(t.joining, f.id)
	return true
}

// proposeSynced answers the controller's request for a sync, once the leader and all in-sync followers
// have synced every record that may be committed. It reports whether it did.
func (t *tracker) proposeSynced(ownSynced, highWatermark int64) bool {
	committed := max(highWatermark, t.epochStart) // a new leader's high watermark may be stale
	lacks := func(f follower) bool { return t.inSync(f.id) && f.synced < committed }
	if !t.state.SyncRequested || t.proposal != nil || ownSynced < committed || slices.ContainsFunc(t.followers, lacks) {
		return false
	}
	t.proposeSame()
	t.confirmsSync = true
	return true
}

// proposeShrink asks for the lagging followers to leave the ISR, and returns them. A follower is
// excused while its lag is the leader's own doing.
func (t *tracker) proposeShrink(excused func(id int32) bool, now time.Time) []int32 {
	if t.proposal != nil {
		return nil
	}
	var lagging []int32
	for i := range t.followers {
		f := &t.followers[i]
		behind := f.end < t.end || t.syncLags(f, now)
		if t.inSync(f.id) && behind && !t.recentlyCaughtUp(f, now) && !excused(f.id) {
			lagging = append(lagging, f.id)
		}
	}
	if lagging != nil {
		t.proposeSame()
		t.proposal = slices.DeleteFunc(t.proposal, func(m controller.Member) bool {
			return slices.Contains(lagging, m.ID)
		})
	}
	return lagging
}

// proposeSame asks for the ISR as it is. That raises the partition epoch, and so shuts out any
// earlier proposal that is still under way.
func (t *tracker) proposeSame() {
	t.proposal = make([]controller.Member, 0, len(t.state.ISR)+1)
	for _, id := range t.state.ISR {
		t.proposal = append(t.proposal, controller.Member{ID: id, BrokerEpoch: -1})
	}
}

// inSyncHave reports whether every follower in the ISR has all records below end.
func (t *tracker) inSyncHave(end int64) bool {
	return !slices.ContainsFunc(t.followers, func(f follower) bool { return t.inSync(f.id) && f.end < end })
}

// proposeSuccessor asks for the election of the first candidate that is in sync and has the whole log,
// and reports whether it did.
func (t *tracker) proposeSuccessor(candidates []int32, leaderEnd int64) bool {
	i := slices.IndexFunc(candidates, func(id int32) bool {
		f := t.find(id)
		return f != nil && t.inSync(id) && f.end >= leaderEnd
	})
	if t.proposal != nil || i < 0 {
		return false
	}
	t.proposeSame()
	t.successor = candidates[i]
	return true
}

func (t *tracker) proposesSuccessor() bool { return t.successor != metadata.NoLeader }

// successorHas reports whether the records below end would survive the handover that is proposed.
func (t *tracker) successorHas(end int64) bool {
	return !t.proposesSuccessor() || t.find(t.successor).end >= end
}

// lacking lists the followers that may lack a record which was acknowledged with acks=1. Earlier
// leaders may have acknowledged all that this one began with, which only its predecessor surely has.
func (t *tracker) lacking(highWatermark int64, predecessor int32) (ids []int32) {
	for _, f := range t.followers {
		acked := t.ackedAlone
		if f.id != predecessor {
			acked = max(acked, t.epochStart)
		}
		if max(f.end, highWatermark) < acked {
			ids = append(ids, f.id)
		}
	}
	return ids
}

// cleaned is the offset that every replica has compacted past.
func (t *tracker) cleaned(own int64) int64 {
	if len(t.followers) == 0 {
		return math.MaxInt64
	}
	for i := range t.followers {
		own = min(own, t.followers[i].cleaned)
	}
	return own
}

// lowWatermark is the lowest log start among the replicas that live or could be elected.
func (t *tracker) lowWatermark(own int64, alive func(id int32) bool) int64 {
	electable := slices.Concat(t.state.ELR, t.state.LastKnownELR, t.joining)
	for i := range t.followers {
		if f := &t.followers[i]; alive(f.id) || slices.Contains(electable, f.id) {
			own = min(own, f.start)
		}
	}
	return own
}
