package log

import (
	"errors"
	"fmt"
)

// A Suspended log is closed so that its directory can be renamed. It remembers what the log that is
// opened in its place must not forget.
type Suspended struct {
	past    Past
	status  status
	offsets Offsets
}

// Suspend closes the log, after a checkpoint if the disk takes one. Without that the next opening only
// has more to scan.
func (h Handle) Suspend() Suspended {
	_ = errors.Join(h.recordDamage(), h.Checkpoint()) // an error that matters shows in the status
	before := h.close()
	return Suspended{past: Past{Listed: h.Established(), OldCopy: h.Partial()}, status: before, offsets: h.Offsets()}
}

// Resume opens the log again, under a name that may be new. It is offline if it was before, or if
// it has lost anything: the controller still trusts it, since the broker has not restarted.
func (s Suspended) Resume(dir *Dir, id ID) Handle {
	if dir.Host.Err() != nil {
		return OutOfReach(dir, id, s.past)
	}
	if s.status.health == DiskFailed { // its files may lack what the journal has, which only a start replays
		return unopened(dir, id, s.past, s.status.err)
	}
	recovery, err := Identify(dir, id.Topic, id.Partition)
	if err == nil && recovery.ID() != id {
		err = fmt.Errorf("the directory %q holds another topic's log", id)
	}
	if err != nil {
		h := OutOfReach(dir, id, s.past)
		h.Fail(err)
		return h
	}
	h, _ := recovery.Run(s.past)
	switch end := h.Offsets().End; {
	case h.Err() != nil, s.status.health == NoRoom: // which opening it repairs
	case s.status.err != nil:
		h.Fail(s.status.err)
	case end < s.offsets.End:
		h.Fail(fmt.Errorf("it ended at offset %d, and now ends at %d", s.offsets.End, end))
	default:
		h.SetHighWatermark(s.offsets.HighWatermark)
	}
	return h
}
