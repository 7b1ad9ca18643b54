package log

import (
	"errors"
	"os"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A part is the stretch of a data file from a start up to the summary's size: all that the checkpoint
// covers of the file, or all that it does not.
type part struct {
	segment.Summary
	from segment.Start
	// beyond is set for a part beyond a checkpoint, whose end a crash may have torn.
	beyond bool
}

func wholePart(sum segment.Summary) part {
	return part{Summary: sum, from: segment.Start{Offset: sum.Base}}
}

// parts returns the whole log, in order.
func (s *Stored) parts() (parts []part) {
	for _, sum := range s.segments {
		parts = append(parts, wholePart(sum))
	}
	if s.saved == nil {
		return parts
	}
	last := s.segments[len(s.segments)-1]
	for _, file := range s.filesFrom(last.Base) {
		p := wholePart(file)
		if file.Base == last.Base {
			p.from = segment.Start{Position: last.Size, Offset: last.Next, Epoch: max(0, epochTable(s.saved.Epochs).last(last.Next))}
		}
		p.beyond = true
		if p.Size >= p.from.Position {
			parts = append(parts, p)
		}
	}
	return parts
}

func (s *Stored) pathOf(p part) string { return segment.Path(s.path, p.Base, segment.LogSuffix) }

func (s *Stored) surveyPart(p part) ([]Damage, error) {
	file := s.open(p.Summary)
	defer file.Retire()
	return file.Survey(p.Summary, p.from, s.epochAt, func(int) error { return nil })
}

// tailDamage returns the damage that no checkpoint covers, up to the first flaw that a crash may have left.
func (s *Stored) tailDamage() (all []Damage, err error) {
	for _, p := range s.parts() {
		if s.saved != nil && !p.beyond {
			continue
		}
		found, torn, err := s.surveyTail(p)
		all = append(all, found...)
		if torn || err != nil {
			return all, err
		}
	}
	return all, nil
}

func (s *Stored) surveyTail(p part) (found []Damage, torn bool, err error) {
	found, err = s.surveyPart(p)
	file := s.open(p.Summary)
	defer file.Retire()
	for i, d := range found {
		if d.First < s.synced {
			continue
		}
		if torn, err := file.MayBeTorn(d, p.Size); torn || err != nil {
			return found[:i], torn, err
		}
	}
	return found, false, err
}

// damageIn picks a part's damage out of a log's.
func (s *Stored) damageIn(p part, all []Damage) []Damage {
	path := s.pathOf(p)
	return slices.DeleteFunc(slices.Clone(all), func(d Damage) bool {
		beyond := s.saved != nil && d.First >= s.saved.End()
		atEnd := d.Length == 0 && d.Position == p.Size && p.beyond == beyond
		return d.Path != path || d.Position < p.from.Position || d.Position >= p.Size && !atEnd
	})
}

// walkPart visits the batches of a part and, between them, the given damage, which is all that it has.
func (s *Stored) walkPart(p part, found []Damage, batch func(int64, record.Batch) error, damage func(Damage) error) error {
	file := s.open(p.Summary)
	defer file.Retire()
	position := p.from.Position
	soundUntil := func(end int64) error {
		if position >= end {
			return nil
		}
		scanner := file.Between(position, end)
		defer scanner.Close()
		var err error
		for err == nil && scanner.Next() {
			err = batch(position, scanner.Batch())
			position += int64(scanner.Batch().Size())
		}
		return errors.Join(err, scanner.Err())
	}
	for _, d := range found {
		if err := soundUntil(d.Position); err != nil {
			return err
		}
		if err := damage(d); err != nil {
			return err
		}
		position = d.Position + d.Length
	}
	return soundUntil(p.Size)
}

// walkSound is walkPart for what Verify has found in the log. It stops at a torn end.
func (s *Stored) walkSound(p part, all []Damage, batch func(record.Batch) error, damage func(Damage) error) error {
	err := s.walkPart(p, s.damageIn(p, all), func(_ int64, b record.Batch) error { return batch(b) }, damage)
	if p.beyond && isCorrupt(err) {
		return nil
	}
	return err
}

// bytesAt returns bytes of a data file, damaged or not, or nil if they cannot be read.
func (s *Stored) bytesAt(path string, position int64, length int) []byte {
	file, err := s.fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	data := make([]byte, length)
	if n, _ := file.ReadAt(data, position); n < length {
		return nil
	}
	return data
}
