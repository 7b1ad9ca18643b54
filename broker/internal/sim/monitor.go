package sim

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/internal/iomutex"
)

const inspectionInterval = 25 * time.Millisecond

// A monitor looks inside the nodes, and checks what must hold between them at every moment.
type monitor struct {
	*world
	handovers  *handoverCheck
	peeking    atomic.Bool // the reads of the moment are the monitor's, and must not fail
	raiseAsked atomic.Bool // an operator has asked for a higher format level

	// mu guards the fields below, and is taken before a machine's. It is held across synctest.Wait,
	// which would never return while another goroutine waited for a sync.Mutex.
	mu        iomutex.Mutex
	newest    *metadata.Image
	snapshots map[uint64][]byte // what the metadata was at each index
	compared  map[*metadata.Image]bool
	ledgers   map[history.Key]*ledger
}

func newMonitor(w *world) *monitor {
	return &monitor{
		world:     w,
		handovers: newHandoverCheck(),
		mu:        iomutex.New(),
		newest:    metadata.Empty(),
		snapshots: map[uint64][]byte{},
		compared:  map[*metadata.Image]bool{},
		ledgers:   map[history.Key]*ledger{},
	}
}

// A ledger is what is known to be committed in a partition.
type ledger struct {
	end        int64
	batches    map[int64]fingerprint // by base offset
	timestamps map[int64]time.Time   // by last offset, for the topic that has retention
	replicas   map[*replica.Partition]*progress

	// lossy holds the replicas that may have lost data, until they are back in the ISR.
	lossy map[int32]bool
	// damages are oldest first. A replica has at most one that is unmended.
	damages []*damage
	// void is set from when too many are lossy until the partition can commit again.
	void bool
	// outdated holds the replicas that have not been in the ISR since then. They may have records that were lost.
	outdated map[int32]bool
	// held is how many committed offsets each node's replica was last seen to have.
	held     map[int32]int64
	survival survival
}

type fingerprint struct {
	lastOffset  int64
	leaderEpoch int32
	checksum    uint32 // zero in a compacted log, where replicas rewrite batches in their own time
}

// progress is what was last seen of one replica in one process.
type progress struct {
	log      *log.Log
	verified int64 // its log matched the ledger up to here
	last     replica.Status
}

// A partition is one of an image's.
type partition struct {
	*metadata.Partition
	topic *metadata.Topic
	index int32
}

// partitions includes those of deleted topics, which are promised as much as the others.
func partitions(image *metadata.Image) iter.Seq[partition] {
	return func(yield func(partition) bool) {
		for stored := range image.StoredTopics() {
			topic := asNamed(stored)
			for index, state := range topic.Partitions() {
				if !yield(partition{state, topic, index}) {
					return
				}
			}
		}
	}
}

func (p partition) place() place { return place{p.topic.Name, p.index} }

// factor is the replication factor, without what a reassignment is about to add.
func (p partition) factor() int { return len(p.Replicas) - len(p.Adding) }

func (p partition) key() history.Key { return keyOf(p.topic.Name, p.topic.ID, p.index) }

func keyOf(topic string, id protocol.TopicID, index int32) history.Key {
	return history.Key(fmt.Sprintf("%s-%d#%x", topic, index, id[:4]))
}

func (m *monitor) watch() {
	for sleep(m.ctx, inspectionInterval) {
		synctest.Wait() // from here on the nodes stand still
		m.mu.Lock()
		m.peeking.Store(true)
		m.gatherImages()
		for p := range partitions(m.newest) {
			m.inspect(p)
		}
		m.peeking.Store(false)
		m.mu.Unlock()
	}
}

// image returns the newest metadata that any node has had.
func (m *monitor) image() *metadata.Image {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gatherImages()
	return m.newest
}

// find looks a partition up in the newest metadata.
func (m *monitor) find(at place) (partition, bool) {
	topic := m.image().Topic(at.topic)
	state := topic.Partition(at.index)
	return partition{state, topic, at.index}, state != nil
}

// gatherImages demands that there be one history of the metadata.
func (m *monitor) gatherImages() {
	for _, machine := range m.machines {
		n := machine.node()
		if n == nil {
			continue
		}
		image := n.Image()
		if m.compared[image] {
			continue
		}
		m.compared[image] = true
		snapshot := image.Snapshot()
		if other, ok := m.snapshots[image.Index()]; ok && !bytes.Equal(snapshot, other) {
			m.failf("metadata-forked: node %d has other metadata at index %d than a node had before", machine.id, image.Index())
		}
		m.snapshots[image.Index()] = snapshot
		if image.Index() > m.newest.Index() {
			m.checkSuccession(m.newest, image)
			m.newest = image
		}
	}
}

