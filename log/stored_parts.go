package log

import (
	"errors"
	"os"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A part is the range of a data file from a start up to the summary's size. It lies wholly below the
// recovery point or wholly beyond it, so the file that holds the recovery point has two parts.
type part struct {
	segment.Summary
	from segment.Start
	// isTail is set for a part beyond the recovery point, whose end a crash may have torn.
	isTail bool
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
		p.isTail = true
		if p.Size >= p.from.Position {
			parts = append(parts, p)
		}
	}
	return parts
}

func (s *Stored) pathOf(p part) string { return segment.Path(s.path, p.Base, segment.LogSuffix) }

func (s *Stored) findDamageInPart(p part) ([]Damage, error) {
	file := s.open(p.Summary)
	defer file.Retire()
	return file.FindDamage(p.Summary, p.from, s.epochAt, func(int) error { return nil })
}

// tailDamage returns the damage that no checkpoint covers, up to the first flaw that may be a torn write.
func (s *Stored) tailDamage() (all []Damage, err error) {
	for _, p := range s.parts() {
		if s.saved != nil && !p.isTail {
			continue
		}
		found, torn, err := s.findDamageInTailPart(p)
		all = append(all, found...)
		if torn || err != nil {
			return all, err
		}
	}
	return all, nil
}

// findDamageInTailPart returns the damage in p before the first flaw that may be a torn write, and whether
// there is such a flaw.
func (s *Stored) findDamageInTailPart(p part) (found []Damage, torn bool, err error) {
	found, err = s.findDamageInPart(p)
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

// damageIn selects the damage that lies in p from that of the whole log.
func (s *Stored) damageIn(p part, all []Damage) []Damage {
	path := s.pathOf(p)
	return slices.DeleteFunc(slices.Clone(all), func(d Damage) bool {
		inTail := s.saved != nil && d.First >= s.saved.RecoveryPoint()
		atEnd := d.Length == 0 && d.Position == p.Size && p.isTail == inTail
		return d.Path != path || d.Position < p.from.Position || d.Position >= p.Size && !atEnd
	})
}

// walkPart visits the batches of a part and the damage between them. found must be all of the part's
// damage.
func (s *Stored) walkPart(p part, found []Damage, batch func(int64, record.Batch) error, damage func(Damage) error) error {
	file := s.open(p.Summary)
	defer file.Retire()
	position := p.from.Position
	visitUntil := func(end int64) error {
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
		if err := visitUntil(d.Position); err != nil {
			return err
		}
		if err := damage(d); err != nil {
			return err
		}
		position = d.Position + d.Length
	}
	return visitUntil(p.Size)
}

// walkValid is walkPart, given the result of Verify for the whole log. It stops at a torn write.
func (s *Stored) walkValid(p part, all []Damage, batch func(record.Batch) error, damage func(Damage) error) error {
	err := s.walkPart(p, s.damageIn(p, all), func(_ int64, b record.Batch) error { return batch(b) }, damage)
	if p.isTail && isCorrupt(err) {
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
