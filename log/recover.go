package log

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// ErrNoTopicID means that nothing in a partition's directory says which topic it belongs to.
var ErrNoTopicID = errors.New("the directory has no topic id")

// A Recovery opens a log from its directory, like Kafka's LogLoader. The caller gets one from [Identify],
// uses its ID to look up the log's [History], and calls Run once. The directory's journal must be open by
// then. Nobody else can see the log until Run returns, so a Recovery reads and sets the log's fields
// without locks.
//
// Run takes these steps:
//
//  1. It completes a compaction swap or a reset that the checkpoint names as its intent.
//  2. It loads the checkpoint, and compares the sizes of the data files with it. It reads no batch below
//     the recovery point, unless damage was recorded there or an index must be rebuilt. Without a
//     checkpoint, the whole log counts as the tail.
//  3. It scans the tail. Where a segment ends early or has a flaw, it writes back what the journal has for
//     that position, and scans on.
//  4. If a flaw remains, truncateTail decides between a torn write, which is truncated, and damage, which
//     leaves the log offline.
//  5. It deletes files that belong to no segment, and rebuilds missing indexes.
//  6. It rewrites in place the batches that are not known to be synced: see rewriteTail.
//  7. It truncates a last batch whose leader epoch or base offset may be damaged: see [jump].
//
// A recovery never truncates the log because of a read error. It can be interrupted at any step and run
// again.
type Recovery struct {
	log          *Log
	partitionDir *partitionDir

	saved             *checkpoint.Checkpoint // nil if there is none
	savedErr          error                  // why saved is nil
	topicIDFileIntact bool                   // partition.metadata is valid, and agrees with the checkpoint

	paths     map[string]bool // of all files in the directory
	sizes     map[int64]int64 // of the data files, by base offset
	dirSynced bool
	replay    journalReplay
	outcome   Outcome

	// No checksum covers a batch's leader epoch. If the scan stops at a batch whose epoch falls, and only
	// the batch before it had the higher epoch, either of the two may be the damaged one. Run then
	// truncates both.
	lastBeganEpoch bool // the last accepted batch began a leader epoch
	epochConflict  bool // the batch after it has a lower epoch, and would fit without it

	lastJump   *jump // the last one that the scan accepted, or nil
	endsInJump bool  // lastJump is the last batch that the scan accepted
}

// Identify reads the topic id in a partition's directory, and returns a Recovery that has not been run. It
// changes nothing.
func Identify(dir *Dir, topic string, partition int32) (*Recovery, error) {
	id := ID{Topic: topic, Partition: partition}
	r := &Recovery{partitionDir: &partitionDir{logDir: dir, path: filepath.Join(dir.Path, id.String())}}
	r.saved, _, r.savedErr = checkpoint.Read(dir.FS, r.partitionDir.path)
	if errors.Is(r.savedErr, vfs.ErrNewer) {
		return nil, r.savedErr
	}
	text, err := vfs.ReadFile(dir.FS, r.partitionDir.file(topicIDFile))
	id.TopicID, r.topicIDFileIntact = parseTopicID(text)
	switch {
	case r.saved != nil: // the checkpoint has a checksum, so it overrules partition.metadata
		r.topicIDFileIntact = r.topicIDFileIntact && id.TopicID == r.saved.TopicID
		id.TopicID = r.saved.TopicID
		r.partitionDir.moves = r.saved.Moves
	case r.topicIDFileIntact:
	case err != nil && !vfs.IsLost(err):
		return nil, err
	case !vfs.IsLost(r.savedErr):
		return nil, r.savedErr
	default:
		return nil, ErrNoTopicID
	}
	r.log = newLog(id, dir)
	r.log.partitionDir.Store(r.partitionDir)
	if err := r.log.partial.load(r.partitionDir); err != nil {
		return nil, err
	}
	return r, nil
}