func (m *monitor) checkSuccession(before, after *metadata.Image) {
	m.checkLevel(before, after)
	m.countDeletions(before, after)
	// Every other check goes by the topics that exist, and would not miss one.
	for topic := range before.StoredTopics() {
		if asNamed(topic).Name != churnTopic && after.StoredTopic(topic.ID) == nil {
			m.failf("metadata-forked: topic %s is gone at index %d, and nobody deleted it", topic.Name, after.Index())
		}
	}
	for p := range partitions(after) {
		was := before.StoredTopic(p.topic.ID).Partition(p.index)
		if was != nil && p.Move != metadata.MoveManual && p.Move != was.Move {
			m.count(plannedMoves)
		}
		sameEpoch := was != nil && p.LeaderEpoch == was.LeaderEpoch
		switch {
		case p.Leader >= 0 && !slices.Contains(p.ISR, p.Leader):
			m.failf("metadata-invalid: the leader of %s is not in its ISR: %+v", p.key(), *p.Partition)
		case was == nil:
		case p.Epoch < was.Epoch, p.LeaderEpoch < was.LeaderEpoch, sameEpoch && p.Leader != was.Leader,
			p.Epoch == was.Epoch && !p.Equal(was):
			m.failf("metadata-forked: %s went from %+v to %+v", p.key(), *was, *p.Partition)
		}
	}
}

func (m *monitor) ledger(p partition) *ledger {
	key := p.key()
	if m.ledgers[key] == nil {
		m.ledgers[key] = &ledger{lossy: map[int32]bool{}}
		m.ledgers[key].forget()
	}
	return m.ledgers[key]
}

func (l *ledger) forget() {
	l.end, l.batches, l.replicas = 0, map[int64]fingerprint{}, map[*replica.Partition]*progress{}
	l.timestamps, l.held = map[int64]time.Time{}, map[int32]int64{}
}

// admitLoss is told, under mu, that a node is about to lose data, and may refuse.
//
// The promise is that nothing acknowledged is lost while fewer than min ISR replicas lose data.
// With a min ISR of one that promises nothing, so such partitions hold a fault back only if
// transactions depend on them. Beside a damaged replica one more may lose data, as long as a third
// is in sync.
func (m *monitor) admitLoss(id int32, how loss) bool {
	m.gatherImages()
	var struck, beyond []partition
	afterDamage := false
	for p := range partitions(m.newest) {
		if !slices.Contains(p.Replicas, id) {
			continue
		}
		struck = append(struck, p)
		l := m.ledger(p)
		lossy := maps.Clone(l.lossy)
		lossy[id] = true
		others := len(lossy)
		damaged := l.damaged(p)
		for _, id := range damaged {
			lossy[id] = true
		}
		switch {
		case len(damaged) > 1: // each may have the last sound copy of another's batch
			return false
		case len(lossy) < p.MinISR:
		case others < p.MinISR && slices.ContainsFunc(p.ISR, func(id int32) bool { return !lossy[id] }):
			afterDamage = afterDamage || !l.lossy[id]
		case p.MinISR > 1 && !m.plan.Reckless, m.plan.Transactions && p.topic.Name != churnTopic:
			return false
		default:
			beyond = append(beyond, p)
		}
	}
	if afterDamage {
		m.count(lossesAfterDamage)
	}
	for _, p := range struck {
		m.ledger(p).lossy[id] = true
	}
	for _, p := range beyond {
		m.logger.Warn("beyond the durability promise", "partition", p.key())
		m.ledger(p).noteSurvivors(p, how)
		m.ledger(p).void = true
		m.history.Forgive(p.key(), time.Now())
	}
	return true
}

