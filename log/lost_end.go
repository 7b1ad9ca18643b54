package log

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ottla-dev/ottla/protocol/record"
)

// syncedOffsetName is the name of an empty file that says up to which offset a log had been synced.
//
// A recovery creates it when the log ends before an offset that the journal shows as synced. That is damage
// and not a torn write. The file preserves this knowledge after the journal has been reused, and is removed
// by the first recovery in which the log reaches that offset again.
const syncedOffsetName = syncedOffsetPrefix + "%d"

const syncedOffsetPrefix = "ottla.synced-"

const endsBeforeSynced = "the log ends before records that were synced"

// syncedOffsetAmong returns the highest offset that such a file names, or 0 if there is none.
func syncedOffsetAmong(paths map[string]bool) (synced int64) {
	for path := range paths {
		digits, ours := strings.CutPrefix(filepath.Base(path), syncedOffsetPrefix)
		if !ours {
			continue
		}
		if offset, err := strconv.ParseInt(digits, 10, 64); err == nil && strconv.FormatInt(offset, 10) == digits {
			synced = max(synced, offset)
		}
	}
	return synced
}

func (p *partitionDir) syncedOffsetFile(offset int64) string {
	return p.file(fmt.Sprintf(syncedOffsetName, offset))
}

// checkReachesSynced returns flaw if the scan has stopped below an offset that is known to have been
// synced. It first records that offset in a file, unless one has it already.
func (r *Recovery) checkReachesSynced(flaw error) error {
	noted := syncedOffsetAmong(r.paths)
	synced := max(noted, r.replay.entries.Synced())
	if r.log.offsets.end >= synced {
		return nil
	}
	if synced > noted {
		file, err := r.partitionDir.logDir.FS.OpenFile(r.partitionDir.syncedOffsetFile(synced), os.O_WRONLY|os.O_CREATE)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Close(), r.partitionDir.syncDir()); err != nil {
			return err
		}
	}
	return flaw
}

// removeSyncedOffsetFiles is for a log that has been repaired. It may be truncated from now on, and the
// files would make that look like damage.
func (r *Recovery) removeSyncedOffsetFiles() error {
	for synced := syncedOffsetAmong(r.paths); synced > 0; synced = syncedOffsetAmong(r.paths) {
		path := r.partitionDir.syncedOffsetFile(synced)
		delete(r.paths, path)
		if err := errors.Join(r.partitionDir.logDir.FS.Remove(path), r.partitionDir.syncDir()); err != nil {
			return err
		}
	}
	return nil
}

// withLostEnd completes the list of a log's damage with the synced records that are missing at its end.
func (s *Stored) withLostEnd(found []Damage) ([]Damage, error) {
	if s.synced == 0 {
		return found, nil
	}
	for i, d := range found {
		if d.Next == UnknownEnd && d.First < s.synced {
			found[i].Next = s.synced
		}
	}
	parts := s.parts()
	last := parts[len(parts)-1]
	end := last.from.Offset
	err := s.walkValid(last, found,
		func(b record.Batch) error { end = b.LastOffset() + 1; return nil },
		func(d Damage) error { end = d.Next; return nil })
	if err == nil && end < s.synced {
		found = append(found, Damage{
			Path: s.pathOf(last), Position: last.Size, First: end, Next: s.synced, Reason: endsBeforeSynced,
		})
	}
	return found, err
}
