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

// A Recovery brings a log back from its directory. Nobody else can see the log until Run returns,
// so it takes no locks.
type Recovery struct {
	log   *Log
	place *place

	saved      *checkpoint.Checkpoint // nil if there is none
	savedErr   error                  // why there is none
	identified bool                   // the topic id's own file is intact

	names       map[string]bool // paths of its files
	sizes       map[int64]int64 // of the data files, by base
	namesSynced bool
	replay      journalReplay
	outcome     Outcome

	// No checksum covers a batch's leader epoch. If the scan ends where the epoch falls, and only the
	// batch before had the higher one, either of the two may be damaged.
	raisedEpoch   bool // the last batch that the scan took began an epoch
	doubtfulEpoch bool // and the next one contradicts it

	lastJump   *jump // that the scan took
	endsInJump bool  // that was its last batch
}

// Identify reads whose log a partition's directory holds. It changes nothing.
func Identify(dir *Dir, topic string, partition int32) (*Recovery, error) {
	id := ID{Topic: topic, Partition: partition}
	r := &Recovery{place: &place{dir: dir, path: filepath.Join(dir.Path, id.String())}}
	r.saved, _, r.savedErr = checkpoint.Read(dir.FS, r.place.path)
	if errors.Is(r.savedErr, vfs.ErrNewer) {
		return nil, r.savedErr
	}
	text, err := vfs.ReadFile(dir.FS, r.place.file(topicIDFile))
	id.TopicID, r.identified = parseTopicID(text)
	switch {
	case r.saved != nil: // which, unlike the text, has a checksum
		r.identified = r.identified && id.TopicID == r.saved.TopicID
		id.TopicID, r.place.moves = r.saved.TopicID, r.saved.Moves
	case r.identified:
	case err != nil && !vfs.IsLost(err):
		return nil, err
	case !vfs.IsLost(r.savedErr):
		return nil, r.savedErr
	default:
		return nil, ErrNoTopicID
	}
	r.log = newLog(id, dir)
	r.log.place.Store(r.place)
	if err := r.log.partial.load(r.place); err != nil {
		return nil, err
	}
	return r, nil
}

// HoldsNothing reports that a file is one that Create makes, and has no records or none that
// anybody could miss.
func HoldsNothing(file fs.FileInfo) bool {
	name := strings.TrimSuffix(file.Name(), vfs.TempSuffix)
	return !file.IsDir() && (file.Size() == 0 || name == topicIDFile || name == partialFile)
}

// ID names the log.
func (r *Recovery) ID() ID { return r.log.id }

// An Outcome says what a recovery has made of a log.
type Outcome uint8

const (
	// Whole means that nothing is known to be missing.
	Whole Outcome = iota
	// Incomplete means that the log is offline, or has lost the checkpoint that said how long it was.
	Incomplete
	// Cut means that the log is in use, less an end that was torn or damaged.
	Cut
)

// Run returns the log, in use or offline.
func (r *Recovery) Run(past Past) (Handle, Outcome) {
	l := r.log
	l.syncs.established = r.identified && (r.saved != nil || past.Listed)
	if past.OldCopy {
		l.partial.partial.Store(true)
	}
	if r.checkpointDamaged() {
		l.logger.Warn("checkpoint is damaged, so the whole log is scanned", "dir", r.place.path)
	}
	err := r.savedErr
	if err == nil || vfs.IsLost(err) {
		err = r.recover()
	}
	if err == nil && r.doubtfulEpoch {
		err = l.Truncate(l.epochs[len(l.epochs)-1].Offset)
	}
	if err == nil {
		err = r.settleLastJump()
	}
	if err == nil {
		err = r.finishReplay()
	}
	if err == nil {
		return Handle{l}, r.outcome
	}
	r.abandonReplay(err)
	l.logger.Error("partition is offline", "dir", r.place.path, "err", err)
	l.status = status{
		health: healthAfter(err), err: fmt.Errorf("%w: %w", ErrOffline, err), damageRecorded: true,
		endUnknown: !r.scannedAll(),
	}
	if isCorrupt(err) {
		Handle{l}.reportDamage()
	}
	return Handle{l}, Incomplete
}

