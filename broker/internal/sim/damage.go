package sim

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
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

// A damage is one flipped bit in one replica. The replica counts as having lost data until the
// damaged bytes are gone from its disk and it is in sync again.
type damage struct {
	node     int32
	batch    record.Batch // as it is with the bit flipped
	position int          // in the batch
	mended   time.Time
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

// unmended returns the damage that a partition has now, or nil.
func (l *ledger) unmended() *damage {
	if len(l.damages) == 0 || !last(l.damages).mended.IsZero() {
		return nil
	}
	return last(l.damages)
}

func (l *ledger) isDamaged(id int32) bool { return l.unmended() != nil && l.unmended().node == id }

// A storedBatch is a batch, and where in a file it begins.
type storedBatch struct {
	record.Batch
	path     string
	position int
}

// segments returns the contents of the segment files in a directory, by path.
func segments(fsys vfs.FS, dir string) (paths []string, contents [][]byte) {
	files, _ := fsys.ReadDir(direct(dir)) // what cannot be read is left out
	for _, file := range files {
		if path := filepath.Join(dir, file.Name()); filepath.Ext(path) == ".log" {
			data, _ := vfs.ReadFile(fsys, direct(path))
			paths, contents = append(paths, path), append(contents, data)
		}
	}
	return paths, contents
}

// storedBatches returns all that is in a replica's files, below the start of its log too.
func storedBatches(fsys vfs.FS, dir string) (batches []storedBatch) {
	paths, contents := segments(fsys, dir)
	for i, data := range contents {
		for b, rest, err := record.Next(data); err == nil; b, rest, err = record.Next(rest) {
			batches = append(batches, storedBatch{b, paths[i], len(data) - len(rest) - len(b)})
		}
	}
	return batches
}

// rot flips a bit in one replica. Damage to every copy would need an operator, so no other replica
// may have lost data. Something must be committed too: a damaged log is not given up for an empty one.
func (m *monitor) rot(st strike) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, l, target := st.partition, m.ledger(st.partition), st.machine.log(st.partition)
	if m.plan.Reckless || p.MinISR < 2 || l.void || len(l.lossy) > 0 || l.unmended() != nil || l.end == 0 || target == nil {
		return
	}
	disk := st.machine.currentDisk()
	batches := storedBatches(disk.Mount(), filepath.Join(target.Dir(), p.place().String()))
	if len(batches) == 0 {
		return
	}
	b := batches[int(st.Batch*float64(len(batches)))]
	position := st.Byte % len(b.Batch)
	// docs/guarantees.md says what nobody can notice: a header that is damaged before the followers
	// have copied it, and a base offset that still fits a gap in a compacted log.
	compacted := p.topic.Settings["cleanup.policy"] == "compact"
	if b.LastOffset() >= l.end && position < checksummedFrom || compacted && position < baseOffsetEnd {
		position += checksummedFrom
	}
	if disk.Rot(b.path, int64(b.position+position)) != nil {
		return // the file has just been deleted
	}
	data, _ := vfs.ReadFile(disk.Mount(), direct(b.path))
	if len(data) < b.position+len(b.Batch) {
		return // or cut
	}
	l.damages = append(l.damages, &damage{node: st.machine.id, batch: data[b.position:][:len(b.Batch)], position: position})
	st.machine.logger.Warn("FAULT", "what", "a bit has flipped", "file", b.path, "offset", b.BaseOffset(), "byte", position)
	m.count(bitsFlipped)
	if position < checksummedFrom {
		m.count(bitsFlippedOutsideChecksum)
	}
}

// checkMended notes when a partition's damage is over. Deleting the replica does not end it, since
// a power cut may bring the files back.
func (m *monitor) checkMended(p partition, l *ledger) {
	d := l.unmended()
	if d == nil || !slices.Contains(p.ISR, d.node) {
		return
	}
	machine := m.machine(d.node)
	if r := machine.replica(p); r != nil && !r.Status().Offline && !machine.holds(p, d) {
		d.mended = time.Now()
		delete(l.replicas, r) // so that all of it is compared again
		machine.logger.Info("the damaged batch is gone", "partition", p.key())
	}
}

// checkIntactReplica ends a run whose second loss has gone beyond the promise after all. The replica
// that was left in sync can drop out of the ISR before the controller knows of either loss. Then no
// election waits for it, and the partition may lose records or need an operator.
func (m *monitor) checkIntactReplica(p partition, l *ledger) {
	intact := func(id int32) bool { return !l.lossy[id] && !l.isDamaged(id) }
	damaged := slices.ContainsFunc(p.Replicas, l.isDamaged)
	secondLoss := slices.ContainsFunc(p.Replicas, func(id int32) bool { return l.lossy[id] && !l.isDamaged(id) })
	if damaged && secondLoss && !slices.ContainsFunc(slices.Concat(p.ISR, p.ELR, p.LastKnownELR), intact) {
		m.logger.Warn("beyond the durability promise, so the run ends", "partition", p.key())
		m.count(runsCutShort)
		m.cancel()
	}
}

// checkPartialCopy demands that a copy which has yet to catch up stay out of every election. The
// damaged log that it replaces may hold records that no other replica has.
func (m *monitor) checkPartialCopy(p partition, id int32, l *ledger) {
	n, stored := m.machine(id).serving(), m.machine(id).log(p)
	if n == nil || stored == nil || !stored.Partial() || stored.Offsets().End >= l.end {
		return
	}
	m.count(partialCopiesSeen)
	offered := n.Replicas().LogEnd(p.topic.ID, p.index)
	if offered.State == controller.LogReadable || slices.Contains(p.ISR, id) || slices.Contains(p.ELR, id) {
		m.failf("partial-electable: %s is committed up to %d, but node %d offers a partial copy that ends at %d: %+v",
			p.key(), l.end, id, offered.End, *p.Partition)
	}
}

// holds reports whether a damage is in a directory that is, or may become, a partition's log.
func (m *machine) holds(p partition, d *damage) bool {
	fsys := m.currentDisk().Mount()
	for _, root := range m.world.plan.LogDirs {
		dirs, _ := fsys.ReadDir(direct(root))
		for _, dir := range dirs {
			name := dir.Name()
			deleted := place{protocol.DeletedName(p.topic.Name, p.topic.ID), p.index}
			if !strings.HasPrefix(name, p.place().String()) && name != deleted.String() ||
				strings.HasSuffix(name, "-delete") || strings.HasSuffix(name, "-stray") {
				continue
			}
			_, contents := segments(fsys, filepath.Join(root, name))
			if slices.ContainsFunc(contents, d.isIn) {
				return true
			}
		}
	}
	return false
}

// damageSince returns a damage that a node's replica has had at any moment since a time, or nil.
func (m *monitor) damageSince(r route, id int32, since time.Time) *damage {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.ledgers[r.key]; l != nil {
		for _, d := range l.damages {
			if d.node == id && (d.mended.IsZero() || !d.mended.Before(since)) {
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

// stillDamaged reports whether one of p's replicas has yet to be mended.
func (m *monitor) stillDamaged(p partition) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(p.Replicas, m.ledger(p).isDamaged)
}
