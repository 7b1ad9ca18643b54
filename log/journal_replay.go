package log

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/journal"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A journalReplay is the journal's part in a recovery. The scan goes by the segments, and asks the journal
// only where they end or have a flaw. So a start after a kill reads no records from it, and nothing is
// ever written beyond a gap that the power cut has taken.
type journalReplay struct {
	token journal.Token
	trace *journal.Trace
	left  []journal.Write // that the scan has neither passed nor used
	bytes int64           // that were put back
}

func tokensAmong(paths map[string]bool) (tokens []journal.Token) {
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if token, ok := parseToken(filepath.Base(path)); ok {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// beginReplay finds the log's trace, and makes the segments again whose names were lost.
func (r *Recovery) beginReplay() error {
	p := r.place
	r.replay.trace = new(journal.Trace)
	// There are several only if an attempt to make one has failed, and then no entry has that one.
	tokens := tokensAmong(r.names)
	used := max(0, slices.IndexFunc(tokens, func(t journal.Token) bool { return !p.dir.Journal.Trace(t).Empty() }))
	for i, token := range tokens {
		if i == used {
			trace := p.dir.Journal.Trace(token)
			r.replay = journalReplay{token: token, trace: trace, left: trace.Writes}
		} else if err := p.dir.FS.Remove(p.tokenFile(token)); err != nil {
			return err
		}
	}
	for _, w := range r.replay.left {
		if _, exists := r.sizes[w.Segment]; exists || w.Segment <= r.log.segments.active().Base() {
			continue
		}
		if _, err := p.createSegment(w.Segment, segment.LogSuffix); err != nil {
			return err
		}
		r.sizes[w.Segment] = 0
	}
	return nil
}

// replayAtEnd puts back the writes that go on where the scan of a segment has stopped, and reports
// whether there were any.
func (r *Recovery) replayAtEnd(s *segment.Segment) (bool, error) {
	left := r.replay.left
	for len(left) > 0 && left[0].End <= r.log.offsets.end {
		left = left[1:]
	}
	r.replay.left = left
	if len(left) == 0 || left[0].Segment != s.Base() || left[0].Position > s.Summary().Size {
		return false, nil
	}
	data, n, err := r.replay.trace.Read(left)
	if err != nil {
		return false, err
	}
	position := left[0].Position
	r.replay.left, r.replay.bytes = left[n:], r.replay.bytes+int64(len(data))
	r.sizes[s.Base()] = max(r.sizes[s.Base()], position+int64(len(data)))
	err = s.WriteBack(data, position)
	if err == nil && r.log.offsets.end < r.replay.trace.FilesSynced {
		err = s.Sync() // it has mended a part that counts as synced
	}
	return true, err
}

// adoptSynced takes the journal's word for how much of the scanned log is on disk.
func (r *Recovery) adoptSynced() error {
	l, trace, end := r.log, r.replay.trace, r.log.offsets.end
	last := l.segments.active().Summary()
	if err := r.checkReachesSynced(r.corrupt(last.Base, last.Size, endsBeforeSynced)); err != nil {
		return err
	}
	l.journal = journalState{gapEnd: end}
	if r.replay.token != 0 {
		l.journal.adopt(r.replay.token)
	}
	if synced := trace.Synced(); synced > 0 {
		l.syncs.established = l.syncs.established || r.identified
		l.syncs.end, l.offsets.synced = max(l.syncs.end, trace.FilesSynced), synced
		l.journal.namesPending, l.journal.tokenEnd = false, 0
		if synced == end {
			l.journal.gapEnd, l.journal.end = 0, end
		}
	}
	l.offsets.synced = max(l.offsets.synced, l.syncs.end)
	return r.forgetLostEnd()
}

// journalHas reports whether the journal shows the log's last batch to be the given jump.
func (r *Recovery) journalHas(j jump) (bool, error) {
	writes := r.replay.trace.Writes
	i := slices.IndexFunc(writes, func(w journal.Write) bool { return w.End > j.from })
	if i < 0 {
		return false, nil
	}
	data, _, err := r.replay.trace.Read(writes[i : i+1])
	for b, rest, short := record.Next(data); short == nil; b, rest, short = record.Next(rest) {
		if b.BaseOffset() >= j.from {
			return b.BaseOffset() == j.base && b.LeaderEpoch() == j.epoch, nil
		}
	}
	return false, err
}

// finishReplay gives the token up if the journal may have entries beyond the log's end, since other
// records will take their place.
func (r *Recovery) finishReplay() error {
	l := r.log
	if r.replay.bytes > 0 {
		l.logger.Info("replayed records from the journal", "bytes", r.replay.bytes, "end", l.offsets.end)
	}
	if r.outcome == Cut || len(r.replay.left) > 0 {
		if err := l.giveUpToken(); err != nil {
			return err
		}
	}
	r.place.dir.Journal.Forget(r.replay.token)
	return nil
}

// abandonReplay is for a log that stays offline. One that is damaged gets its records now, since it may
// stay so for long. Any other keeps the journal from being released until it is recovered again.
func (r *Recovery) abandonReplay(cause error) {
	pinned := r.names == nil || len(tokensAmong(r.names)) > 0
	if pinned && healthAfter(cause) == Damaged {
		err := DrainJournal(r.place.dir.FS, r.place.dir.Journal, r.place.path)
		pinned = err != nil
	}
	r.log.journal = journalState{unreplayed: pinned}
}

// DrainJournal moves all that a journal has of a log that is not in use into the log's files, without
// looking at those, and takes the log's token away.
func DrainJournal(fsys vfs.FS, j *journal.Journal, path string) error {
	names, sizes, err := listSegmentFiles(fsys, path)
	tokens := tokensAmong(names)
	if err != nil || len(tokens) == 0 {
		return err
	}
	saved, _, err := checkpoint.Read(fsys, path)
	var from int64 // compaction may have moved what lies before
	if saved != nil {
		from = saved.End()
	} else if !vfs.IsLost(err) {
		return err
	}
	for base := range sizes {
		if names[segment.Path(path, base, segment.SnapshotSuffix)] { // which a checkpoint wrote, lost or not
			from = max(from, base)
		}
	}
	for _, token := range tokens {
		if err := drainTrace(fsys, j.Trace(token), path, from, sizes); err != nil {
			return err
		}
	}
	bases := slices.Sorted(maps.Keys(sizes))
	for len(bases) > 1 && bases[1] <= from {
		bases = bases[1:]
	}
	if err := syncFiles(fsys, path, bases); err != nil {
		return err
	}
	for _, token := range tokens {
		if err := fsys.Remove((&place{path: path}).tokenFile(token)); err != nil {
			return err
		}
		j.Forget(token)
	}
	return fsys.SyncDir(path)
}

func drainTrace(fsys vfs.FS, trace *journal.Trace, path string, from int64, sizes map[int64]int64) error {
	writes := slices.DeleteFunc(slices.Clone(trace.Writes), func(w journal.Write) bool { return w.End <= from })
	for len(writes) > 0 {
		first := writes[0]
		data, n, err := trace.Read(writes)
		if err != nil {
			return err
		}
		writes = writes[n:]
		file, err := fsys.OpenFile(segment.Path(path, first.Segment, segment.LogSuffix), os.O_WRONLY|os.O_CREATE)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(data, first.Position)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		sizes[first.Segment] = max(sizes[first.Segment], first.Position+int64(len(data)))
	}
	return nil
}

// syncFiles syncs the data files of a log that is not in use, and their names.
func syncFiles(fsys vfs.FS, path string, bases []int64) error {
	for _, base := range bases {
		file, err := fsys.OpenFile(segment.Path(path, base, segment.LogSuffix), os.O_WRONLY)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return fsys.SyncDir(path)
}