// IsDisposable reports whether a file in a partition's directory can be deleted without loss: it is empty,
// or is one of the small files that Create writes.
func IsDisposable(file fs.FileInfo) bool {
	name := strings.TrimSuffix(file.Name(), vfs.TempSuffix)
	return !file.IsDir() && (file.Size() == 0 || name == topicIDFile || name == partialFile)
}

// ID names the log.
func (r *Recovery) ID() ID { return r.log.id }

// An Outcome says whether a recovered log may have lost records.
type Outcome uint8

const (
	// Intact means that nothing is known to be missing.
	Intact Outcome = iota
	// MayBeIncomplete means that the log is offline, or has lost the checkpoint that said how long it was.
	MayBeIncomplete
	// Truncated means that the log is in use, and that a torn or damaged end was removed.
	Truncated
)

// Run recovers the log and returns it. If the recovery fails, the log is returned offline.
func (r *Recovery) Run(history History) (Handle, Outcome) {
	l := r.log
	l.syncs.everSynced = r.topicIDFileIntact && (r.saved != nil || history.InCatalog)
	if history.Partial {
		l.partial.partial.Store(true)
	}
	if r.checkpointDamaged() {
		l.logger.Warn("checkpoint is damaged, so the whole log is scanned", "dir", r.partitionDir.path)
	}
	err := r.savedErr
	if err == nil || vfs.IsLost(err) {
		err = r.recover()
	}
	if err == nil && r.epochConflict {
		err = l.Truncate(l.epochs[len(l.epochs)-1].Offset)
	}
	if err == nil {
		err = r.checkLastJump()
	}
	if err == nil {
		err = r.finishReplay()
	}
	if err == nil {
		return Handle{l}, r.outcome
	}
	r.abandonReplay(err)
	l.logger.Error("partition is offline", "dir", r.partitionDir.path, "err", err)
	l.status = status{
		health: healthAfter(err), err: fmt.Errorf("%w: %w", ErrOffline, err), damageRecorded: true,
		endUnknown: !r.scannedAll(),
	}
	if isCorrupt(err) {
		Handle{l}.logDamage()
	}
	return Handle{l}, MayBeIncomplete
}

// scannedAll reports whether a failed recovery got as far as the log's last record, so that the log end
// offset is right.
func (r *Recovery) scannedAll() bool {
	if len(r.log.segments.all) == 0 || r.log.journal.unreplayed || r.listFiles() != nil {
		return false
	}
	last := r.log.segments.active().Summary()
	for base, size := range r.sizes {
		if base > last.Base && size > 0 || base == last.Base && size > last.Size {
			return false
		}
	}
	return true
}

func (r *Recovery) checkpointDamaged() bool { return errors.Is(r.savedErr, vfs.ErrDamaged) }

// recover runs steps 1 to 6 of the list at [Recovery].
func (r *Recovery) recover() error {
	if err := r.completeIntent(); err != nil {
		return err
	}
	if err := r.listFiles(); err != nil {
		return err
	}
	adopt := r.loadCheckpoint
	if r.saved == nil {
		adopt = r.startWithoutCheckpoint
	}
	for _, step := range []func() error{
		adopt, r.loadJumpFile, r.checkRecordedDamage, r.beginReplay, r.scanTail, r.loadSyncedOffsets, r.removeOrphanFiles,
		r.checkIndexes, r.rewriteTail,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	l := r.log
	l.offsets.start = min(l.offsets.start, l.offsets.end)
	l.offsets.highWatermark = l.offsets.clamp(l.offsets.highWatermark)
	l.offsets.flushed = l.offsets.end
	l.segments.set(l.segments.all) // computes their total size
	if !r.topicIDFileIntact {
		l.unsaved.markUrgent() // the checkpoint's sync writes partition.metadata again
	}
	return nil
}

// syncDirOnce must precede any change of files that relies on the checkpoint. The last process may have
// renamed the checkpoint into place without syncing the directory. A power cut could then bring back an
// older checkpoint, but not the files that it describes.
func (r *Recovery) syncDirOnce() error {
	if r.dirSynced {
		return nil
	}
	r.dirSynced = true
	return r.partitionDir.syncDir()
}

// completeIntent finishes the change of files that the checkpoint has committed to, if there is one.
func (r *Recovery) completeIntent() error {
	if r.saved == nil || r.saved.Intent.Kind == checkpoint.NoIntent {
		return nil
	}
	if err := r.syncDirOnce(); err != nil {
		return err
	}
	what := r.saved.Intent
	return r.log.checkpoints.completeIntent(r.partitionDir, r.saved, func() error {
		if what.Kind == checkpoint.Reset {
			return r.partitionDir.resetFiles(what.Base)
		}
		err := r.partitionDir.logDir.FS.Rename(r.partitionDir.segmentFile(what.Base, segment.CleanedSuffix),
			r.partitionDir.segmentFile(what.Base, segment.LogSuffix))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // it was done already
		}
		return err
	})
}