// scannedAll reports that a recovery which has failed has seen the last record of the log all the same.
func (r *Recovery) scannedAll() bool {
	if len(r.log.segments.all) == 0 || r.log.journal.unreplayed || r.list() != nil {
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

func (r *Recovery) recover() error {
	if err := r.fulfilIntent(); err != nil {
		return err
	}
	if err := r.list(); err != nil {
		return err
	}
	adopt := r.adoptCheckpoint
	if r.saved == nil {
		adopt = r.adoptFirstFile
	}
	for _, step := range []func() error{
		adopt, r.loadJumpNote, r.checkSuspects, r.beginReplay, r.scanTail, r.adoptSynced, r.removeStrays,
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
	l.segments.set(l.segments.all) // which counts their bytes
	if !r.identified {
		l.unsaved.urge() // which restores the topic id's file
	}
	return nil
}

// syncNames must precede any change that relies on the checkpoint, whose name the last process may
// not have synced: a power cut could otherwise bring back an older one, but not its files.
func (r *Recovery) syncNames() error {
	if r.namesSynced {
		return nil
	}
	r.namesSynced = true
	return r.place.syncNames()
}

func (r *Recovery) fulfilIntent() error {
	if r.saved == nil || r.saved.Intent.Kind == checkpoint.NoIntent {
		return nil
	}
	if err := r.syncNames(); err != nil {
		return err
	}
	what := r.saved.Intent
	return r.log.checkpoints.fulfil(r.place, r.saved, func() error {
		if what.Kind == checkpoint.Reset {
			return r.place.wipe(what.Base)
		}
		err := r.place.dir.FS.Rename(r.place.segmentFile(what.Base, segment.CleanedSuffix),
			r.place.segmentFile(what.Base, segment.LogSuffix))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // it was done already
		}
		return err
	})
}

func (r *Recovery) list() (err error) {
	r.names, r.sizes, err = listSegmentFiles(r.place.dir.FS, r.place.path)
	return err
}

// listSegmentFiles returns the paths of all files, and the sizes of the data files by base.
func listSegmentFiles(fsys vfs.FS, dir string) (names map[string]bool, sizes map[int64]int64, err error) {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	names, sizes = map[string]bool{}, map[int64]int64{}
	for _, entry := range entries {
		names[filepath.Join(dir, entry.Name())] = true
		if base, suffix, _ := segment.ParseName(entry.Name()); suffix == segment.LogSuffix {
			info, err := entry.Info()
			if err != nil {
				return nil, nil, err
			}
			sizes[base] = info.Size()
		}
	}
	return names, sizes, nil
}

// checkSuspects keeps a log offline for as long as the damage that it was known to have is there.
func (r *Recovery) checkSuspects() error {
	if r.saved == nil || len(r.saved.Suspects) == 0 {
		return nil
	}
	_, found, err := knownDamage(r.place)
	if len(found) > 0 {
		return corruptAt(found[0])
	}
	r.log.unsaved.urge()
	return err
}

func (r *Recovery) has(base int64, suffix string) bool {
	return r.names[r.place.segmentFile(base, suffix)]
}

func (r *Recovery) corrupt(base, position int64, reason string) error {
	return &CorruptError{Path: r.place.segmentFile(base, segment.LogSuffix), Position: position, Reason: reason}
}

// adoptCheckpoint takes the log as far as the checkpoint goes, all of which must be there.
func (r *Recovery) adoptCheckpoint() error {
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
		r.log.segments.all = append(r.log.segments.all, r.place.openSegment(sum))
		if sum.TxnIndex.Bytes > 0 {
			r.log.transactions.abortsEnd = sum.Next
		}
	}
	l := r.log
	l.offsets = offsets{start: c.Start, highWatermark: c.HighWatermark, end: c.End()}
	l.syncs.end = c.End()
	l.checkpoints.adopt(c)
	l.epochs, l.compaction.marks = slices.Clone(c.Epochs), c.Compaction
	l.transactions.unreplicated = c.Unreplicated
	var err error
	l.producers, err = producer.Restore(c.Producers, c.Seen, nowMillis())
	return err
}

// adoptFirstFile prepares to scan everything.
func (r *Recovery) adoptFirstFile() (err error) {
	var base int64
	if bases := r.bases(); len(bases) > 0 {
		// A log that was never synced began at 0, and a later first file means a hole.
		if r.log.syncs.established || r.checkpointDamaged() || r.has(bases[0], segment.IndexSuffix) {
			base = bases[0]
		}
	}
	first := r.place.openSegment(segment.Empty(base))
	if _, ok := r.sizes[base]; !ok {
		first, err = r.place.createSegment(base, segment.LogSuffix)
		if err != nil {
			return err
		}
	}
	r.log.segments.all = []*segment.Segment{first}
	r.log.offsets.start, r.log.offsets.end, r.log.syncs.end = base, base, base
	lostCheckpoint := r.log.syncs.established || r.checkpointDamaged()
	if lostCheckpoint {
		r.outcome = Incomplete
	}
	r.log.unsaved = unsaved{touched: lostCheckpoint, urgent: r.checkpointDamaged()}
	r.log.producers, _, err = r.log.readSnapshot(base)
	r.log.producers.ForgetOpen() // compaction may have taken their markers; what is left of them opens them again
	return err
}

func (r *Recovery) bases() []int64 { return slices.Sorted(maps.Keys(r.sizes)) }

// scanTail takes in what was written after the checkpoint, up to the first flaw.
func (r *Recovery) scanTail() error {
	active := r.log.segments.active()
	later := slices.DeleteFunc(r.bases(), func(base int64) bool { return base <= active.Base() })
	for {
		flaw, err := r.scanSegment(active)
		if err != nil {
			return err
		}
		// Files that overlap are sources that compaction had yet to delete.
		later = slices.DeleteFunc(later, func(base int64) bool { return base < r.log.offsets.end })
		if flaw == nil && len(later) == 0 {
			return nil
		}
		if sum := active.Summary(); flaw == nil && !continues(sum, later[0]) {
			flaw = r.corrupt(sum.Base, sum.Size, "the next segment does not start where this one ends")
		}
		if flaw != nil {
			return r.cutTail(flaw, later)
		}
		active.Seal()
		active = r.place.openSegment(segment.Empty(later[0]))
		r.log.segments.all, later = append(r.log.segments.all, active), later[1:]
		r.log.snapshotProducers(active.Base())
		r.log.unsaved.urge()
	}
}

// continues reports whether a segment at base can follow the previous one; see Log.write.
func continues(previous segment.Summary, base int64) bool {
	return base == previous.Next || (previous.Size == 0 && base-previous.Next > segment.MaxSpan/2)
}

// scanSegment has the journal make up for what the file lacks, for as long as it can.
func (r *Recovery) scanSegment(s *segment.Segment) (flaw, err error) {
	for replayed := true; replayed && err == nil; {
		flaw, err = r.scanFile(s)
		if err == nil {
			replayed, err = r.replayAtEnd(s)
		}
	}
	return flaw, err
}

func (r *Recovery) scanFile(s *segment.Segment) (flaw, err error) {
	r.doubtfulEpoch = false
	now := nowMillis()
	return s.Recover(r.sizes[s.Base()], now, func(b record.Batch) bool {
		epochs, end := r.log.epochs, r.log.offsets.end
		if follows(b, end, epochs.last(end)) != nil {
			r.doubtfulEpoch = r.raisedEpoch && follows(b, end, epochs.previous()) == nil
			return false
		}
		r.raisedEpoch = b.LeaderEpoch() > epochs.last(end)
		j, jumps := jumpOf(b, end, epochs.last(end))
		r.endsInJump = jumps
		if jumps {
			r.lastJump = new(j)
		}
		r.log.noteLocked(b, now)
		r.log.unsaved.add(int64(b.Size()), now)
		return true
	})
}

func (r *Recovery) cutTail(flaw error, later []int64) error {
	if r.checkpointDamaged() && len(later) > 0 {
		return flaw // whole segments are at stake, and nothing says that they were unsynced
	}
	if err := r.checkReachesSynced(flaw); err != nil {
		return err
	}
	if err := r.checkTorn(); err != nil {
		return err
	}
	r.log.logger.Warn("cutting the unsynced end of the log",
		"end", r.log.offsets.end, "later_segments", len(later), "flaw", flaw)
	r.outcome, r.log.checkpoints.dropped = Cut, later
	if err := r.syncNames(); err != nil {
		return err
	}
	if err := r.log.checkpoints.removeDropped(r.place); err != nil {
		return err
	}
	return r.log.segments.active().Trim()
}

// checkTorn fails if the flaw at which the scan has stopped is not what a crash leaves. The batches
// after it may have been synced and acknowledged, so the log is mended and not cut.
func (r *Recovery) checkTorn() error {
	stored, err := Inspect(r.place.dir.FS, r.place.path)
	if err != nil {
		return err
	}
	found, err := stored.tailDamage()
	if len(found) > 0 && found[0].Path == r.place.segmentFile(r.log.segments.active().Base(), segment.LogSuffix) {
		return corruptAt(found[0])
	}
	return err
}

// removeStrays deletes the files of segments that are not part of the log.
func (r *Recovery) removeStrays() error {
	removed := false
	for _, path := range slices.Sorted(maps.Keys(r.names)) {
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
		if err := r.syncNames(); err != nil {
			return err
		}
		if err := r.place.dir.FS.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return r.place.syncNames() // the names may be used again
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
		r.log.unsaved.urge()
	}
	return nil
}

// rewriteTail makes the next sync send all that lies beyond the checkpoint to the disk. If a sync
// of the last process failed, the page cache has data that the disk lacks, and takes it for written.
func (r *Recovery) rewriteTail() error {
	for _, s := range r.log.segments.from(r.log.syncs.end) {
		if err := s.Rewrite(r.log.syncs.end); err != nil && !IsExhaustion(err) {
			return err
		}
	}
	return nil
}
