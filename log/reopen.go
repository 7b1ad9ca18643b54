package log

import (
	"errors"
	"fmt"
)

// A Suspended log has been closed so that its directory can be renamed. It carries the state that the
// reopened log needs.
type Suspended struct {
	history History
	status  status
	offsets Offsets
}

// Suspend tries to write a checkpoint, and closes the log. If the checkpoint fails, Resume only has more to
// scan.
func (h Handle) Suspend() Suspended {
	_ = errors.Join(h.recordDamage(), h.Checkpoint()) // an error that matters shows in the status
	before := h.close()
	return Suspended{history: History{InCatalog: h.EverSynced(), Partial: h.Partial()}, status: before, offsets: h.Offsets()}
}

// Resume opens the log again, possibly under a new name. The log is offline if it was before, or if it has
// lost records. The broker has not restarted, so the controller would not know about such a loss.
func (s Suspended) Resume(dir *Dir, id ID) Handle {
	if dir.Host.Err() != nil {
		return InFailedDir(dir, id, s.history)
	}
	// The segments may lack records that the journal has, and only a start replays the journal.
	if s.status.health == DiskFailed {
		return unopened(dir, id, s.history, s.status.err)
	}
	recovery, err := Identify(dir, id.Topic, id.Partition)
	if err == nil && recovery.ID() != id {
		err = fmt.Errorf("the directory %q holds another topic's log", id)
	}
	if err != nil {
		h := InFailedDir(dir, id, s.history)
		h.Fail(err)
		return h
	}
	h, _ := recovery.Run(s.history)
	switch end := h.Offsets().End; {
	case h.Err() != nil, s.status.health == Interrupted: // the recovery has repaired an Interrupted log
	case s.status.err != nil:
		h.Fail(s.status.err)
	case end < s.offsets.End:
		h.Fail(fmt.Errorf("it ended at offset %d, and now ends at %d", s.offsets.End, end))
	default:
		h.SetHighWatermark(s.offsets.HighWatermark)
	}
	return h
}
