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

// A journalReplay is the journal's part in a recovery.
//
// The scan reads the segments, and turns to the journal only where a segment ends or has a flaw. So a start
// after a kill, which loses no page cache, replays nothing. And the replay never writes beyond a hole: if a
// power cut has taken an unjournaled append, the entries after it stay unused.
type journalReplay struct {
	token   journal.Token
	entries *journal.LogEntries
	left    []journal.Write // those that the scan has neither passed nor replayed
	bytes   int64           // how much was replayed
}

func tokensAmong(paths map[string]bool) (tokens []journal.Token) {
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if token, ok := parseToken(filepath.Base(path)); ok {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// beginReplay finds the log's token and its journal entries. It creates the segment files that those
// entries name and that a power cut has taken.
func (r *Recovery) beginReplay() error {
	p := r.partitionDir
	r.replay.entries = new(journal.LogEntries)
	// There are several tokens only if an attempt to create one has failed. No entry has such a token, so
	// keep the one that has entries and remove the others.
	tokens := tokensAmong(r.paths)
	used := max(0, slices.IndexFunc(tokens, func(t journal.Token) bool { return !p.logDir.Journal.EntriesFor(t).Empty() }))
	for i, token := range tokens {
		if i == used {
			entries := p.logDir.Journal.EntriesFor(token)
			r.replay = journalReplay{token: token, entries: entries, left: entries.Writes}
		} else if err := p.logDir.FS.Remove(p.tokenFile(token)); err != nil {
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

// replayAtEnd writes back the journal's next writes if they continue the segment where its scan has
// stopped. It reports whether it wrote any.
func (r *Recovery) replayAtEnd(s *segment.Segment) (bool, error) {
	left := r.replay.left
	for len(left) > 0 && left[0].End <= r.log.offsets.end {
		left = left[1:]
	}
	r.replay.left = left
	if len(left) == 0 || left[0].Segment != s.Base() || left[0].Position > s.Summary().Size {
		return false, nil
	}
	data, n, err := r.replay.entries.Read(left)
	if err != nil {
		return false, err
	}
	position := left[0].Position
	r.replay.left = left[n:]
	r.replay.bytes += int64(len(data))
	r.sizes[s.Base()] = max(r.sizes[s.Base()], position+int64(len(data)))
	err = s.WriteBack(data, position)
	if err == nil && r.log.offsets.end < r.replay.entries.FilesSynced {
		err = s.Sync() // this range counts as synced, so no later sync can be relied on for it
	}
	return true, err
}

// loadSyncedOffsets sets how much of the scanned log is durable, from what the journal shows. It fails if
// the log ends before that.
func (r *Recovery) loadSyncedOffsets() error {
	l, entries, end := r.log, r.replay.entries, r.log.offsets.end
	last := l.segments.active().Summary()
	if err := r.checkReachesSynced(r.corrupt(last.Base, last.Size, endsBeforeSynced)); err != nil {
		return err
	}
	l.journal = journalState{unjournaledEnd: end}
	if r.replay.token != 0 {
		l.journal.setUnsyncedToken(r.replay.token)
	}
	if synced := entries.Synced(); synced > 0 {
		l.syncs.everSynced = l.syncs.everSynced || r.topicIDFileIntact
		l.syncs.end = max(l.syncs.end, entries.FilesSynced)
		l.offsets.synced = synced
		// The journal shows an offset as durable only after the token has become durable.
		l.journal.needsDirSync = false
		l.journal.tokenDurableAt = 0
		if synced == end {
			l.journal.unjournaledEnd = 0
			l.journal.end = end
		}
	}
	l.offsets.synced = max(l.offsets.synced, l.syncs.end)
	return r.removeSyncedOffsetFiles()
}

// journalHas reports whether the journal shows the log's last batch to be the given jump.
func (r *Recovery) journalHas(j jump) (bool, error) {
	writes := r.replay.entries.Writes
	i := slices.IndexFunc(writes, func(w journal.Write) bool { return w.End > j.from })
	if i < 0 {
		return false, nil
	}
	data, _, err := r.replay.entries.Read(writes[i : i+1])
	for b, rest, short := record.Next(data); short == nil; b, rest, short = record.Next(rest) {
		if b.BaseOffset() >= j.from {
			return b.BaseOffset() == j.base && b.LeaderEpoch() == j.epoch, nil
		}
	}
	return false, err
}

// finishReplay drops the token if the journal may have entries beyond the log end offset. Other records
// will get those offsets, and a later recovery must not replay the old ones.
func (r *Recovery) finishReplay() error {
	l := r.log
	if r.replay.bytes > 0 {
		l.logger.Info("replayed records from the journal", "bytes", r.replay.bytes, "end", l.offsets.end)
	}
	if r.outcome == Truncated || len(r.replay.left) > 0 {
		if err := l.dropToken(); err != nil {
			return err
		}
	}
	r.partitionDir.logDir.Journal.Forget(r.replay.token)
	return nil
}

// abandonReplay is for a log that stays offline. A damaged log may stay so for long, so its journal entries
// are copied into its segments now. Any other log with a token keeps the journal's files from being reused
// until it is recovered again.
func (r *Recovery) abandonReplay(cause error) {
	needsJournal := r.paths == nil || len(tokensAmong(r.paths)) > 0
	if needsJournal && healthAfter(cause) == Damaged {
		err := DrainJournal(r.partitionDir.logDir.FS, r.partitionDir.logDir.Journal, r.partitionDir.path)
		needsJournal = err != nil
	}
	r.log.journal = journalState{unreplayed: needsJournal}
}

// DrainJournal copies a log's journal entries into its segment files without checking those, syncs the
// files, and removes the log's token. The log must not be in use.
func DrainJournal(fsys vfs.FS, j *journal.Journal, path string) error {
	paths, sizes, err := listSegmentFiles(fsys, path)
	tokens := tokensAmong(paths)
	if err != nil || len(tokens) == 0 {
		return err
	}
	saved, _, err := checkpoint.Read(fsys, path)
	// Entries that end at or below from are skipped. Compaction may have rewritten that part of the log,
	// and their positions would then be wrong.
	var from int64
	if saved != nil {
		from = saved.RecoveryPoint()
	} else if !vfs.IsLost(err) {
		return err
	}
	for base := range sizes {
		// Only a checkpoint writes a snapshot, so this shows how far a lost checkpoint went at least.
		if paths[segment.Path(path, base, segment.SnapshotSuffix)] {
			from = max(from, base)
		}
	}
	for _, token := range tokens {
		if err := drainEntries(fsys, j.EntriesFor(token), path, from, sizes); err != nil {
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
		if err := fsys.Remove((&partitionDir{path: path}).tokenFile(token)); err != nil {
			return err
		}
		j.Forget(token)
	}
	return fsys.SyncDir(path)
}

func drainEntries(fsys vfs.FS, entries *journal.LogEntries, path string, from int64, sizes map[int64]int64) error {
	writes := slices.DeleteFunc(slices.Clone(entries.Writes), func(w journal.Write) bool { return w.End <= from })
	for len(writes) > 0 {
		first := writes[0]
		data, n, err := entries.Read(writes)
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

// syncFiles syncs the given data files of a log that is not in use, and their directory.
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