func (m *monitor) inspect(p partition) {
	l := m.ledger(p)
	m.endWithoutWholeCopy(p, l)
	// A node that is ready has registered anew, so its place in the ISR is not left from before.
	// After a failed sync, the loss shows only once it restarts.
	maps.DeleteFunc(l.lossy, func(id int32, _ bool) bool {
		back := slices.Contains(p.ISR, id) && m.machine(id).node() != nil && !m.machine(id).metError()
		return back || !slices.Contains(p.Replicas, id)
	})
	m.checkMended(p, l)
	if l.void {
		m.checkSurvivors(p, l)
		m.resumeIfCommitting(p, l)
	}
	maps.DeleteFunc(l.outdated, func(id int32, _ bool) bool { return slices.Contains(p.ISR, id) || !slices.Contains(p.Replicas, id) })
	maps.DeleteFunc(l.held, func(id int32, _ int64) bool { return !slices.Contains(p.Replicas, id) })
	if l.void {
		return
	}
	// The first pass learns what is committed, and the second who must hold it.
	for _, id := range slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return l.outdated[id] }) {
		if r := m.machine(id).replica(p); r != nil {
			m.checkOffsets(p, id, r, l)
		}
	}
	for _, id := range p.Replicas {
		m.checkPartialCopy(p, id, l)
	}
	for _, id := range slices.Concat(p.ISR, p.ELR) {
		if r := m.machine(id).replica(p); r != nil && !l.lossy[id] && !l.isDamaged(id) {
			m.checkComplete(p, id, r, l)
		}
	}
}

func (m *monitor) checkOffsets(p partition, id int32, r *replica.Partition, l *ledger) {
	if l.replicas[r] == nil || l.replicas[r].log != r.Log() { // a repair replaces the log
		l.replicas[r] = &progress{log: r.Log()}
	}
	now, last := r.Status(), l.replicas[r].last
	l.replicas[r].last = now
	sameEpoch := last.Leading && now.Leading && last.State.LeaderEpoch == now.State.LeaderEpoch
	switch {
	case now.Offline || now.Removed || r.Log() == nil:
	case !slices.IsSorted([]int64{now.Start, now.LastStable, now.HighWatermark, now.End}):
		m.failf("offsets-disordered: %s on node %d is at %+v", p.key(), id, now.Offsets)
	case sameEpoch && now.HighWatermark < last.HighWatermark:
		m.failf("high-watermark-fell: from %d to %d on the leader of %s", last.HighWatermark, now.HighWatermark, p.key())
	default:
		m.verify(p, id, r, l, now.HighWatermark)
		l.end = max(l.end, now.HighWatermark)
		held := now.HighWatermark
		if m.plan.onDisk() {
			held = min(held, now.Synced) // a power cut may take the rest at any time
		}
		if !r.Log().Partial() || held > l.held[id] { // the log that it replaces counts too
			l.held[id] = held
		}
		if sameEpoch && now.Start > last.Start && p.topic.Name == expiringTopic {
			m.checkRetention(p, r, l, now)
		}
	}
}

// checkComplete demands that a replica which could be elected hold every committed record.
func (m *monitor) checkComplete(p partition, id int32, r *replica.Partition, l *ledger) {
	switch status := r.Status(); {
	case status.Offline || status.Removed || r.Log() == nil || l.replicas[r] == nil:
	case status.End < l.end:
		m.failf("committed-missing: %s is committed up to %d, but ends at %d on node %d: %+v",
			p.key(), l.end, status.End, id, *p.Partition)
	default:
		m.verify(p, id, r, l, l.end)
	}
}

// verify demands that a replica agree with the ledger below end, and extends the ledger.
func (m *monitor) verify(p partition, id int32, r *replica.Partition, l *ledger, end int64) {
	stored := r.Log()
	if stored == nil || l.isDamaged(id) {
		return
	}
	seen, offsets := l.replicas[r], stored.Offsets()
	next := max(min(seen.verified, offsets.End), offsets.Start)
	compacted := r.Settings().Compact
	batches, err := peek(stored, next, end)
	for _, b := range batches {
		found := fingerprint{lastOffset: b.LastOffset(), leaderEpoch: b.LeaderEpoch()}
		if !compacted {
			found.checksum = crc32.ChecksumIEEE(b)
		}
		if known, ok := l.batches[b.BaseOffset()]; ok && known != found {
			err = fmt.Errorf("offset %d holds %+v, but %+v was committed", b.BaseOffset(), found, known)
		}
		if !compacted && b.BaseOffset() > next {
			err = fmt.Errorf("offsets %d to %d are missing", next, b.BaseOffset()-1)
		}
		m.checkAcknowledged(p, b)
		l.batches[b.BaseOffset()], next = found, b.LastOffset()+1
		if p.topic.Name == expiringTopic {
			l.timestamps[b.LastOffset()] = time.UnixMilli(b.MaxTimestamp())
		}
	}
	if err != nil && stored.Err() == nil {
		m.failf("replica-diverged: %s on node %d: %v", p.key(), id, err)
	}
	seen.verified = next
}