func (r *Recovery) listFiles() (err error) {
	r.paths, r.sizes, err = listSegmentFiles(r.partitionDir.logDir.FS, r.partitionDir.path)
	return err
}

// listSegmentFiles returns the paths of all files, and the sizes of the data files by base.
func listSegmentFiles(fsys vfs.FS, dir string) (paths map[string]bool, sizes map[int64]int64, err error) {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	paths, sizes = map[string]bool{}, map[int64]int64{}
	for _, entry := range entries {
		paths[filepath.Join(dir, entry.Name())] = true
		if base, suffix, _ := segment.ParseName(entry.Name()); suffix == segment.LogSuffix {
			info, err := entry.Info()
			if err != nil {
				return nil, nil, err
			}
			sizes[base] = info.Size()
		}
	}
	return paths, sizes, nil
}

// checkRecordedDamage keeps the log offline while the damage that its checkpoint records is still there.
// Once that is gone, it asks for a new checkpoint without the record.
func (r *Recovery) checkRecordedDamage() error {
	if r.saved == nil || len(r.saved.DamagedSegments) == 0 {
		return nil
	}
	_, found, err := knownDamage(r.partitionDir)
	if len(found) > 0 {
		return corruptAt(found[0])
	}
	r.log.unsaved.markUrgent()
	return err
}

func (r *Recovery) has(base int64, suffix string) bool {
	return r.paths[r.partitionDir.segmentFile(base, suffix)]
}

func (r *Recovery) corrupt(base, position int64, reason string) error {
	return &CorruptError{Path: r.partitionDir.segmentFile(base, segment.LogSuffix), Position: position, Reason: reason}
}

// loadCheckpoint restores the log's state at the recovery point. Every segment that the checkpoint lists
// must have its full size, and only the last may have grown.
func (r *Recovery) loadCheckpoint() error {
	c := r.saved
	for i, sum := range c.Segments {
		switch size, ok := r.sizes[sum.Base]; {
		case !ok:
			return r.corrupt(sum.Base, 0, "the file is missing")
		case size < sum.Size:
			return r.corrupt(sum.Base, size, "the file ends before the data that was synced")
		case size > sum.Size && i < len(c.Segments)-1:
			return r.corrupt(sum.Base, sum.Size, grown)
		}
		r.log.segments.all = append(r.log.segments.all, r.partitionDir.openSegment(sum))
		if sum.TxnIndex.Bytes > 0 {
			r.log.transactions.abortsEnd = sum.Next
		}
	}
	l := r.log
	l.offsets = offsets{start: c.Start, highWatermark: c.HighWatermark, end: c.RecoveryPoint()}
	l.syncs.end = c.RecoveryPoint()
	l.checkpoints.init(c)
	l.epochs = slices.Clone(c.Epochs)
	l.compaction.progress = c.Compaction
	l.transactions.unreplicated = c.Unreplicated
	var err error
	l.producers, err = producer.Restore(c.Producers, c.Seen, nowMillis())
	return err
}

