package replica

import (
	"math"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// unknownOffset stands for the offsets of a follower that has not fetched in this leader epoch.
const unknownOffset = -1

// A tracker is what a leader knows about its followers during one leader epoch. It decides how far the high
// watermark may advance and which ISR to propose. In Kafka, this is Partition's ISR state together with its
// remote Replica objects.
//
// It is pure: time is an argument, and it does no I/O. Partition.mu protects it.
//
// The tracker never changes the ISR. A propose method stores a proposal, the caller queues the partition in
// Manager.proposals, and the result arrives as a new state through update. These rules hold meanwhile:
//
//   - There is at most one proposal at a time.
//   - The controller may commit a proposal before the leader hears of it. So a follower that it adds holds
//     the high watermark back at once, and one that it removes does so until the new state arrives. Kafka
//     calls this the maximal ISR (KIP-497).
//   - A proposal is never cancelled, because an attempt that timed out may still reach the controller. Only
//     a state with a newer partition epoch ends it.
type tracker struct {
	state      *metadata.Partition // as the controller committed it
	epochStart int64               // the log end offset when the leader epoch began
	logEnd     int64               // the log end offset at the last call of appended; the log may be ahead
	maxLag     time.Duration       // replica.lag.time.max.ms
	followers  []follower

	proposal []controller.BrokerProcess // the ISR that was proposed, or nil
	joining  []int32                    // the followers that the proposal adds
	// successor is the follower to which the proposal hands the partition, or NoLeader.
	successor    int32
	confirmsSync bool      // the proposal answers the controller's request for a sync
	nextPause    time.Time // no handover begins before it

	// leaderAckedEnd is the end offset of the last append with AcksLeader in this leader epoch.
	leaderAckedEnd int64
	lastRefusal    time.Time // when an acks=all write was last refused with NOT_ENOUGH_REPLICAS
}

// A follower is what the leader knows about one other replica, as of that replica's last fetch.
type follower struct {
	id               int32
	brokerEpoch      int64
	logStart, logEnd int64
	synced           int64 // how far its log is on disk
	cleaned          int64 // how far it has compacted
	sentRecords      bool  // it was sent records from logEnd on, and has not fetched since
	backlog          backlog

	lastCaughtUp         time.Time // when it last had every record that the leader had
	lastFetch            time.Time
	leaderEndAtLastFetch int64 // the leader's log end offset at lastFetch

	// syncTarget is the offset that the follower must sync up to within maxLag of syncTargetSince. Each
	// time that it gets there, the target moves to its log end offset.
	syncTarget      int64
	syncTargetSince time.Time

	running runningSince
}

// An isrEligibility reports whether a broker, in the given broker epoch, may join an ISR.
type isrEligibility func(id int32, brokerEpoch int64) bool

func newTracker(state *metadata.Partition, end int64, maxLag time.Duration, now time.Time) *tracker {
	t := &tracker{state: &metadata.Partition{Epoch: -1}, epochStart: end, logEnd: end, maxLag: maxLag}
	t.update(state, now)
	return t
}

// update installs a newer state of the same leader epoch, and ends any proposal. It ignores a state whose
// partition epoch is not newer.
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
		f := follower{
			id: id, logStart: unknownOffset, logEnd: unknownOffset, synced: unknownOffset,
			syncTarget: unknownOffset, leaderEndAtLastFetch: math.MaxInt64,
		}
		// A follower that leaves the ISR may have lost its log, so its offsets are unknown until it fetches
		// again.
		if old := t.find(id); old != nil && (inSync || !slices.Contains(t.state.ISR, id)) {
			f = *old
		}
		if inSync && !slices.Contains(t.state.ISR, id) {
			f.lastCaughtUp = now
		}
		followers = append(followers, f)
	}
	t.state, t.followers = state, followers
	t.proposal, t.joining = nil, nil
	t.successor = metadata.NoLeader
	t.confirmsSync = false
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

// appended notes that the log grew from previousEnd to end. An in-sync follower that had reached
// previousEnd was caught up until now. Its last fetch may be long ago, because a fetch session leaves idle
// partitions out.
func (t *tracker) appended(previousEnd, end int64, now time.Time) {
	t.logEnd = end
	for i := range t.followers {
		if f := &t.followers[i]; f.logEnd >= previousEnd && t.inSync(f.id) {
			f.lastCaughtUp = now
		}
	}
}

