package sim

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Positions in a batch. The checksum leaves out the base offset, the length, the leader epoch and
// the magic byte.
const (
	baseOffsetEnd   = 8
	leaderEpochFrom = 12
	leaderEpochEnd  = 16
	checksummedFrom = 17
)

// A damage is one flipped bit in one replica. The replica counts as having lost data until the damaged
// bytes are gone from its disk and it is in sync again.
type damage struct {
	node       int32
	batch      record.Batch // as it is with the bit flipped
	position   int          // in the batch
	repairedAt time.Time    // zero while the replica is damaged
	// A fetch that is sent up to servedUntil may be answered with the damaged bytes. The bit also flips in
	// the page cache, and the broker serves recent data from there without verifying it.
	servedUntil time.Time
}

// isIn reports whether the contents of a segment have the damage.
func (d *damage) isIn(segment []byte) bool {
	if d.position < leaderEpochFrom || d.position >= leaderEpochEnd {
		return bytes.Contains(segment, d.batch)
	}
	// Compaction carries a wrong leader epoch over into what it leaves of the batch.
	for b, rest, err := record.Next(segment); err == nil; b, rest, err = record.Next(rest) {
		if b.BaseOffset() == d.batch.BaseOffset() && b.LeaderEpoch() == d.batch.LeaderEpoch() {
			return true
		}
	}
	return false
}

func (l *ledger) isDamaged(id int32) bool {
	return slices.ContainsFunc(l.damages, func(d *damage) bool { return d.node == id && d.repairedAt.IsZero() })
}

// damaged returns those of p's replicas that have yet to be repaired.
func (l *ledger) damaged(p partition) []int32 {
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return !l.isDamaged(id) })
}

// A storedBatch is a batch, and where in a file it begins.
type storedBatch struct {
	record.Batch
	path     string
	position int
}

// segments returns the paths and the contents of the segment files in a directory.
func segments(fsys vfs.FS, dir string) (paths []string, contents [][]byte) {
	files, _ := fsys.ReadDir(direct(dir)) // what cannot be read is left out
	for _, file := range files {
		if path := filepath.Join(dir, file.Name()); filepath.Ext(path) == ".log" {
			data, _ := vfs.ReadFile(fsys, direct(path))
			paths = append(paths, path)
			contents = append(contents, data)
		}
	}
	return paths, contents
}

// storedBatches returns every batch in a replica's files, including those below the log start offset.
func storedBatches(fsys vfs.FS, dir string) (batches []storedBatch) {
	paths, contents := segments(fsys, dir)
	for i, data := range contents {
		for b, rest, err := record.Next(data); err == nil; b, rest, err = record.Next(rest) {
			batches = append(batches, storedBatch{b, paths[i], len(data) - len(rest) - len(b)})
		}
	}
	return batches
}

// mayFlipBit reports whether the cluster must be able to repair damage to p. For that, no replica may have
// lost data or be damaged already. Some record must be committed too, because a broker does not replace a
// damaged log with an empty one.
func (m *monitor) mayFlipBit(p partition, l *ledger) bool {
	allRepaired := !slices.ContainsFunc(l.damages, func(d *damage) bool { return d.repairedAt.IsZero() })
	return !m.plan.Reckless && p.MinISR >= 2 && !l.beyondGuarantee &&
		len(l.lossy)+len(l.outdated) == 0 && allRepaired && l.end > 0
}

// stored returns every batch in the files of the machine's replica of p, and the replica's directory.
func (m *machine) stored(p partition) (batches []storedBatch, dir string) {
	target := m.log(p)
	if target == nil {
		return nil, ""
	}
	dir = filepath.Join(target.Dir(), p.topicPartition().String())
	return storedBatches(m.currentDisk().Mount(), dir), dir
}

// rot flips a bit in one replica.
func (m *monitor) rot(rf resolvedFault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, l := rf.partition, m.ledger(rf.partition)
	batches, dir := rf.machine.stored(p)
	if !m.mayFlipBit(p, l) || len(batches) == 0 {
		return
	}
	i := int(rf.Batch * float64(len(batches)))
	b, checkpointed := batches[i], isCheckpointed(rf.machine.currentDisk().Mount(), dir, batches[i+1:])
	position := rf.Byte % len(b.Batch)
	// Avoid the damage that no broker can detect, which docs/internals/repair.md lists: to the fields outside
	// the checksum before the followers have copied the batch, and to a base offset in a compacted log
	// that no checkpoint covers.
	compacted := p.topic.Settings["cleanup.policy"] == "compact"
	if b.LastOffset() >= l.end && position < checksummedFrom || compacted && !checkpointed && position < baseOffsetEnd {
		position += checksummedFrom
	}
	d := m.flip(rf.machine, l, b, position)
	if d != nil && position < baseOffsetEnd && !checkpointed && m.newest.Level() < format.Level2 {
		// A crash may leave this batch as the last, and at format level 1 nothing then shows that its base
		// offset is wrong.
		d.servedUntil = time.Now().Add(time.Hour)
	}
}