// startWithoutCheckpoint prepares to scan the whole log, from its first segment.
func (r *Recovery) startWithoutCheckpoint() (err error) {
	var base int64
	if bases := r.bases(); len(bases) > 0 {
		// A log that never had a checkpoint began at offset 0. If its first file starts later, the files
		// before it were lost, and the scan must see that hole. Only a log that shows signs of an earlier
		// checkpoint starts at its first file.
		if r.log.syncs.everSynced || r.checkpointDamaged() || r.has(bases[0], segment.IndexSuffix) {
			base = bases[0]
		}
	}
	first := r.partitionDir.openSegment(segment.Empty(base))
	if _, ok := r.sizes[base]; !ok {
		first, err = r.partitionDir.createSegment(base, segment.LogSuffix)
		if err != nil {
			return err
		}
	}
	r.log.segments.all = []*segment.Segment{first}
	r.log.offsets.start, r.log.offsets.end, r.log.syncs.end = base, base, base
	lostCheckpoint := r.log.syncs.everSynced || r.checkpointDamaged()
	if lostCheckpoint {
		r.outcome = MayBeIncomplete
	}
	r.log.unsaved = unsaved{touched: lostCheckpoint, urgent: r.checkpointDamaged()}
	r.log.producers, _, err = r.log.readSnapshot(base)
	// Compaction may have removed the markers of transactions that the snapshot shows as open. Those that
	// still have batches in the log are opened again by the scan.
	r.log.producers.ForgetOpen()
	return err
}

func (r *Recovery) bases() []int64 { return slices.Sorted(maps.Keys(r.sizes)) }

// scanTail applies the batches beyond the recovery point, segment by segment, up to the first flaw.
func (r *Recovery) scanTail() error {
	active := r.log.segments.active()
	later := slices.DeleteFunc(r.bases(), func(base int64) bool { return base <= active.Base() })
	for {
		flaw, err := r.scanSegment(active)
		if err != nil {
			return err
		}
		// A file that starts below the scanned end was merged by compaction, and not yet deleted.
		later = slices.DeleteFunc(later, func(base int64) bool { return base < r.log.offsets.end })
		if flaw == nil && len(later) == 0 {
			return nil
		}
		if sum := active.Summary(); flaw == nil && !continues(sum, later[0]) {
			flaw = r.corrupt(sum.Base, sum.Size, "the next segment does not start where this one ends")
		}
		if flaw != nil {
			return r.truncateTail(flaw, later)
		}
		active.Seal()
		active = r.partitionDir.openSegment(segment.Empty(later[0]))
		r.log.segments.all = append(r.log.segments.all, active)
		later = later[1:]
		r.log.snapshotProducers(active.Base())
		r.log.unsaved.markUrgent()
	}
}

// continues reports whether a segment at base can follow the previous one; see Log.write.
func continues(previous segment.Summary, base int64) bool {
	return base == previous.Next || (previous.Size == 0 && base-previous.Next > segment.MaxSpan/2)
}

// scanSegment scans a segment's file. Each time the scan stops, it writes back what the journal has for
// that position and goes on, until the journal has nothing more.
func (r *Recovery) scanSegment(s *segment.Segment) (flaw, err error) {
	for replayed := true; replayed && err == nil; {
		flaw, err = r.scanFile(s)
		if err == nil {
			replayed, err = r.replayAtEnd(s)
		}
	}
	return flaw, err
}

// scanFile applies the batches that the file has beyond the segment's known size. It returns the flaw at
// which it stopped, or nil at the end of the file.
func (r *Recovery) scanFile(s *segment.Segment) (flaw, err error) {
	r.epochConflict = false
	now := nowMillis()
	return s.Recover(r.sizes[s.Base()], now, func(b record.Batch) bool {
		epochs, end := r.log.epochs, r.log.offsets.end
		if checkFollows(b, end, epochs.last(end)) != nil {
			r.epochConflict = r.lastBeganEpoch && checkFollows(b, end, epochs.previous()) == nil
			return false
		}
		r.lastBeganEpoch = b.LeaderEpoch() > epochs.last(end)
		j, jumps := jumpOf(b, end, epochs.last(end))
		r.endsInJump = jumps
		if jumps {
			r.lastJump = new(j)
		}
		r.log.applyBatchLocked(b, now)
		r.log.unsaved.add(int64(b.Size()), now)
		return true
	})
}

