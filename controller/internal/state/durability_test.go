package state

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// TestNoCommittedRecordIsLost puts the real decisions among model brokers that replicate
// one partition with min ISR 2. Brokers act on old images, proposals and log ends arrive
// late, live brokers are fenced, and at any time one broker may have lost data.
func TestNoCommittedRecordIsLost(t *testing.T) {
	const seeds, steps = 80, 1500
	var committed, recoveries, moves int
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for range steps {
				w.step()
				w.check()
			}
			committed += len(w.committed)
			recoveries += w.recoveries
			moves += w.moves
			w.heal()
		})
	}
	if committed < 5*seeds || recoveries < seeds || moves < seeds {
		t.Errorf("too little happened: %d commits, %d recoveries, %d moves", committed, recoveries, moves)
	}
}

type world struct {
	*cluster
	random    *rand.Rand
	topicID   protocol.TopicID
	brokers   []*modelBroker // by id
	delayed   []func()       // messages on their way to the controller
	logEnds   []LogEnd
	committed []entry
	lossy     *modelBroker // has lost data, and has not been in sync since

	written, recoveries, moves int
}

type entry struct {
	leaderEpoch int32
	value       int
}

type modelBroker struct {
	Member
	up          bool
	cleanEpoch  int64
	log         []entry
	view        *metadata.Partition // nil while down
	epochStart  int                 // the rest is for a leader
	watermark   int
	followers   map[int32]position
	proposedISR []int32 // all that were proposed in the partition epoch of view
}

type position struct {
	Member
	end int
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{cluster: newCluster(t, nil), random: rand.New(rand.NewPCG(seed, 0))}
	for id := range int32(5) {
		w.join(w.process(id))
		w.brokers = append(w.brokers, &modelBroker{Member: w.member(id), up: true})
	}
	d, _ := w.admin(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: "t", NumPartitions: 1, ReplicationFactor: 3},
	}})
	w.commit(d)
	w.topicID = w.Image.Topic("t").ID
	return w
}

func (w *world) partition() *metadata.Partition { return w.Image.Topic("t").Partition(0) }

// try commits a decision that the controller may well refuse.
func (w *world) try(d Decision, _ error) { w.commit(d) }

func (w *world) step() {
	b := w.brokers[w.random.IntN(len(w.brokers))]
	switch n := w.random.IntN(100); {
	case !b.up && n < 25:
		w.start(b)
	case n < 3:
		w.disturb(b)
	case n < 4:
		w.reassign()
	case n < 20 && len(w.delayed) > 0:
		i := w.random.IntN(len(w.delayed))
		w.delayed[i]()
		w.delayed = slices.Delete(w.delayed, i, i+1)
	case !b.up:
	case n < 28:
		w.try(w.Unfence(b.Member))
	case n < 45:
		w.refresh(b)
	case n < 55:
		w.answer(b)
	case b.leads() && n < 75:
		w.written++
		b.log = append(b.log, entry{b.view.LeaderEpoch, w.written})
	case b.leads():
		w.propose(b, n < 78)
	default:
		w.fetch(b)
	}
}

func (w *world) disturb(b *modelBroker) {
	switch w.random.IntN(9) {
	case 0:
		w.commit(w.Fence("fenced", b.ID))
	case 1:
		w.commit(w.Suspect("suspected", b.ID))
	case 2:
		w.try(w.Resign(b.Member, []PartitionID{{TopicID: w.topicID}}, false))
	case 3:
		w.commit(w.RestorePreferred(func(int32) bool { return true }))
	case 4:
		if b.up {
			w.try(w.Leave(b.Member, nil))
			b.up, b.view, b.cleanEpoch = false, nil, b.BrokerEpoch
		}
	case 5, 6:
		w.crash(b)
	default:
		for _, i := range w.random.Perm(len(w.brokers)) {
			w.crash(w.brokers[i])
		}
	}
}

func (w *world) crash(b *modelBroker) {
	b.up, b.view, b.cleanEpoch = false, nil, -1
	if w.lossy == nil || w.lossy == b {
		w.lossy, b.log = b, b.log[:w.random.IntN(len(b.log)+1)]
	}
}

func (w *world) start(b *modelBroker) {
	w.must(w.RegisterBroker(w.process(b.ID), LastStop{PreviousEpoch: b.cleanEpoch}))
	b.Member, b.up = w.member(b.ID), true
}

// reassign starts, replaces or cancels a move to three of the brokers.
func (w *world) reassign() {
	var p kmsg.AlterPartitionAssignmentsRequestTopicPartition
	if w.random.IntN(2) == 0 {
		p.Replicas = each(w.random.Perm(len(w.brokers))[:3], func(id int) int32 { return int32(id) })
	}
	d, _ := w.admin(&kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
			{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{p}},
		},
	})
	w.commit(d)
	w.moves += len(d.Changes)
}

func (b *modelBroker) leads() bool { return b.view != nil && b.view.Leader == b.ID }

