package state

import (
	"iter"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// A policy holds the two topic settings that elections depend on.
type policy struct {
	minISR  int  // min.insync.replicas, or 0 if nobody set it
	unclean bool // unclean.leader.election.enable
}

const (
	minISRSetting  = "min.insync.replicas"
	uncleanSetting = "unclean.leader.election.enable"
)

// policy returns the policy of a topic with these overrides. It caches the result, because a failover
// asks about every topic.
func (d *draft) policy(overrides map[string]string) policy {
	key := [2]string{overrides[minISRSetting], overrides[uncleanSetting]}
	p, ok := d.policies[key]
	if !ok {
		settings := d.settings().Topic(overrides)
		p = policy{minISR: settings.MinISR, unclean: settings.UncleanLeaderElection}
		d.policies[key] = p
	}
	return p
}

// minISRFor returns the effective min ISR at a replication factor. A configured value is capped at the
// factor. The default is 2 from three replicas up, and otherwise 1, so that a replicated partition
// accepts writes with one broker down.
func (p policy) minISRFor(factor int) int {
	switch {
	case p.minISR > 0:
		return min(p.minISR, factor)
	case factor >= 3:
		return 2
	}
	return 1
}

// A revision builds the next state of one partition, like Kafka's PartitionChangeBuilder. It is used in
// three steps:
//
//  1. [draft.revise] copies the partition's current state.
//  2. The operation makes only its own change, such as taking a replica out of the ISR.
//  3. [draft.appendRevision] calls restoreInvariants, which works out the consequences, such as an
//     election. It then raises the epochs and produces the record.
//
// The slices are shared with the image. Replace them, and never modify them.
type revision struct {
	metadata.Partition
	before *metadata.Partition
	topic  *metadata.Topic
	index  int32
	image  *metadata.Image
	policy policy

	notes              string  // is appended to the operation's reason in the log
	candidates         []int32 // the replicas to which the leader is asked to hand over
	unclean            bool    // the election may have lost acknowledged records
	isrSynced          bool    // the leader has answered SyncRequested
	bumpPartitionEpoch bool    // raise the partition epoch even if nothing changed
	bumpLeaderEpoch    bool    // raise the leader epoch even if the leader stays
}

// revise starts a revision of a partition that exists.
func (d *draft) revise(t *metadata.Topic, index int32) *revision {
	return new(d.revision(t, index, d.policy(t.Settings)))
}

func (d *draft) revision(t *metadata.Topic, index int32, p policy) revision {
	before := t.Partition(index)
	return revision{
		Partition: *before, before: before, topic: t, index: index, image: d.Image, policy: p,
	}
}

// addRevision finishes a revision and adds its record to the decision, if anything changed.
func (d *draft) addRevision(r *revision, reason string) {
	d.add(d.appendRevision(nil, r, reason)...)
}

// reviseAllPartitions revises every partition, including those of deleted topics. It calls change, unless
// that is nil, and then restores the invariants. With a nil change, it brings the partitions in line with
// the draft's earlier records, such as the fencing of a broker.
func (d *draft) reviseAllPartitions(reason string, change func(*revision)) {
	d.reviseTopics(d.Image.StoredTopics(), reason, change)
}

// reviseTopics is reviseAllPartitions for some topics only.
func (d *draft) reviseTopics(topics iter.Seq[*metadata.Topic], reason string, change func(*revision)) {
	var records []metadata.Record
	var r revision
	for t := range topics {
		p := d.policy(t.Settings)
		for i := range t.PartitionCount() {
			r = d.revision(t, i, p)
			if change != nil {
				change(&r)
			}
			records = d.appendRevision(records, &r, reason)
		}
	}
	d.add(records...)
}

// appendRevision finishes r: it restores the invariants and raises the epochs. If anything changed, it
// appends the partition's record to records. The caller must then pass records to [draft.add].
func (d *draft) appendRevision(records []metadata.Record, r *revision, reason string) []metadata.Record {
	r.restoreInvariants()
	if r.bumpLeaderEpoch || r.Leader != r.before.Leader {
		r.LeaderEpoch++
	}
	if r.Leader != r.before.Leader && r.Leader != metadata.NoLeader {
		r.FinalEnd = nil
	}
	if len(r.candidates) > 0 {
		d.Handovers = append(d.Handovers, Handover{
			PartitionID: PartitionID{r.topic.ID, r.index},
			Leader:      r.Leader, LeaderEpoch: r.LeaderEpoch, Candidates: r.candidates,
		})
	}
	if !r.bumpPartitionEpoch && r.Equal(r.before) {
		return records
	}
	r.Epoch++
	record := &metadata.PutPartition{TopicID: r.topic.ID, Index: r.index, Partition: r.Partition}
	d.Changes = append(d.Changes, Change{
		Topic: r.topic.Name, Partition: r.index, Before: r.before, After: &record.Partition,
		Reason: reason + r.notes, Unclean: r.unclean,
	})
	return append(records, record)
}

func (r *revision) note(what string) { r.notes += "; " + what }

// restoreInvariants makes the partition satisfy the invariants in the package comment, given the brokers'
// states, the topic's settings and the operation's own change. Calling it again changes nothing more.
//
// This is where a failover happens: a fenced leader leaves the ISR in the first loop, and elect then
// chooses the next one.
func (r *revision) restoreInvariants() {
	r.SyncRequested = false // set again below if a lowering still has to wait
	for _, id := range r.ISR {
		if b := r.image.Broker(id); b == nil || b.Fenced || b.ShuttingDown && id != r.Leader {
			r.leaveISR(id)
		}
	}
	if r.Leader == metadata.NoLeader {
		r.elect()
	} else if r.image.Broker(r.Leader).ShuttingDown {
		if r.leaderSupportsHandover() {
			r.askForHandover(r.Replicas)
		} else {
			r.replaceLeader()
		}
	}
	if r.Reassigning() {
		r.completeReassignment()
	}
	if !r.Reassigning() {
		r.Move = 0
		if r.Factor == len(r.Replicas) {
			r.Factor = 0
		}
	}
	r.updateMinISR()
	if len(r.ISR) >= r.MinISR {
		// The high watermark can now advance, so replicas outside the ISR no longer have every committed
		// record.
		r.ELR, r.LastKnownELR = nil, nil
	}
	backOnline := func(h metadata.LogHome) bool { return !slices.Contains(r.Offline, h.Broker) }
	if slices.ContainsFunc(r.Awaited, backOnline) {
		r.Awaited = slices.DeleteFunc(slices.Clone(r.Awaited), backOnline)
	}
}

// updateMinISR sets the effective min ISR. It does not count replicas that are still being added, because
// otherwise starting a move could make the partition refuse writes. A lower value waits until the whole
// ISR has synced.
func (r *revision) updateMinISR() {
	wanted := r.policy.minISRFor(len(r.Replicas) - len(r.Adding))
	if wanted < r.MinISR && r.isrMayLackSync() {
		r.SyncRequested = true
		return
	}
	r.MinISR = wanted
}

// isrMayLackSync reports whether some member of the ISR may not have synced every committed record.
//
// From format level 2 on, a leader commits a record once enough members have synced it. How many are
// enough depends on min ISR and the replication factor, so neither may be lowered until the leader
// confirms that all have synced. With only two replicas, both always sync before a commit.
func (r *revision) isrMayLackSync() bool {
	return !r.isrSynced && len(r.before.Replicas) > 2 && r.image.Level() >= format.Level2
}

// leaveISR moves a member of the ISR to the ELR. restoreInvariants empties the ELR again if the ISR still
// has min ISR members.
func (r *revision) leaveISR(id int32) {
	if !slices.Contains(r.ISR, id) {
		return
	}
	r.ISR, r.ELR = without(r.ISR, id), with(r.ELR, id)
	if r.Leader == id {
		r.Leader = metadata.NoLeader
	}
}

func (r *revision) joinISR(id int32) {
	r.ISR = with(r.ISR, id)
	r.ELR = without(r.ELR, id)
	r.LastKnownELR = without(r.LastKnownELR, id)
	r.Offline = without(r.Offline, id)
}

// markMayLackRecords handles a replica that may have lost committed records, through a crash, damage or a
// lost disk. If it is in the ISR or the ELR, it moves to the last known ELR.
func (r *revision) markMayLackRecords(id int32) {
	r.leaveISR(id)
	if slices.Contains(r.ELR, id) {
		r.ELR, r.LastKnownELR = without(r.ELR, id), with(r.LastKnownELR, id)
	}
}

// drop removes replicas for good. It raises the leader epoch, so that the leader forgets their fetch
// offsets. Those would be wrong if the replicas were added again with empty logs.
func (r *revision) drop(ids []int32) {
	for _, list := range []*[]int32{&r.Replicas, &r.ISR, &r.ELR, &r.LastKnownELR, &r.Offline} {
		*list = without(*list, ids...)
	}
	if slices.Contains(ids, r.Leader) {
		r.Leader = metadata.NoLeader
	}
	r.bumpLeaderEpoch = r.bumpLeaderEpoch || len(ids) > 0
}

// with returns list with id at its end, unless it is there already.
func with(list []int32, id int32) []int32 {
	if slices.Contains(list, id) {
		return list
	}
	return append(slices.Clip(list), id)
}

// without returns list with ids removed. It makes a copy only if it removes something.
func without(list []int32, ids ...int32) []int32 {
	unwanted := func(id int32) bool { return slices.Contains(ids, id) }
	if !slices.ContainsFunc(list, unwanted) {
		return list
	}
	return slices.DeleteFunc(slices.Clone(list), unwanted)
}

func containsAll(list, ids []int32) bool {
	return !slices.ContainsFunc(ids, func(id int32) bool { return !slices.Contains(list, id) })
}
