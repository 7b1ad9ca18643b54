package state

import (
	"iter"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// A policy is what a topic's settings mean to the controller.
type policy struct {
	minISR  int // 0 if nobody set it
	unclean bool
}

const (
	minISRSetting  = "min.insync.replicas"
	uncleanSetting = "unclean.leader.election.enable"
)

// policy parses each combination once, since a failover asks about every topic.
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

// minISRFor returns the effective min ISR at a replication factor. The default is the
// most that still accepts writes with one broker down.
func (p policy) minISRFor(factor int) int {
	switch {
	case p.minISR > 0:
		return min(p.minISR, factor)
	case factor >= 3:
		return 2
	}
	return 1
}

// A revision is the next state of one partition. An operation changes what it is about,
// and settle then restores the invariants. The slices are shared with the image: replace
// them, never modify them.
type revision struct {
	metadata.Partition
	before *metadata.Partition
	topic  *metadata.Topic
	index  int32
	image  *metadata.Image
	policy policy

	notes          string  // what settle did, to follow the operation's reason
	candidates     []int32 // to whom the leader is asked to hand over
	unclean        bool
	isrSynced      bool // the leader has answered SyncRequested
	newEpoch       bool // even if nothing changed
	newLeaderEpoch bool // even if the leader stays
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

// save settles a revision and adds it to the decision, if anything changed.
func (d *draft) save(r *revision, reason string) {
	d.add(d.conclude(nil, r, reason)...)
}

// sweep settles every partition, after passing it to change unless that is nil.
func (d *draft) sweep(reason string, change func(*revision)) {
	d.sweepTopics(d.Image.StoredTopics(), reason, change)
}

func (d *draft) sweepTopics(topics iter.Seq[*metadata.Topic], reason string, change func(*revision)) {
	var records []metadata.Record
	var r revision
	for t := range topics {
		p := d.policy(t.Settings)
		for i := range t.PartitionCount() {
			r = d.revision(t, i, p)
			if change != nil {
				change(&r)
			}
			records = d.conclude(records, &r, reason)
		}
	}
	d.add(records...)
}

// conclude settles r and, if anything changed, notes the change and appends its record.
func (d *draft) conclude(records []metadata.Record, r *revision, reason string) []metadata.Record {
	r.settle()
	if r.newLeaderEpoch || r.Leader != r.before.Leader {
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
	if !r.newEpoch && r.Equal(r.before) {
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

// settle draws the consequences of the brokers' states, the topic's settings and the
// operation's own changes. Settling twice changes nothing more.
func (r *revision) settle() {
	r.SyncRequested = false // until a step below finds that it still has to wait
	for _, id := range r.ISR {
		if b := r.image.Broker(id); b == nil || b.Fenced || b.ShuttingDown && id != r.Leader {
			r.leaveISR(id)
		}
	}
	if r.Leader == metadata.NoLeader {
		r.elect()
	} else if r.image.Broker(r.Leader).ShuttingDown && !r.askForHandover(r.Replicas) {
		r.handOver()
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
		r.ELR, r.LastKnownELR = nil, nil // the high watermark may move on without them
	}
	r.CompareAll = r.CompareAll && len(r.LastKnownELR) > 0
	found := func(h metadata.LogHome) bool { return !slices.Contains(r.Offline, h.Broker) }
	if slices.ContainsFunc(r.Awaited, found) {
		r.Awaited = slices.DeleteFunc(slices.Clone(r.Awaited), found)
	}
}

// updateMinISR does not count replicas that are still being added, or starting a move could make a
// partition unwritable.
func (r *revision) updateMinISR() {
	wanted := r.policy.minISRFor(len(r.Replicas) - len(r.Adding))
	if wanted < r.MinISR && r.isrMayLackSync() {
		r.SyncRequested = true
		return
	}
	r.MinISR = wanted
}

// isrMayLackSync reports that a member of the ISR may not have synced every committed record. The leader
// allows that only as far as min ISR and the number of replicas make it safe, so neither may fall yet.
// Of two replicas both sync before a commit.
func (r *revision) isrMayLackSync() bool {
	return !r.isrSynced && len(r.before.Replicas) > 2 && r.image.Level() >= format.Level2
}

// leaveISR moves a member to the ELR, which settle empties if the ISR is still large enough.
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

// distrust handles a replica that may have lost records.
func (r *revision) distrust(id int32) {
	r.leaveISR(id)
	if slices.Contains(r.ELR, id) {
		r.ELR, r.LastKnownELR = without(r.ELR, id), with(r.LastKnownELR, id)
	}
}

// drop removes replicas for good. The new leader epoch makes the leader forget their
// positions, which would be wrong if they were added again with empty logs.
func (r *revision) drop(ids []int32) {
	for _, list := range []*[]int32{&r.Replicas, &r.ISR, &r.ELR, &r.LastKnownELR, &r.Offline} {
		*list = without(*list, ids...)
	}
	if slices.Contains(ids, r.Leader) {
		r.Leader = metadata.NoLeader
	}
	r.newLeaderEpoch = r.newLeaderEpoch || len(ids) > 0
}

// with returns list with id at its end, unless it is there already.
func with(list []int32, id int32) []int32 {
	if slices.Contains(list, id) {
		return list
	}
	return append(slices.Clip(list), id)
}

// without returns list less ids. It copies only if it removes something.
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