// truncateTail handles the flaw at which the scan has stopped. If a crash can explain it, the log is
// truncated there and the later segments are deleted. Otherwise it returns the damage as an error.
func (r *Recovery) truncateTail(flaw error, later []int64) error {
	if r.checkpointDamaged() && len(later) > 0 {
		return flaw // without a checkpoint, nothing shows that the later segments were unsynced
	}
	if err := r.checkReachesSynced(flaw); err != nil {
		return err
	}
	if err := r.checkTorn(); err != nil {
		return err
	}
	r.log.logger.Warn("cutting the unsynced end of the log",
		"end", r.log.offsets.end, "later_segments", len(later), "flaw", flaw)
	r.outcome = Truncated
	r.log.checkpoints.dropped = later
	if err := r.syncDirOnce(); err != nil {
		return err
	}
	if err := r.log.checkpoints.removeDropped(r.partitionDir); err != nil {
		return err
	}
	return r.log.segments.active().TruncateFile()
}

// checkTorn returns an error unless a crash can have left the flaw at which the scan has stopped. After any
// other flaw the later batches may have been synced and acknowledged, so the log must be repaired and not
// truncated.
func (r *Recovery) checkTorn() error {
	stored, err := Inspect(r.partitionDir.logDir.FS, r.partitionDir.path)
	if err != nil {
		return err
	}
	found, err := stored.tailDamage()
	if len(found) > 0 && found[0].Path == r.partitionDir.segmentFile(r.log.segments.active().Base(), segment.LogSuffix) {
		return corruptAt(found[0])
	}
	return err
}

// removeOrphanFiles deletes the files of segments that are not part of the log, and temporary files.
func (r *Recovery) removeOrphanFiles() error {
	removed := false
	for _, path := range slices.Sorted(maps.Keys(r.paths)) {
		base, suffix, _ := segment.ParseName(filepath.Base(path))
		switch suffix {
		case segment.LogSuffix, segment.IndexSuffix, segment.TimeIndexSuffix, segment.TxnIndexSuffix,
			segment.SnapshotSuffix:
			if r.log.segments.all[segmentAt(r.log.segments.all, base)].Base() == base {
				continue
			}
		case segment.CleanedSuffix, segment.SnapshotSuffix + vfs.TempSuffix:
		default:
			continue // not ours
		}
		if err := r.syncDirOnce(); err != nil {
			return err
		}
		if err := r.partitionDir.logDir.FS.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return r.partitionDir.syncDir() // before the file names are used again
}

// checkIndexes rebuilds the indexes that are missing, or that an unfinished compaction may have
// overwritten. Other damage is found when an index is first used.
func (r *Recovery) checkIndexes() error {
	if r.saved == nil {
		return nil
	}
	for i, sum := range r.saved.Segments {
		complete := r.has(sum.Base, segment.IndexSuffix) && r.has(sum.Base, segment.TimeIndexSuffix)
		if sum.Size == 0 || (complete && !r.has(sum.Base, segment.CleanedSuffix)) {
			continue
		}
		if err := r.log.segments.all[i].LoadIndexes(); err != nil {
			return err
		}
		r.log.unsaved.markUrgent()
	}
	return nil
}

// rewriteTail writes the batches that are not known to be synced over themselves, so that the next sync
// sends them to the disk. If a sync failed in the last process, the page cache may have data that the disk
// lacks, in pages that the kernel treats as clean.
func (r *Recovery) rewriteTail() error {
	for _, s := range r.log.segments.from(r.log.syncs.end) {
		if err := s.Rewrite(r.log.syncs.end); err != nil && !IsExhaustion(err) {
			return err
		}
	}
	return nil
}
