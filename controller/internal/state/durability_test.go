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
	var committed, comparisons, moves int
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for range steps {
				w.step()
				w.check()
			}
			committed += len(w.committed)
			comparisons += w.comparisons
			moves += w.moves
			w.heal()
		})
	}
	if committed < 5*seeds || comparisons < seeds || moves < seeds {
		t.Errorf("too little happened: %d commits, %d comparisons, %d moves", committed, comparisons, moves)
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

	written, comparisons, moves int
}

type entry struct {
	leaderEpoch int32
	value       int
}

type modelBroker struct {
	BrokerProcess
	up             bool
	cleanEpoch     int64
	log            []entry
	partitionState *metadata.Partition // nil while down
	epochStart     int                 // this field and the ones below are used only by a leader
	watermark      int
	followers      map[int32]followerState
	proposedISR    []int32 // all that were proposed in the partition epoch of partitionState
}

type followerState struct {
	BrokerProcess
	end int
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{cluster: newCluster(t, nil), random: rand.New(rand.NewPCG(seed, 0))}
	for id := range int32(5) {
		w.join(w.process(id))
		w.brokers = append(w.brokers, &modelBroker{BrokerProcess: w.member(id), up: true})
	}
	d, _ := w.admin(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: "t", NumPartitions: 1, ReplicationFactor: 3},
	}})
	w.commit(d)
	w.topicID = w.Image.Topic("t").ID
	return w
}

func (w *world) partition() *metadata.Partition { return w.Image.Topic("t").Partition(0) }

// try commits a decision, and ignores a refusal.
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
		w.try(w.Unfence(b.BrokerProcess))
	case n < 45:
		w.refresh(b)
	case n < 55:
		w.answer(b)
	case b.leads() && n < 75:
		w.written++
		b.log = append(b.log, entry{b.partitionState.LeaderEpoch, w.written})
	case b.leads() && n < 78:
		w.propose(b, mayShrink)
	case b.leads():
		w.propose(b, growOnly)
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
		w.try(w.Withdraw(b.BrokerProcess, []PartitionID{{TopicID: w.topicID}}))
	case 3:
		w.commit(w.RestorePreferred(func(int32) bool { return true }))
	case 4:
		if b.up {
			w.try(w.Leave(b.BrokerProcess, nil))
			b.up, b.partitionState, b.cleanEpoch = false, nil, b.BrokerEpoch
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
	b.up, b.partitionState, b.cleanEpoch = false, nil, -1
	if w.lossy == nil || w.lossy == b {
		w.lossy, b.log = b, b.log[:w.random.IntN(len(b.log)+1)]
	}
}

func (w *world) start(b *modelBroker) {
	w.must(w.RegisterBroker(w.process(b.ID), b.cleanEpoch))
	b.BrokerProcess, b.up = w.member(b.ID), true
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

func (b *modelBroker) leads() bool { return b.partitionState != nil && b.partitionState.Leader == b.ID }

// refresh gives a broker the newest metadata.
func (w *world) refresh(b *modelBroker) {
	p := w.partition()
	if b.partitionState == nil || b.partitionState.LeaderEpoch != p.LeaderEpoch {
		b.epochStart, b.watermark, b.followers = len(b.log), 0, map[int32]followerState{}
	}
	if b.partitionState == nil || b.partitionState.Epoch != p.Epoch {
		b.proposedISR = nil
	}
	b.partitionState = p
	if !slices.Contains(p.Replicas, b.ID) {
		b.log = nil
	}
}

// fetch truncates a follower to what it shares with its leader, and copies some more.
func (w *world) fetch(b *modelBroker) {
	if b.partitionState == nil || b.partitionState.Leader == metadata.NoLeader || !slices.Contains(b.partitionState.Replicas, b.ID) {
		return
	}
	leader := w.brokers[b.partitionState.Leader]
	if !leader.leads() || leader.partitionState.LeaderEpoch != b.partitionState.LeaderEpoch {
		return
	}
	end := min(len(leader.log), shared(b.log, leader.log)+w.random.IntN(20))
	b.log = slices.Clone(leader.log[:end])
	leader.followers[b.ID] = followerState{b.BrokerProcess, end}
	w.advance(leader)
}

// advance moves the high watermark over the ISR and all that may have joined it.
func (w *world) advance(leader *modelBroker) {
	end := len(leader.log)
	for _, id := range without(slices.Concat(leader.partitionState.ISR, leader.proposedISR), leader.ID) {
		end = min(end, leader.followers[id].end)
	}
	if len(leader.partitionState.ISR) < leader.partitionState.MinISR || end <= leader.watermark {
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

// A proposalKind says whether a proposal may also drop members of the ISR.
type proposalKind int

const (
	growOnly proposalKind = iota
	mayShrink
)

// propose asks the controller to add every follower that has caught up. With mayShrink it also drops
// random members of the ISR.
func (w *world) propose(leader *modelBroker, kind proposalKind) {
	shrink := kind == mayShrink
	change := ISRChange{
		TopicID: w.topicID, LeaderEpoch: leader.partitionState.LeaderEpoch, PartitionEpoch: leader.partitionState.Epoch,
	}
	for _, id := range leader.partitionState.Replicas {
		at, fetched := leader.followers[id]
		switch inISR := slices.Contains(leader.partitionState.ISR, id); {
		case inISR && (id == leader.ID || !shrink || w.random.IntN(2) == 0):
			change.ISR = append(change.ISR, BrokerProcess{ID: id, BrokerEpoch: -1})
		case !inISR && fetched && at.end >= max(leader.watermark, leader.epochStart):
			change.ISR = append(change.ISR, at.BrokerProcess)
			leader.proposedISR = with(leader.proposedISR, id)
		}
	}
	asked := slices.Concat(w.RepeatHandovers().Handovers, w.RestorePreferred(func(int32) bool { return shrink }).Handovers)
	if len(asked) > 0 && slices.Contains(leader.partitionState.ISR, asked[0].Candidates[0]) {
		change.Successor = &asked[0].Candidates[0]
	}
	sender := leader.BrokerProcess
	w.delayed = append(w.delayed, func() {
		d, _, err := w.AlterPartition(sender, []ISRChange{change})
		w.try(d, err)
	})
}

// answer reports a broker's log end, if a LogComparison asks for it. Old answers are passed in again.
func (w *world) answer(b *modelBroker) {
	for _, c := range w.LogComparisons() {
		w.refresh(b)
		end := LogEnd{TopicID: c.TopicID, LeaderEpoch: c.LeaderEpoch, From: b.BrokerProcess}
		end.LastEpoch, end.End = -1, int64(len(b.log))
		for offset, e := range b.log {
			if e.leaderEpoch > end.LastEpoch {
				end.LastEpoch, end.Epochs = e.leaderEpoch, append(end.Epochs, EpochStart{e.leaderEpoch, int64(offset)})
			}
		}
		w.logEnds = append(w.logEnds, end)
		d := w.ElectFromLogEnds(w.logEnds)
		w.commit(d)
		w.comparisons += len(d.Changes)
	}
}

func shared(a, b []entry) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// check demands that the controller always knows of at least min ISR complete copies.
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
			w.try(w.Unfence(b.BrokerProcess))
			w.refresh(b)
			w.answer(b)
			if b.leads() {
				w.propose(b, growOnly)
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
