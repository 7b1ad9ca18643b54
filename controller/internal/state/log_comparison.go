package state

import (
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A LogComparison is an election that needs to see the replicas' logs. KIP-966 calls it unclean recovery.
//
// A partition needs one when its ISR and its ELR are both empty, because every replica that had all
// committed records has since crashed, or lost or damaged its log. Those replicas are the last known ELR.
// Log messages call them the "trusted" replicas.
//
// A LogComparison is not stored. The caller gets the current ones from [View.LogComparisons], asks each
// broker in Ask for a [LogEnd], and passes the answers to [View.ElectFromLogEnds].
//
// The election waits for every replica whose broker is registered. Only one member of the last known ELR may
// have synced a committed record, and that member cannot always tell if its disk has lost it. The other
// synced copy is then on a replica that left the ISR earlier.
//
// At format level 1 no commit waits for a sync. There the election waits for the replicas outside the last
// known ELR only if one of its members is offline or unregistered.
type LogComparison struct {
	TopicID                protocol.TopicID
	Partition, LeaderEpoch int32
	Ask                    []int32 // the running replicas, which must report their log ends
	Down                   []int32 // the required replicas whose brokers are down

	required []int32 // the replicas to wait for, even if they are down or their disks are stalled
}

type answerKey struct {
	topicID                        protocol.TopicID
	partition, leaderEpoch, broker int32
}

func (c LogComparison) answerKey(broker int32) answerKey {
	return answerKey{c.TopicID, c.Partition, c.LeaderEpoch, broker}
}

type logEndAnswers map[answerKey]LogEnd

// currentAnswers indexes the log ends. It leaves out those from a process that has since been replaced.
func (v View) currentAnswers(ends []LogEnd) logEndAnswers {
	all := make(logEndAnswers, len(ends))
	for _, end := range ends {
		if v.CheckBroker(end.From) == nil {
			all[answerKey{end.TopicID, end.Partition, end.LeaderEpoch, end.From.ID}] = end
		}
	}
	return all
}

// forComparison returns the answers that c has received, in the order of the partition's replicas.
func (a logEndAnswers) forComparison(c LogComparison) (logs []LogEnd) {
	for _, id := range c.Ask {
		if end, ok := a[c.answerKey(id)]; ok {
			logs = append(logs, end)
		}
	}
	return logs
}

// unreadable lists the replicas that the election waits for because they cannot read their logs. It does
// not wait for a stalled disk unless that replica is required.
func (c LogComparison) unreadable(logs []LogEnd) (ids []int32) {
	for _, l := range logs {
		if l.State == LogUnreadable && (!l.Stalled || slices.Contains(c.required, l.From.ID)) {
			ids = append(ids, l.From.ID)
		}
	}
	return ids
}

// LogComparisons lists the partitions that wait for [View.ElectFromLogEnds].
func (v View) LogComparisons() []LogComparison {
	var all []LogComparison
	for t := range v.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			// A partition with one replica is left to [revision.elect], unless that replica is offline.
			if len(p.ISR)+len(p.ELR) == 0 && len(p.LastKnownELR) > 0 && len(p.Replicas)+len(p.Offline) > 1 {
				all = append(all, logComparisonOf(v.Image, t, i))
			}
		}
	}
	return all
}

// logComparisonOf works out whom to ask and whom to wait for.
func logComparisonOf(image *metadata.Image, t *metadata.Topic, index int32) LogComparison {
	p := t.Partition(index)
	c := LogComparison{TopicID: t.ID, Partition: index, LeaderEpoch: p.LeaderEpoch, required: p.LastKnownELR}
	lost := func(id int32) bool { return slices.Contains(p.Offline, id) || image.Broker(id) == nil }
	if image.Level() >= format.Level2 || slices.ContainsFunc(p.LastKnownELR, lost) {
		c.required = p.Replicas
	}
	for _, id := range p.Replicas {
		// An offline replica cannot lead, but a required one is asked all the same, because its log may
		// hold more than the others. An unregistered broker will never answer, so it is not waited for.
		required := image.Broker(id) != nil && slices.Contains(c.required, id)
		if canLead(image, p, id) || required && image.Broker(id).Active() {
			c.Ask = append(c.Ask, id)
		} else if required {
			c.Down = append(c.Down, id)
		}
	}
	return c
}

// AwaitedBrokers counts the partitions that have no leader because they wait for some broker, and lists
// those brokers. They are either down, or have answered that they cannot read the log.
func (v View) AwaitedBrokers(ends []LogEnd) (partitions int, brokers []int32) {
	answers := v.currentAnswers(ends)
	for t := range v.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			if p.Leader != metadata.NoLeader {
				continue
			}
			c := logComparisonOf(v.Image, t, i)
			if awaited := slices.Concat(p.ELR, c.Down, c.unreadable(answers.forComparison(c))); len(awaited) > 0 {
				partitions++
				for _, id := range awaited {
					brokers = with(brokers, id)
				}
			}
		}
	}
	slices.Sort(brokers)
	return partitions, brokers
}

