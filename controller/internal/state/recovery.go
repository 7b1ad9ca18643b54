package state

import (
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// A Recovery is a partition whose trusted replicas have all crashed or lost their logs, so that only
// the logs can say which replica should lead.
//
// It waits for every trusted replica. If one of those has lost its log, may have lost its end or was
// unregistered, it waits for all the other replicas too, since the last whole copy may then be on any of them.
type Recovery struct {
	TopicID                protocol.TopicID
	Partition, LeaderEpoch int32
	Ask                    []int32 // the live replicas, whose log ends are needed
	Missing                []int32 // down, and may hold records that nobody else has

	needed []int32 // the replicas that it waits for, even if they are down or their disks hang
}

type question struct {
	topicID                        protocol.TopicID
	partition, leaderEpoch, broker int32
}

func (r Recovery) question(broker int32) question {
	return question{r.TopicID, r.Partition, r.LeaderEpoch, broker}
}

type answers map[question]LogEnd

// answers leaves out those of earlier processes.
func (v View) answers(ends []LogEnd) answers {
	all := make(answers, len(ends))
	for _, end := range ends {
		if v.CheckBroker(end.From) == nil {
			all[question{end.TopicID, end.Partition, end.LeaderEpoch, end.From.ID}] = end
		}
	}
	return all
}

// to returns the answers that a recovery has, in the order of its replicas.
func (a answers) to(r Recovery) (logs []LogEnd) {
	for _, id := range r.Ask {
		if end, ok := a[r.question(id)]; ok {
			logs = append(logs, end)
		}
	}
	return logs
}

// unreadable lists the replicas that the recovery waits for because they cannot read their logs. A disk
// that hangs does not hold up a recovery that has no need of it.
func (r Recovery) unreadable(logs []LogEnd) (ids []int32) {
	for _, l := range logs {
		if l.State == LogUnreadable && (!l.Stalled || slices.Contains(r.needed, l.From.ID)) {
			ids = append(ids, l.From.ID)
		}
	}
	return ids
}

// Recoveries lists the partitions that wait for Recover.
func (v View) Recoveries() []Recovery {
	var all []Recovery
	for t := range v.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			// A sole replica has nobody to compare with: it leads as soon as it can.
			if len(p.ISR)+len(p.ELR) == 0 && len(p.LastKnownELR) > 0 && len(p.Replicas)+len(p.Offline) > 1 {
				all = append(all, recoveryOf(v.Image, t, i))
			}
		}
	}
	return all
}

func recoveryOf(image *metadata.Image, t *metadata.Topic, index int32) Recovery {
	p := t.Partition(index)
	recovery := Recovery{TopicID: t.ID, Partition: index, LeaderEpoch: p.LeaderEpoch, needed: p.LastKnownELR}
	lost := func(id int32) bool { return slices.Contains(p.Offline, id) || image.Broker(id) == nil }
	if p.CompareAll || slices.ContainsFunc(p.LastKnownELR, lost) {
		recovery.needed = p.Replicas
	}
	for _, id := range p.Replicas {
		// An offline log cannot lead, but may be whole. No answer will come from a broker that was
		// unregistered.
		needed := image.Broker(id) != nil && slices.Contains(recovery.needed, id)
		if canLead(image, p, id) || needed && image.Broker(id).Active() {
			recovery.Ask = append(recovery.Ask, id)
		} else if needed {
			recovery.Missing = append(recovery.Missing, id)
		}
	}
	return recovery
}

// Awaited counts the partitions that have no leader until a broker returns, and lists those brokers.
// Among them are live ones that have answered that they cannot read their log.
func (v View) Awaited(ends []LogEnd) (partitions int, brokers []int32) {
	answers := v.answers(ends)
	for t := range v.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			if p.Leader != metadata.NoLeader {
				continue
			}
			r := recoveryOf(v.Image, t, i)
			if missing := slices.Concat(p.ELR, r.Missing, r.unreadable(answers.to(r))); len(missing) > 0 {
				partitions++
				for _, id := range missing {
					brokers = with(brokers, id)
				}
			}
		}
	}
	slices.Sort(brokers)
	return partitions, brokers
}

// Recover elects the replica with the most complete log, for each recovery that has all
// its answers and misses nobody. Answers from an earlier process or recovery are ignored.
func (v View) Recover(ends []LogEnd) Decision {
	answers := v.answers(ends)
	d := v.draft()
	var records []metadata.Record
	for _, recovery := range v.Recoveries() {
		logs, r := answers.to(recovery), d.revise(v.Image.StoredTopic(recovery.TopicID), recovery.Partition)
		switch {
		case r.policy.unclean:
			r.acceptLoss(logs)
		case len(logs) == len(recovery.Ask) && len(recovery.Missing)+len(recovery.unreadable(logs)) == 0:
			r.electByLog(logs)
		}
		records = d.conclude(records, r, "every trusted replica stopped uncleanly")
	}
	d.add(records...)
	return d.Decision
}