// isCheckpointed reports whether a log's checkpoint covers everything before the given later batches.
func isCheckpointed(fsys vfs.FS, dir string, later []storedBatch) bool {
	var laterBytes int64
	for _, b := range later {
		laterBytes += int64(len(b.Batch))
	}
	stored, err := log.Inspect(fsys, direct(dir))
	return err == nil && stored.HasCheckpoint() && stored.Unsynced() <= laterBytes
}

// rotEverywhere flips a bit in every replica, each in a different batch, so that the replicas have to
// patch each other. It avoids the last batches, where damage would look like a torn write after a crash.
func (m *monitor) rotEverywhere(rf resolvedFault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gatherImages()
	p, l := rf.partition, m.ledger(rf.partition)
	if !m.mayFlipBit(p, l) || m.newest.Level() < format.Level2 || p.topic.Name != ordersTopic {
		return
	}
	targets := map[int32]storedBatch{}
	for i, id := range p.Replicas {
		batches, _ := m.machine(id).stored(p)
		batches = slices.DeleteFunc(batches, func(b storedBatch) bool { return b.LastOffset() >= l.end })
		if len(batches) < len(l.batches) || len(batches) < 2*len(p.Replicas)+2 {
			return
		}
		targets[id] = batches[int(rf.Batch*float64(len(batches)/2))+i]
	}
	for _, id := range p.Replicas {
		m.flip(m.machine(id), l, targets[id], checksummedFrom+rf.Byte%(len(targets[id].Batch)-checksummedFrom))
	}
	m.count(allReplicasDamaged)
}

// flip flips a bit of the byte at position in b, and records the damage. It returns nil if the batch has
// just been deleted or truncated.
func (m *monitor) flip(machine *machine, l *ledger, b storedBatch, position int) *damage {
	disk := machine.currentDisk()
	if disk.Rot(b.path, int64(b.position+position)) != nil {
		return nil
	}
	data, _ := vfs.ReadFile(disk.Mount(), direct(b.path))
	if len(data) < b.position+len(b.Batch) {
		return nil
	}
	l.damages = append(l.damages, &damage{
		node: machine.id, batch: data[b.position:][:len(b.Batch)], position: position,
		servedUntil: time.Now().Add(m.plan.verifyAfter()),
	})
	machine.logger.Warn("FAULT", "what", "a bit has flipped", "file", b.path, "offset", b.BaseOffset(), "byte", position)
	m.count(bitsFlipped)
	if position < checksummedFrom {
		m.count(bitsFlippedOutsideChecksum)
	}
	return last(l.damages)
}

// noteRepairs marks a damage as repaired once its replica is in sync and the damaged bytes are gone from
// the disk. Deleting the replica is not enough, since a power cut may bring its files back.
func (m *monitor) noteRepairs(p partition, l *ledger) {
	for _, d := range l.damages {
		if !d.repairedAt.IsZero() || !slices.Contains(p.ISR, d.node) {
			continue
		}
		machine := m.machine(d.node)
		if r := machine.replica(p); r != nil && !r.Status().Offline && !machine.hasDamage(p, d) {
			d.repairedAt = time.Now()
			delete(l.replicas, r) // compare the whole log with the ledger again
			machine.logger.Info("the damaged batch is gone", "partition", p.key())
		}
	}
}

// intact returns those of p's replicas that have neither damage nor lost data.
func (l *ledger) intact(p partition) []int32 {
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return l.lossy[id] || l.isDamaged(id) })
}

// intactAreOutOfSync reports whether one replica is damaged, another has lost data, and no intact replica
// is in the ISR, the ELR or the last known ELR. The controller then does not know of a complete replica.
func (l *ledger) intactAreOutOfSync(p partition) bool {
	intact, damaged := l.intact(p), l.damaged(p)
	trusted := func(id int32) bool { return slices.Contains(slices.Concat(p.ISR, p.ELR, p.LastKnownELR), id) }
	return len(damaged) > 0 && len(damaged)+len(intact) < len(p.Replicas) && !slices.ContainsFunc(intact, trusted)
}

