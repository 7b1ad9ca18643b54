package log

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// maxReported bounds the stretches of damage that are logged for one partition.
const maxReported = 20

// recordDamage takes a last checkpoint of a log that was found damaged while in use. That keeps a
// restart from serving the damage, or from cutting the log there as if it were a torn end.
// It fails only if space or descriptors are out, and then the sweeps try again.
func (h Handle) recordDamage() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.mu.Lock()
	status := h.status
	h.mu.Unlock()
	corrupt, ok := errors.AsType[*CorruptError](status.err)
	if !ok || !status.owesDamageRecord() {
		return nil
	}
	h.writing.Lock()
	d := h.draft()
	h.writing.Unlock()
	if base, _, ok := segment.ParseName(filepath.Base(corrupt.Path)); ok {
		d.Suspects = []int64{base}
	}
	p := h.place.Load()
	err := syncSegments(d.sources)
	if err == nil {
		err = p.establish(h.id.TopicID) // which also syncs the names in the directory
	}
	if err == nil {
		err = h.checkpoints.store(p, d)
	}
	if IsExhaustion(err) {
		h.writing.Lock()
		h.takeBack(d) // which has the next sweep look at the log
		h.writing.Unlock()
		return fmt.Errorf("%w: %w", ErrDamageUnrecorded, err)
	} else if err != nil {
		h.logger.Error("cannot record that the log is damaged", "dir", p.path, "err", err)
	}
	h.mu.Lock()
	h.status.damageRecorded = true
	h.mu.Unlock()
	h.reportDamage()
	return nil
}

func knownDamage(p *place) (*Stored, []Damage, error) {
	stored, err := Inspect(p.dir.FS, p.path)
	if err != nil {
		return nil, nil, err
	}
	found, err := stored.knownDamage()
	return stored, found, err
}

func (h Handle) reportDamage() {
	_, found, _ := knownDamage(h.place.Load()) // the log's own error has said where it begins
	for _, d := range found[:min(len(found), maxReported)] {
		h.logger.Error("records are damaged; if no replica can repair them, see: ottla log verify --help",
			"file", d.Path, "position", d.Position, "bytes", d.Length,
			"first_offset", d.First, "last_offset", d.Next-1, "reason", d.Reason)
	}
}

// ErrDamageUnrecorded means that there was no room to note a log's damage in its checkpoint.
var ErrDamageUnrecorded = errors.New("cannot record yet that the log is damaged")

// Condemn takes a log offline whose batches are sound, but contradict its leader's. A repair from that
// leader replaces it with a fresh copy. A restart forgets this.
func (l *Log) Condemn(why error) error {
	return l.failAs(Damaged, fmt.Errorf("%w: %w", ErrUnlike, why))
}

// Condemned reports that the log is offline only because of Condemn.
func (l *Log) Condemned() bool { return errors.Is(l.Err(), ErrUnlike) }