// electByLog elects the most complete log, unless that would give up records which may yet be saved:
// those of a damaged log, or of one on a volume that is not mounted. A replica that has no log is never
// elected here.
func (r *revision) electByLog(logs []LogEnd) {
	best, found := r.mostComplete(logs)
	trusted := slices.DeleteFunc(slices.Clone(logs), func(l LogEnd) bool { return !r.trusts(l) })
	if !found || len(trusted) == 0 || r.awaitsMissingLog(best, trusted) {
		return
	}
	hasRecords := func(l LogEnd) bool {
		return l.State == LogReadable && !l.empty() && !slices.Contains(r.Offline, l.From.ID)
	}
	// A damaged log may be repaired, unless it is first truncated to match a shorter one.
	hasMore := func(l LogEnd) bool {
		return l.State != LogMissing && slices.Contains(r.Offline, l.From.ID) && (l.End <= 0 || !best.contains(l.LogSummary))
	}
	if !slices.ContainsFunc(trusted, hasRecords) && slices.ContainsFunc(trusted, hasMore) {
		return
	}
	// Any min ISR replicas may be the only ones that had a record on disk when the power failed.
	inDoubt := slices.DeleteFunc(slices.Clone(logs), func(l LogEnd) bool { return l.State != LogMissing && !hasMore(l) })
	if len(inDoubt) >= max(r.MinISR, 2) && slices.ContainsFunc(inDoubt, func(l LogEnd) bool { return l.Damaged }) {
		return
	}
	// The rest of the last-known ELR stays, in case the winner crashes before they catch up.
	r.note("elected the most complete log")
	r.lead(best.From.ID)
	r.unclean = true
}

// awaitsMissingLog reports that a trusted log is missing, and nothing shows that best has its records.
// The proof is the end at which the last leader stopped, or else another trusted log to compare with.
func (r *revision) awaitsMissingLog(best LogEnd, trusted []LogEnd) bool {
	switch {
	case !slices.ContainsFunc(trusted, func(l LogEnd) bool { return l.State == LogMissing }):
		return false
	case r.FinalEnd != nil:
		return !best.contains(LogSummary{LastEpoch: r.FinalEnd.LastEpoch, End: r.FinalEnd.Offset})
	}
	return !slices.ContainsFunc(trusted, func(l LogEnd) bool { return l.State == LogReadable || l.End > 0 })
}

// acceptLoss is an unclean election that goes by the answers of a recovery, as far as there are any.
// Only if no running replica has a log does it elect one that starts empty.
func (r *revision) acceptLoss(logs []LogEnd) {
	if best, found := r.mostComplete(logs); found {
		r.leadUncleanly(best.From.ID)
		return
	}
	r.electUnclean()
	missing := slices.IndexFunc(logs, func(l LogEnd) bool { return l.State == LogMissing })
	if r.Leader == metadata.NoLeader && missing >= 0 {
		r.leadUncleanly(logs[missing].From.ID)
	}
}

// The margins of SkipAhead.
const (
	epochGap      = 1000
	producerIDGap = 1_000_000 * producerIDBlock
)

// SkipAhead is for a quorum that was rebuilt from a minority, whose log may lack the last
// decisions. It moves every partition's epochs and the producer ids past any that those
// can plausibly have used, so that none is used for two things.
//
// Its ISRs may be just as stale, and a leader elected from one would have the others
// truncate what it lacks. So no replica is trusted until all their logs are compared.
func (v View) SkipAhead() Decision {
	d := v.draft()
	for _, b := range v.Image.Brokers() {
		fenced := *b
		fenced.Fenced = true
		d.add(&metadata.PutBroker{Broker: fenced})
	}
	d.add(&metadata.ReserveProducerIDs{Next: v.Image.NextProducerID() + producerIDGap})
	d.sweep("the quorum was rebuilt from a minority", func(r *revision) {
		r.LeaderEpoch += epochGap
		r.Epoch += epochGap
		r.Leader, r.ISR, r.ELR, r.LastKnownELR = metadata.NoLeader, nil, nil, r.Replicas
		r.FinalEnd, r.Awaited = nil, nil
		r.Offline = r.Replicas // until their brokers say that the logs are there, and whole
	})
	d.doubtDeletions()
	return d.Decision
}