// fetched notes that f has every record below offset.
func (f *follower) fetched(offset, leaderEnd int64, now time.Time) {
	switch {
	case offset >= leaderEnd:
		f.lastCaughtUp = now
	case offset >= f.leaderEndAtLastFetch && f.lastFetch.After(f.lastCaughtUp):
		// Under steady load a follower is never at the log end offset. As in Kafka, it counts as caught up
		// at its previous fetch if it now has all that the leader had then.
		f.lastCaughtUp = f.lastFetch
	}
	f.logEnd, f.lastFetch, f.leaderEndAtLastFetch = offset, now, leaderEnd
}

// noteSynced notes how far f has synced its log. Call it after fetched.
func (f *follower) noteSynced(synced int64, now time.Time) {
	// The previous value counts too. It can be the higher one when the topic has just become durable,
	// because until then every record that the follower had written counted as synced.
	if max(synced, f.synced) >= f.syncTarget {
		f.syncTarget, f.syncTargetSince = f.logEnd, now
	}
	f.synced = synced
}

// syncLags reports that f has had records for too long without syncing them.
func (t *tracker) syncLags(f *follower, now time.Time) bool {
	return f.synced < f.syncTarget && now.Sub(f.syncTargetSince) > t.maxLag
}

func (t *tracker) recentlyCaughtUp(f *follower, now time.Time) bool {
	return now.Sub(f.lastCaughtUp) <= t.maxLag && !t.syncLags(f, now)
}

// highWatermark returns the offset that the leader and all followers that count have reached. own is the
// leader's offset. Below min ISR it returns unknownOffset, so that the high watermark stands still.
func (t *tracker) highWatermark(own int64, eligible isrEligibility, now time.Time) int64 {
	if t.underMinISR() {
		// Otherwise a leader could show consumers records that only it has, and then lose its disk.
		return unknownOffset
	}
	for i := range t.followers {
		f := &t.followers[i]
		counts := t.inSync(f.id) || slices.Contains(t.joining, f.id) ||
			// A follower that is about to join the ISR counts too. It has to reach the high watermark to
			// join, and under load might never do so if the high watermark did not wait for it.
			t.recentlyCaughtUp(f, now) && eligible(f.id, f.brokerEpoch)
		if counts {
			own = min(own, f.logEnd)
		}
	}
	return own
}

