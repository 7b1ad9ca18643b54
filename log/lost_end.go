package log

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ottla-dev/ottla/protocol/record"
)

// syncedName is the name of an empty file that says how far a log had been synced. A recovery makes it
// when the log stops short of what the journal vouches for, which is damage and not a torn write. It
// keeps that known after the journal has been reused, until the log reaches that far again.
const syncedName = "ottla.synced-%d"

const endsBeforeSynced = "the log ends before records that were synced"

// syncedAmong returns 0 if there is no such file.
func syncedAmong(paths map[string]bool) (synced int64) {
	for path := range paths {
		var offset int64
		name := filepath.Base(path)
		if _, err := fmt.Sscanf(name, syncedName, &offset); err == nil && fmt.Sprintf(syncedName, offset) == name {
			synced = max(synced, offset)
		}
	}
	return synced
}

func (p *place) syncedFile(offset int64) string { return p.file(fmt.Sprintf(syncedName, offset)) }

// checkReachesSynced fails with flaw if the scan has stopped before the end of what was synced.
func (r *Recovery) checkReachesSynced(flaw error) error {
	noted := syncedAmong(r.names)
	synced := max(noted, r.replay.trace.Synced())
	if r.log.offsets.end >= synced {
		return nil
	}
	if synced > noted {
		file, err := r.place.dir.FS.OpenFile(r.place.syncedFile(synced), os.O_WRONLY|os.O_CREATE)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Close(), r.place.syncNames()); err != nil {
			return err
		}
	}
	return flaw
}

// forgetLostEnd is for a log that has been repaired, and may be truncated from now on.
func (r *Recovery) forgetLostEnd() error {
	for synced := syncedAmong(r.names); synced > 0; synced = syncedAmong(r.names) {
		path := r.place.syncedFile(synced)
		delete(r.names, path)
		if err := errors.Join(r.place.dir.FS.Remove(path), r.place.syncNames()); err != nil {
			return err
		}
	}
	return nil
}

// withLostEnd adds to all the damage of a log the synced records that are missing at its end.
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
	err := s.walkSound(last, found,
		func(b record.Batch) error { end = b.LastOffset() + 1; return nil },
		func(d Damage) error { end = d.Next; return nil })
	if err == nil && end < s.synced {
		found = append(found, Damage{
			Path: s.pathOf(last), Position: last.Size, First: end, Next: s.synced, Reason: endsBeforeSynced,
		})
	}
	return found, err
}
