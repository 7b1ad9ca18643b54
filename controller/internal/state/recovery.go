package state

import (
	"cmp"
	"slices"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A Recovery is a partition whose trusted replicas have all crashed, so that only their
// logs can say which should lead.
type Recovery struct {
	TopicID                protocol.TopicID
	Partition, LeaderEpoch int32
	Ask                    []int32 // the live replicas, whose log ends are needed
	Missing                []int32 // down, and may hold records that nobody else has
}

// A LogEnd is a replica's answer to a Recovery.
type LogEnd struct {
	TopicID                protocol.TopicID
	Partition, LeaderEpoch int32 // of the Recovery
	From                   Member
	State                  LogState
	LastEpoch              int32 // of a readable log's last batch; -1 if there is none
	End                    int64 // of a readable log
}

// A LogState says whether a replica's log can be compared with others.
type LogState uint8

// The states of a log. Their numbers travel between nodes.
const (
	LogReadable LogState = iota
	// LogLost is a log that does not exist, or whose bytes are known to be wrong.
	LogLost
	// LogUnreadable is offline because of its disk. It may hold records that no other replica has, so
	// an election that compares logs waits for it.
	LogUnreadable
)

type question struct {
	topicID                        protocol.TopicID
	partition, leaderEpoch, broker int32
}

func (r Recovery) question(broker int32) question {
	return question{r.TopicID, r.Partition, r.LeaderEpoch, broker}
}

// answers leaves out those of earlier processes, and puts a lost log below an empty one.
func (v View) answers(ends []LogEnd) map[question]LogEnd {
	answers := make(map[question]LogEnd, len(ends))
	for _, end := range ends {
		if end.State == LogLost {
			end.LastEpoch, end.End = -1, -1
		}
		if v.CheckBroker(end.From) == nil {
			answers[question{end.TopicID, end.Partition, end.LeaderEpoch, end.From.ID}] = end
		}
	}
	return answers
}

// Recoveries lists the partitions that wait for Recover.
func (v View) Recoveries() []Recovery {
	var all []Recovery
	for t := range v.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			// A sole replica has nobody to compare with: it leads as soon as it can.
			if len(p.ISR)+len(p.ELR) == 0 && len(p.LastKnownELR) > 0 && len(p.Replicas) > 1 {
				all = append(all, recoveryOf(v.Image, t, i))
			}
		}
	}
	return all
}

func recoveryOf(image *metadata.Image, t *metadata.Topic, index int32) Recovery {
	p := t.Partition(index)
	recovery := Recovery{TopicID: t.ID, Partition: index, LeaderEpoch: p.LeaderEpoch}
	for _, id := range p.Replicas {
		// An offline log cannot lead, but may be whole. No answer will come from a broker that was
		// unregistered.
		trusted := image.Broker(id) != nil && slices.Contains(p.LastKnownELR, id)
		if canLead(image, p, id) || trusted && image.Broker(id).Active() {
			recovery.Ask = append(recovery.Ask, id)
		} else if trusted {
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
			unreadable := slices.DeleteFunc(r.Ask, func(id int32) bool { return answers[r.question(id)].State != LogUnreadable })
			if missing := slices.Concat(p.ELR, r.Missing, unreadable); len(missing) > 0 {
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
		var logs []LogEnd
		for _, id := range recovery.Ask {
			if end, ok := answers[recovery.question(id)]; ok && end.State != LogUnreadable {
				logs = append(logs, end)
			}
		}
		if len(recovery.Missing) == 0 && len(logs) == len(recovery.Ask) {
			r := d.revise(v.Image.StoredTopic(recovery.TopicID), recovery.Partition)
			r.electByLog(slices.DeleteFunc(logs, func(l LogEnd) bool { return slices.Contains(r.Offline, l.From.ID) }))
			records = d.conclude(records, r, "every trusted replica stopped uncleanly")
		}
	}
	d.add(records...)
	return d.Decision
}

// electByLog picks from the last-known ELR. Each of those held all committed records, so
// if any came through intact, the greatest log among them still does.
//
// A greater log outside that set proves nothing: a deposed leader can hold a later epoch
// and still lack records that were committed after it left. It wins only if it contains
// the best log whole, which saves data when more was lost than min ISR allows for.
func (r *revision) electByLog(logs []LogEnd) {
	slices.SortStableFunc(logs, func(a, b LogEnd) int {
		return cmp.Or(cmp.Compare(b.LastEpoch, a.LastEpoch), cmp.Compare(b.End, a.End))
	})
	i := slices.IndexFunc(logs, func(l LogEnd) bool { return slices.Contains(r.LastKnownELR, l.From.ID) })
	if i < 0 {
		return
	}
	best, empty := logs[i], logs[i].LastEpoch < 0 && logs[i].End <= 0
	if empty && !slices.Equal(r.LastKnownELR, without(r.LastKnownELR, r.Offline...)) {
		return // a damaged copy may be repaired, unless it is truncated to match an empty one
	}
	for _, l := range logs[:i] {
		if (empty || l.LastEpoch == best.LastEpoch) && l.End > best.End {
			best = l
			break
		}
	}
	// The rest of the last-known ELR stays, in case the winner crashes before they catch up.
	r.note("elected the most complete log")
	r.lead(best.From.ID)
	r.unclean = true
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
	})
	d.doubtDeletions()
	return d.Decision
}