// syncedByEnough returns the offset below which every record is on enough disks to be committed. own is how
// far the leader has synced. The ISR must have at least min ISR members.
//
// Not every member has to have synced a record, so that one slow disk does not hold up the rest. Two rules
// say how many must:
//
//   - At least min ISR members have synced it, and at least two if the ISR has two. Two copies
//     survive a power cut in which a disk is lost too.
//   - Fewer than min ISR members have not synced it. An election after a power cut compares the logs of at
//     least min ISR former members, so one of those has the record.
//
// A follower joins the ISR only once it has synced all committed records, which keeps the second rule true.
// Both rules depend on the current replicas and min ISR. While either is about to change, every member has
// to sync.
func (t *tracker) syncedByEnough(own int64, eligible isrEligibility, now time.Time) int64 {
	ends, limit := append(make([]int64, 0, 8), own), int64(math.MaxInt64)
	for i := range t.followers {
		if f := &t.followers[i]; t.inSync(f.id) || slices.Contains(t.joining, f.id) {
			ends = append(ends, f.synced)
		} else if t.recentlyCaughtUp(f, now) && eligible(f.id, f.brokerEpoch) {
			// As in highWatermark, wait for a follower that is about to join the ISR.
			limit = min(limit, f.synced)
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

// proposeJoin proposes to add f to the ISR if it has caught up, and reports whether it did. It corresponds
// to Kafka's maybeExpandIsr.
func (t *tracker) proposeJoin(f *follower, logStart, highWatermark int64, eligible isrEligibility, now time.Time) bool {
	switch {
	case t.proposal != nil, t.inSync(f.id), !eligible(f.id, f.brokerEpoch):
		return false
	case f.synced < highWatermark, f.synced < t.epochStart:
		// The follower must have every committed record. A new leader's high watermark may be behind the
		// last leader's, so it must also have all that this leader had when it was elected.
		return false
	case f.logStart < logStart:
		// The follower still has deleted records, and would bring them back if it were elected.
		return false
	case t.underMinISR() && !t.recentlyCaughtUp(f, now):
		// Below min ISR the high watermark stands still, so reaching it does not show that the follower
		// keeps up.
		return false
	}
	t.proposeCurrentISR()
	t.proposal = append(t.proposal, controller.BrokerProcess{ID: f.id, BrokerEpoch: f.brokerEpoch})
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
	t.proposeCurrentISR()
	t.confirmsSync = true
	return true
}

// proposeShrink proposes to remove the lagging followers from the ISR, and returns them. It leaves a
// follower in if delayedByLeader says that this broker caused its lag. It corresponds to Kafka's
// maybeShrinkIsr.
func (t *tracker) proposeShrink(delayedByLeader func(id int32) bool, now time.Time) []int32 {
	if t.proposal != nil {
		return nil
	}
	var lagging []int32
	for i := range t.followers {
		f := &t.followers[i]
		behind := f.logEnd < t.logEnd || t.syncLags(f, now)
		if t.inSync(f.id) && behind && !t.recentlyCaughtUp(f, now) && !delayedByLeader(f.id) {
			lagging = append(lagging, f.id)
		}
	}
	if lagging != nil {
		t.proposeCurrentISR()
		t.proposal = slices.DeleteFunc(t.proposal, func(m controller.BrokerProcess) bool {
			return slices.Contains(lagging, m.ID)
		})
	}
	return lagging
}

// proposeCurrentISR proposes the ISR as it is. Accepting that raises the partition epoch, so the controller
// then refuses any earlier proposal that is still on its way.
func (t *tracker) proposeCurrentISR() {
	t.proposal = make([]controller.BrokerProcess, 0, len(t.state.ISR)+1)
	for _, id := range t.state.ISR {
		t.proposal = append(t.proposal, controller.BrokerProcess{ID: id, BrokerEpoch: -1})
	}
}

// inSyncHave reports whether every follower in the ISR has all records below end.
func (t *tracker) inSyncHave(end int64) bool {
	return !slices.ContainsFunc(t.followers, func(f follower) bool { return t.inSync(f.id) && f.logEnd < end })
}

// proposeSuccessor asks for the election of the first candidate that is in sync and has the whole log,
// and reports whether it did.
func (t *tracker) proposeSuccessor(candidates []int32, leaderEnd int64) bool {
	i := slices.IndexFunc(candidates, func(id int32) bool {
		f := t.find(id)
		return f != nil && t.inSync(id) && f.logEnd >= leaderEnd
	})
	if t.proposal != nil || i < 0 {
		return false
	}
	t.proposeCurrentISR()
	t.successor = candidates[i]
	return true
}

func (t *tracker) proposesSuccessor() bool { return t.successor != metadata.NoLeader }

// successorHas reports whether the proposed successor has all records below end. It is true if none is
// proposed.
func (t *tracker) successorHas(end int64) bool {
	return !t.proposesSuccessor() || t.find(t.successor).logEnd >= end
}

// lackingAcked lists the followers that may lack a record which was acknowledged with acks=1.
//
// Earlier leaders may have acknowledged anything below epochStart, so those records count too. They do not
// count for previousLeader, which had them all.
func (t *tracker) lackingAcked(highWatermark int64, previousLeader int32) (ids []int32) {
	for _, f := range t.followers {
		acked := t.leaderAckedEnd
		if f.id != previousLeader {
			acked = max(acked, t.epochStart)
		}
		if max(f.logEnd, highWatermark) < acked {
			ids = append(ids, f.id)
		}
	}
	return ids
}

// minCleaned returns the offset that every replica has compacted past. Without followers there is no limit.
func (t *tracker) minCleaned(own int64) int64 {
	if len(t.followers) == 0 {
		return math.MaxInt64
	}
	for i := range t.followers {
		own = min(own, t.followers[i].cleaned)
	}
	return own
}

// lowWatermark returns the lowest log start offset among the replicas that are running or could be elected.
func (t *tracker) lowWatermark(own int64, alive func(id int32) bool) int64 {
	electable := slices.Concat(t.state.ELR, t.state.LastKnownELR, t.joining)
	for i := range t.followers {
		if f := &t.followers[i]; alive(f.id) || slices.Contains(electable, f.id) {
			own = min(own, f.logStart)
		}
	}
	return own
}
