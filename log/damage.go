package log

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// maxLoggedDamage is how many damaged ranges of one partition are logged at most.
const maxLoggedDamage = 20

// recordDamage writes a last checkpoint for a log that was found damaged while in use, and names the
// damaged segment in it. Without that checkpoint a restart could serve the damaged batches, or take them
// for a torn write and truncate the log there.
//
// It fails only if space or descriptors have run out, and then the next sweep tries again.
func (h Handle) recordDamage() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.mu.Lock()
	status := h.status
	h.mu.Unlock()
	corrupt, ok := errors.AsType[*CorruptError](status.err)
	if !ok || !status.mustRecordDamage() {
		return nil
	}
	h.writing.Lock()
	d := h.draftCheckpoint()
	h.writing.Unlock()
	if base, _, ok := segment.ParseName(filepath.Base(corrupt.Path)); ok {
		d.DamagedSegments = []int64{base}
	}
	p := h.partitionDir.Load()
	err := syncSegments(d.sources)
	if err == nil {
		err = p.syncTopicIDAndName(h.id.TopicID) // this also syncs the partition's directory
	}
	if err == nil {
		err = h.checkpoints.store(p, d)
	}
	if IsExhaustion(err) {
		h.writing.Lock()
		h.requeueDraft(d) // this also schedules the next sweep
		h.writing.Unlock()
		return fmt.Errorf("%w: %w", ErrDamageUnrecorded, err)
	} else if err != nil {
		h.logger.Error("cannot record that the log is damaged", "dir", p.path, "err", err)
	}
	h.mu.Lock()
	h.status.damageRecorded = true
	h.mu.Unlock()
	h.logDamage()
	return nil
}

// knownDamage inspects a partition's directory, and returns what Stored.knownDamage finds in it.
func knownDamage(p *partitionDir) (*Stored, []Damage, error) {
	stored, err := Inspect(p.logDir.FS, p.path)
	if err != nil {
		return nil, nil, err
	}
	found, err := stored.knownDamage()
	return stored, found, err
}

// logDamage tells the operator which bytes and offsets are damaged.
func (h Handle) logDamage() {
	_, found, _ := knownDamage(h.partitionDir.Load()) // on an error, the log's own error must do
	for _, d := range found[:min(len(found), maxLoggedDamage)] {
		h.logger.Error("records are damaged; if no replica can repair them, see: ottla log verify --help",
			"file", d.Path, "position", d.Position, "bytes", d.Length,
			"first_offset", d.First, "last_offset", d.Next-1, "reason", d.Reason)
	}
}

// ErrDamageUnrecorded means that there was no room to note a log's damage in its checkpoint.
var ErrDamageUnrecorded = errors.New("cannot record yet that the log is damaged")

// MarkInconsistent takes a log offline whose batches are valid, but contradict its leader's. A repair from that
// leader replaces it with a fresh copy. Nothing is recorded on disk, so a restart forgets it.
//
// This is not the divergence after a change of leader, which a follower ends with [Log.Truncate].
func (l *Log) MarkInconsistent(why error) error {
	return l.failAs(Damaged, fmt.Errorf("%w: %w", ErrBatchesDiffer, why))
}

// Diverged reports whether the log is offline only because of MarkInconsistent.
func (l *Log) Diverged() bool { return errors.Is(l.Err(), ErrBatchesDiffer) }