// ElectFromLogEnds tries to elect a leader for each [LogComparison]. It ignores answers from an earlier
// broker process or leader epoch.
//
// Normally it waits until every replica that was asked has answered, no required replica is down, and no
// log is unreadable. Then electByLog decides. A topic with unclean.leader.election.enable does not wait.
func (v View) ElectFromLogEnds(ends []LogEnd) Decision {
	answers := v.currentAnswers(ends)
	d := v.draft()
	var records []metadata.Record
	for _, c := range v.LogComparisons() {
		logs := answers.forComparison(c)
		r := d.revise(v.Image.StoredTopic(c.TopicID), c.Partition)
		switch {
		case r.policy.unclean:
			r.acceptLoss(logs)
		case len(logs) == len(c.Ask) && len(c.Down)+len(c.unreadable(logs)) == 0:
			r.electByLog(logs)
		}
		records = d.appendRevision(records, r, "every trusted replica stopped uncleanly")
	}
	d.add(records...)
	return d.Decision
}

// electByLog elects the replica with the most complete log. The other replicas will truncate their logs to
// match it. So electByLog elects nobody while committed records may exist only in a damaged log, which may
// yet be repaired, or in a missing log, whose volume may yet be mounted. It never elects a replica whose
// log is missing.
func (r *revision) electByLog(logs []LogEnd) {
	best, found := r.mostComplete(logs)
	lastKnown := slices.DeleteFunc(slices.Clone(logs), func(l LogEnd) bool { return !r.inLastKnownELR(l) })
	if !found || len(lastKnown) == 0 || r.awaitsMissingLog(best, lastKnown) {
		return
	}
	offline := func(l LogEnd) bool { return slices.Contains(r.Offline, l.From.ID) }
	servesRecords := func(l LogEnd) bool { return l.State == LogReadable && !l.empty() && !offline(l) }
	// An offline log may hold records that best lacks if its end is unknown, or if best does not contain it.
	mayHoldMore := func(l LogEnd) bool {
		return l.State != LogMissing && offline(l) && (l.End <= 0 || !best.contains(l.LogSummary))
	}

	// If no member of the last known ELR has a working log with records, nothing shows that best has every
	// committed record. Wait for the repair of a member that may hold more.
	if !slices.ContainsFunc(lastKnown, servesRecords) && slices.ContainsFunc(lastKnown, mayHoldMore) {
		return
	}

	// A committed record was synced by at least min ISR replicas, and after a power cut they may be the only
	// ones that have it. So wait if that many logs, and at least two, are missing or may hold more, and one
	// of them may yet be patched. A replica that a reassignment is adding does not count towards that number:
	// it has only copies of older records, and records that every member of the ISR has synced.
	unavailable := slices.DeleteFunc(slices.Clone(logs), func(l LogEnd) bool {
		return l.State != LogMissing && !mayHoldMore(l)
	})
	patchable := func(l LogEnd) bool { return l.Damaged }
	original := slices.DeleteFunc(slices.Clone(unavailable), func(l LogEnd) bool {
		return slices.Contains(r.Adding, l.From.ID)
	})
	if len(original) >= max(r.MinISR, 2) && slices.ContainsFunc(unavailable, patchable) {
		return
	}

	// The rest of the last known ELR stays, in case the new leader crashes before they catch up.
	r.note("elected the most complete log")
	r.setLeader(best.From.ID)
	r.unclean = true // the controller cannot prove that nothing was lost
}

// awaitsMissingLog reports whether a member of the last known ELR has no log, and nothing shows that best
// has that log's records. lastKnown holds the answers from the last known ELR.
//
// If the last leader stopped cleanly, best must reach that leader's final log end. Otherwise it is enough
// that another member of the last known ELR has a log to compare with.
func (r *revision) awaitsMissingLog(best LogEnd, lastKnown []LogEnd) bool {
	switch {
	case !slices.ContainsFunc(lastKnown, func(l LogEnd) bool { return l.State == LogMissing }):
		return false
	case r.FinalEnd != nil:
		return !best.contains(LogSummary{LastEpoch: r.FinalEnd.LastEpoch, End: r.FinalEnd.Offset})
	}
	return !slices.ContainsFunc(lastKnown, func(l LogEnd) bool { return l.State == LogReadable || l.End > 0 })
}

// acceptLoss is an unclean election that uses whatever log ends have arrived. It elects the most complete
// of those logs, or else any replica that can lead. As a last resort it elects a replica whose log is
// missing, and the partition starts again empty.
func (r *revision) acceptLoss(logs []LogEnd) {
	if best, found := r.mostComplete(logs); found {
		r.setUncleanLeader(best.From.ID)
		return
	}
	r.electUnclean()
	missing := slices.IndexFunc(logs, func(l LogEnd) bool { return l.State == LogMissing })
	if r.Leader == metadata.NoLeader && missing >= 0 {
		r.setUncleanLeader(logs[missing].From.ID)
	}
}
