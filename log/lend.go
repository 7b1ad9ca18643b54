package log

import (
	"errors"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// lentBytes is how much a log lends at a time, unless one batch is larger.
const lentBytes = 1 << 20

// Lend is the [Source] that a log is to another replica, also if it is damaged itself. It gives only
// sound batches, but uncommitted ones too.
func (h Handle) Lend(offset int64) ([]byte, error) {
	r, err := h.Read(offset, lentBytes, ToEnd, AtLeastOneBatch)
	switch {
	case err == nil:
		return readAll(r)
	case errors.Is(err, ErrOutOfRange):
		return nil, nil
	case !h.Health().NeedsSource():
		return nil, err
	}
	p := h.place.Load()
	stored, err := Inspect(p.dir.FS, p.path)
	if err != nil {
		return nil, err
	}
	data, err := stored.Lend(offset)
	if h.Health() == Closed {
		return nil, ErrClosed // the directory may have been another log's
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

// Lend is [Handle.Lend] for a log that is not in use.
func (s *Stored) Lend(offset int64) ([]byte, error) {
	if data := s.lendByIndex(offset); data != nil {
		return data, nil
	}
	var data []byte
	errEnough := errors.New("enough")
	err := s.Walk(offset, func(_ string, _ int64, b record.Batch) error {
		if len(data) > 0 && len(data)+len(b) > lentBytes {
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

// lendByIndex spares the survey of a whole segment. It gives nothing if there is damage nearby.
func (s *Stored) lendByIndex(offset int64) []byte {
	i := slices.IndexFunc(s.segments, func(sum segment.Summary) bool { return sum.Next > offset })
	if s.saved == nil || i < 0 {
		return nil
	}
	file := s.open(s.segments[i])
	defer file.Retire()
	r, err := file.Read(offset, s.segments[i].Next, lentBytes, segment.AtLeastOneBatch)
	if r.Length > 0 {
		_, err = file.Verify(&r, segment.Freshness{}, s.epochAt)
	}
	if err != nil {
		r.Release()
		return nil
	}
	data, _ := readAll(r) // the survey meets any error again
	return data
}
