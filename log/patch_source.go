package log

import (
	"errors"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// patchReadBytes is the most that one ReadForPatch returns, unless a single batch is larger.
const patchReadBytes = 1 << 20

// ReadForPatch is the [Source] from which another replica patches its log. It also works if this log is
// damaged itself. It returns only valid batches, including uncommitted ones.
func (h Handle) ReadForPatch(offset int64) ([]byte, error) {
	r, err := h.Read(offset, patchReadBytes, ToEnd, AtLeastOneBatch)
	switch {
	case err == nil:
		return readAll(r)
	case errors.Is(err, ErrOutOfRange):
		return nil, nil
	case !h.Health().NeedsSource():
		return nil, err
	}
	p := h.partitionDir.Load()
	stored, err := Inspect(p.logDir.FS, p.path)
	if err != nil {
		return nil, err
	}
	data, err := stored.ReadForPatch(offset)
	if h.Health() == Closed {
		return nil, ErrClosed // the directory may have belonged to another log by then
	}
	return data, err
}

func readAll(r Range) ([]byte, error) {
	defer r.Release()
	if r.Length == 0 {
		return nil, nil
	}
	data := make([]byte, r.Length)
	if err := r.ReadAt(data, r.Position); err != nil || !r.Intact() {
		return nil, err
	}
	return data, nil
}

// ReadForPatch is [Handle.ReadForPatch] for a log that is not in use.
func (s *Stored) ReadForPatch(offset int64) ([]byte, error) {
	if data := s.readByIndex(offset); data != nil {
		return data, nil
	}
	var data []byte
	errEnough := errors.New("enough")
	err := s.Walk(offset, func(_ string, _ int64, b record.Batch) error {
		if len(data) > 0 && len(data)+len(b) > patchReadBytes {
			return errEnough
		}
		data = append(data, b...)
		return nil
	}, func(Damage) error { return nil })
	if errors.Is(err, errEnough) {
		err = nil
	}
	return data, err
}

// readByIndex is the fast path of ReadForPatch, which avoids scanning a whole segment for damage. It
// returns nil if there is damage near offset.
func (s *Stored) readByIndex(offset int64) []byte {
	i := slices.IndexFunc(s.segments, func(sum segment.Summary) bool { return sum.Next > offset })
	if s.saved == nil || i < 0 {
		return nil
	}
	file := s.open(s.segments[i])
	defer file.Retire()
	r, err := file.Read(offset, s.segments[i].Next, patchReadBytes, segment.AtLeastOneBatch)
	if r.Length > 0 {
		_, err = file.Verify(&r, segment.Freshness{}, s.epochAt)
	}
	if err != nil {
		r.Release()
		return nil
	}
	data, _ := readAll(r) // the slow path meets any error again
	return data
}
