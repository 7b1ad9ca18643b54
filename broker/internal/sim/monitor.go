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

// A monitor looks inside the nodes, and checks the invariants that must hold between them at every moment.
//
// Every inspectionInterval it waits until all other goroutines are blocked. It then checks that the nodes
// agree on the metadata, and compares each replica with its partition's ledger: see inspect.
//
// A fault that may destroy data must call admitLoss first. That is how the monitor knows which replicas
// may lack committed records.
type monitor struct {
	*world
	handovers  *handoverCheck
	peeking    atomic.Bool // set during an inspection, whose reads must meet no fault
	raiseAsked atomic.Bool // an operator has asked for a higher format level

	// mu protects the fields below, and is taken before a machine's. It is held across synctest.Wait, so
	// it cannot be a sync.Mutex: Wait would never return while another goroutine waited for one.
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

// A ledger is the monitor's own record of what is committed in a partition, and of which replicas have
// lost data. A batch is entered when it is first seen below a replica's high watermark. From then on,
// every replica that has its offsets must have the same batch there, and every replica that could be
// elected must have it.
type ledger struct {
	end        int64                 // the highest high watermark that any replica was seen to have
	batches    map[int64]fingerprint // by base offset
	timestamps map[int64]time.Time   // by last offset, for the topic that has retention
	replicas   map[*replica.Partition]*replicaProgress

	// lossy holds the replicas that may have lost data, until they are back in the ISR.
	lossy map[int32]bool
	// damages are oldest first. A replica has at most one that is not repaired.
	damages []*damage
	// beyondGuarantee is set from when too many replicas have lost data until the partition can commit
	// again.
	beyondGuarantee bool
	// outdated holds the replicas that have not been in the ISR since beyondGuarantee was cleared. They
	// may still have records that the partition has lost.
	outdated map[int32]bool
	// heldEnd is, for each node, the offset up to which its replica was last seen to have the committed
	// records.
	heldEnd   map[int32]int64
	surviving survivingPrefix
}

type fingerprint struct {
	lastOffset  int64
	leaderEpoch int32
	checksum    uint32 // zero in a compacted log, where replicas rewrite batches in their own time
}

// replicaProgress is what the monitor last saw of one replica in one process.
type replicaProgress struct {
	log      *log.Log
	verified int64 // its log matched the ledger up to here
	last     replica.Status
}

// A partition is one partition's state in a metadata image, with its topic and its index.
type partition struct {
	*metadata.Partition
	topic *metadata.Topic
	index int32
}

// partitions yields every partition of an image. It includes those of deleted topics, since they have the
// same guarantees until they are purged.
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

func (p partition) topicPartition() topicPartition { return topicPartition{p.topic.Name, p.index} }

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
func (m *monitor) find(tp topicPartition) (partition, bool) {
	topic := m.image().Topic(tp.topic)
	state := topic.Partition(tp.index)
	return partition{state, topic, tp.index}, state != nil
}

// gatherImages updates newest from the nodes. It checks that all nodes have the same metadata at each
// index.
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
	// The other checks look only at the topics that exist, so they would not notice that one has vanished.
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
	l.end = 0
	l.batches = map[int64]fingerprint{}
	l.timestamps = map[int64]time.Time{}
	l.replicas = map[*replica.Partition]*replicaProgress{}
	l.heldEnd = map[int32]int64{}
}

// admitLoss decides whether a node may lose data now, and if so records the loss in the ledgers. The
// caller must hold mu, and keep it until the fault has taken effect.
//
// A loss is allowed if it leaves every partition of the node within the guarantee, which holds while fewer
// than min ISR replicas have lost data. A damaged replica counts as one of them, but one more loss is
// allowed beside it as long as a third replica is in sync.
//
// A loss beyond the guarantee is allowed in a reckless plan, and for a partition whose min ISR is 1, which
// has no guarantee. It is never allowed for a partition that transactions depend on.
func (m *monitor) admitLoss(id int32, how loss) bool {
	m.gatherImages()
	var affected, beyond []partition
	afterDamage := false
	for p := range partitions(m.newest) {
		if !slices.Contains(p.Replicas, id) {
			continue
		}
		affected = append(affected, p)
		l := m.ledger(p)
		lossy := maps.Clone(l.lossy)
		lossy[id] = true
		others := len(lossy)
		damaged := l.damaged(p)
		for _, id := range damaged {
			lossy[id] = true
		}
		switch {
		case len(damaged) > 1: // each may have the last intact copy of another's damaged batch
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
	for _, p := range affected {
		m.ledger(p).lossy[id] = true
	}
	for _, p := range beyond {
		m.logger.Warn("beyond the durability guarantee", "partition", p.key())
		m.ledger(p).noteSurvivors(p, how)
		m.ledger(p).beyondGuarantee = true
		m.history.AllowLoss(p.key(), time.Now())
	}
	return true
}

// inspect updates a partition's ledger, and checks each of its replicas against that.
func (m *monitor) inspect(p partition) {
	l := m.ledger(p)
	m.endWithoutWholeCopy(p, l)
	// A replica has made up for its loss once it is in the ISR and its node is ready. A ready node has
	// registered again, so its ISR membership is not left over from before the loss. A node that met an
	// I/O error has to restart first, because only then does the loss from a failed sync show.
	maps.DeleteFunc(l.lossy, func(id int32, _ bool) bool {
		back := slices.Contains(p.ISR, id) && m.machine(id).node() != nil && !m.machine(id).metError()
		return back || !slices.Contains(p.Replicas, id)
	})
	m.noteRepairs(p, l)
	if l.beyondGuarantee {
		m.checkSurvivors(p, l)
		m.resumeIfCommitting(p, l)
	}
	maps.DeleteFunc(l.outdated, func(id int32, _ bool) bool { return slices.Contains(p.ISR, id) || !slices.Contains(p.Replicas, id) })
	maps.DeleteFunc(l.heldEnd, func(id int32, _ int64) bool { return !slices.Contains(p.Replicas, id) })
	if l.beyondGuarantee {
		return
	}
	// First learn from all replicas what is committed. Then check that those which could be elected have
	// it.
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
		l.replicas[r] = &replicaProgress{log: r.Log()}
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
		if !r.Log().Partial() || held > l.heldEnd[id] { // the log that a partial copy replaces still counts
			l.heldEnd[id] = held
		}
		if sameEpoch && now.Start > last.Start && p.topic.Name == expiringTopic {
			m.checkRetention(p, r, l, now)
		}
	}
}

// checkComplete checks that a replica which could be elected has every committed record.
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

// verify checks that a replica agrees with the ledger below end, and adds new batches to the ledger.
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
		l.batches[b.BaseOffset()] = found
		next = b.LastOffset() + 1
		if p.topic.Name == expiringTopic {
			l.timestamps[b.LastOffset()] = time.UnixMilli(b.MaxTimestamp())
		}
	}
	if err != nil && stored.Err() == nil {
		m.failf("replica-diverged: %s on node %d: %v", p.key(), id, err)
	}
	seen.verified = next
}