// endWithoutWholeCopy ends the run, without failing it, if damage and a second loss have left no replica
// with every committed record.
//
// admitLoss allows the second loss only while a third replica is in sync. But the leader may drop that
// replica from the ISR before it knows of the losses, and then commit records that only the other two
// have.
func (m *monitor) endWithoutWholeCopy(p partition, l *ledger) {
	if !l.intactAreOutOfSync(p) {
		return
	}
	end := l.end
	// A damaged replica may have committed more since the last inspection, and then gone offline.
	for _, id := range l.damaged(p) {
		if stored := m.machine(id).log(p); stored != nil {
			end = max(end, stored.Offsets().HighWatermark)
		}
	}
	isWhole := func(id int32) bool { return l.heldEnd[id] >= end || m.machine(id).hasCommittedUpTo(p, l, end) }
	if slices.ContainsFunc(l.intact(p), isWhole) {
		m.count(onlyWholeCopyOutOfSync)
		return
	}
	m.logger.Warn("no whole copy is left, so the run ends", "partition", p.key())
	m.count(runsCutShort)
	m.cancel()
}

// hasCommittedUpTo reports whether the machine's disk has the committed batch whose last offset is end-1.
// It reads the files, so the node need not be running.
func (m *machine) hasCommittedUpTo(p partition, l *ledger, end int64) bool {
	isLast := func(b storedBatch) bool {
		committed, known := l.batches[b.BaseOffset()]
		return b.LastOffset() == end-1 && (!known || committed.leaderEpoch == b.LeaderEpoch())
	}
	return slices.ContainsFunc(m.logDirs(p), func(dir string) bool {
		return slices.ContainsFunc(storedBatches(m.currentDisk().Mount(), dir), isLast)
	})
}

// checkPartialCopy checks that a new copy which replaces a damaged log cannot be elected before it has
// caught up. The damaged log may hold records that no other replica has.
func (m *monitor) checkPartialCopy(p partition, id int32, l *ledger) {
	n, stored := m.machine(id).serving(), m.machine(id).log(p)
	if n == nil || stored == nil || !stored.Partial() || stored.Offsets().End >= l.end {
		return
	}
	if l.lossy[id] && stored.Offsets().End > 0 && slices.Contains(p.LastKnownELR, id) && !slices.Contains(p.Offline, id) {
		return // it had caught up, and has since lost what was not synced, like any other log
	}
	m.count(partialCopiesSeen)
	offered := n.Replicas().LogEnd(p.topic.ID, p.index)
	if offered.State == controller.LogReadable || slices.Contains(p.ISR, id) || slices.Contains(p.ELR, id) {
		m.failf("partial-electable: %s is committed up to %d, but node %d offers a partial copy that ends at %d: %+v",
			p.key(), l.end, id, offered.End, *p.Partition)
	}
}

// logDirs lists the directories that are, or may become, a partition's log.
func (m *machine) logDirs(p partition) (paths []string) {
	deleted := topicPartition{protocol.DeletedName(p.topic.Name, p.topic.ID), p.index}
	for _, root := range m.world.plan.LogDirs {
		dirs, _ := m.currentDisk().Mount().ReadDir(direct(root))
		for _, dir := range dirs {
			name := dir.Name()
			ours := strings.HasPrefix(name, p.topicPartition().String()) || name == deleted.String()
			if ours && !strings.HasSuffix(name, "-delete") && !strings.HasSuffix(name, "-stray") {
				paths = append(paths, filepath.Join(root, name))
			}
		}
	}
	return paths
}

// hasDamage reports whether the damaged batch is still in one of the partition's logDirs.
func (m *machine) hasDamage(p partition, d *damage) bool {
	return slices.ContainsFunc(m.logDirs(p), func(dir string) bool {
		_, contents := segments(m.currentDisk().Mount(), dir)
		return slices.ContainsFunc(contents, d.isIn)
	})
}

// damageSince returns the latest damage of a node's replica that was unrepaired at any moment since the
// given time, or nil.
func (m *monitor) damageSince(r route, id int32, since time.Time) *damage {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.ledgers[r.key]; l != nil {
		for _, d := range slices.Backward(l.damages) {
			if d.node == id && (d.repairedAt.IsZero() || !d.repairedAt.Before(since)) {
				return d
			}
		}
	}
	return nil
}

// lastDamaged returns the node whose replica of p was the last to be damaged, or zero.
func (m *monitor) lastDamaged(p partition) int32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if damages := m.ledger(p).damages; len(damages) > 0 {
		return last(damages).node
	}
	return 0
}

// stillDamaged reports whether one of p's replicas has yet to be repaired.
func (m *monitor) stillDamaged(p partition) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(p.Replicas, m.ledger(p).isDamaged)
}