// refresh gives a broker the newest metadata.
func (w *world) refresh(b *modelBroker) {
	p := w.partition()
	if b.view == nil || b.view.LeaderEpoch != p.LeaderEpoch {
		b.epochStart, b.watermark, b.followers = len(b.log), 0, map[int32]position{}
	}
	if b.view == nil || b.view.Epoch != p.Epoch {
		b.proposedISR = nil
	}
	b.view = p
	if !slices.Contains(p.Replicas, b.ID) {
		b.log = nil
	}
}

// fetch truncates a follower to what it shares with its leader, and copies some more.
func (w *world) fetch(b *modelBroker) {
	if b.view == nil || b.view.Leader == metadata.NoLeader || !slices.Contains(b.view.Replicas, b.ID) {
		return
	}
	leader := w.brokers[b.view.Leader]
	if !leader.leads() || leader.view.LeaderEpoch != b.view.LeaderEpoch {
		return
	}
	end := min(len(leader.log), shared(b.log, leader.log)+w.random.IntN(20))
	b.log = slices.Clone(leader.log[:end])
	leader.followers[b.ID] = position{b.Member, end}
	w.advance(leader)
}

// advance moves the high watermark over the ISR and all that may have joined it.
func (w *world) advance(leader *modelBroker) {
	end := len(leader.log)
	for _, id := range without(slices.Concat(leader.view.ISR, leader.proposedISR), leader.ID) {
		end = min(end, leader.followers[id].end)
	}
	if len(leader.view.ISR) < leader.view.MinISR || end <= leader.watermark {
		return
	}
	leader.watermark = end
	if shared(leader.log, w.committed) < min(end, len(w.committed)) {
		w.t.Fatalf("broker %d commits %v over %v", leader.ID, leader.log[:end], w.committed)
	}
	if end > len(w.committed) {
		w.committed = slices.Clone(leader.log[:end])
	}
}

// propose asks for every follower that has caught up or, to shrink, for some of the ISR.
func (w *world) propose(leader *modelBroker, shrink bool) {
	change := ISRChange{
		TopicID: w.topicID, LeaderEpoch: leader.view.LeaderEpoch, PartitionEpoch: leader.view.Epoch,
	}
	for _, id := range leader.view.Replicas {
		at, fetched := leader.followers[id]
		switch inISR := slices.Contains(leader.view.ISR, id); {
		case inISR && (id == leader.ID || !shrink || w.random.IntN(2) == 0):
			change.ISR = append(change.ISR, Member{ID: id, BrokerEpoch: -1})
		case !inISR && fetched && at.end >= max(leader.watermark, leader.epochStart):
			change.ISR = append(change.ISR, at.Member)
			leader.proposedISR = with(leader.proposedISR, id)
		}
	}
	asked := slices.Concat(w.RepeatHandovers().Handovers, w.RestorePreferred(func(int32) bool { return shrink }).Handovers)
	if len(asked) > 0 && slices.Contains(leader.view.ISR, asked[0].Candidates[0]) {
		change.Successor = &asked[0].Candidates[0]
	}
	sender := leader.Member
	w.delayed = append(w.delayed, func() {
		d, _, err := w.ChangeISR(sender, []ISRChange{change})
		w.try(d, err)
	})
}

// answer reports a broker's log end, if a recovery asks for it. Old answers stay around.
func (w *world) answer(b *modelBroker) {
	for _, r := range w.Recoveries() {
		w.refresh(b)
		end := LogEnd{TopicID: r.TopicID, LeaderEpoch: r.LeaderEpoch, From: b.Member}
		end.LastEpoch, end.End = -1, int64(len(b.log))
		for offset, e := range b.log {
			if e.leaderEpoch > end.LastEpoch {
				end.LastEpoch, end.Epochs = e.leaderEpoch, append(end.Epochs, EpochStart{e.leaderEpoch, int64(offset)})
			}
		}
		w.logEnds = append(w.logEnds, end)
		d := w.Recover(w.logEnds)
		w.commit(d)
		w.recoveries += len(d.Changes)
	}
}

func shared(a, b []entry) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// check demands that the controller always knows of enough complete copies to lose one.
func (w *world) check() {
	p := w.partition()
	copies := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	if len(copies) < p.MinISR {
		w.t.Fatalf("too few copies are known to be complete: %+v", p)
	}
	for _, id := range copies {
		b := w.brokers[id]
		if b == w.lossy && (!b.up || slices.Contains(p.LastKnownELR, id)) {
			continue
		}
		if shared(b.log, w.committed) < len(w.committed) {
			w.t.Fatalf("broker %d lacks committed records: %+v\n%v\n%v", id, p, b.log, w.committed)
		}
		if b == w.lossy {
			w.lossy = nil
		}
	}
}

// heal ends the faults, and demands a full ISR with no move left over.
func (w *world) heal() {
	for range 100 {
		for _, b := range w.brokers {
			if !b.up {
				w.start(b)
			}
			w.try(w.Unfence(b.Member))
			w.refresh(b)
			w.answer(b)
			if b.leads() {
				w.propose(b, false)
			} else {
				w.fetch(b)
			}
		}
		for _, deliver := range w.delayed {
			deliver()
		}
		w.delayed = nil
		w.check()
		if p := w.partition(); len(p.ISR) == len(p.Replicas) && !p.Reassigning() {
			return
		}
	}
	w.t.Fatalf("the partition did not recover: %+v", w.partition())
}
