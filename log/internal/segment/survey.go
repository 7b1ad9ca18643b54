package segment

import (
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// UnknownEnd as a summary's Next says that nothing records where the segment ends.
	UnknownEnd = math.MaxInt64

	sectorBytes = 4096
	// maxBadSectors is where a survey gives up on the disk as a whole.
	maxBadSectors = 256
)

// A Damage is a stretch of a data file that holds no sound batch. All around it is sound.
type Damage struct {
	Path             string
	Position, Length int64
	First, Next      int64 // the offsets that it may have held: from First and below Next
	Reason           string
}

func (d Damage) String() string {
	held := fmt.Sprintf("offsets %d to %d", d.First, d.Next-1)
	if d.Next == UnknownEnd {
		held = fmt.Sprintf("offsets from %d", d.First)
	} else if d.Next <= d.First {
		held = "no offsets"
	}
	return fmt.Sprintf("%s: %d bytes from byte %d (%s): %s", d.Path, d.Length, d.Position, held, d.Reason)
}

// An EpochAt gives the leader epoch in which an offset was written, or -1 if that is unknown.
type EpochAt func(offset int64) int32

// A survey walks over a data file, and goes on after damage.
type survey struct {
	Scanner
	want       Summary
	epochAt    EpochAt
	found      []Damage
	badSectors int
	indexLost  bool
	indexed    bool // the last sound batch has an entry in the offset index, or there is no such batch
	unpinned   bool // a batch beside a gap has none

	next int64  // one past the last sound batch
	leap *leapt // that batch, if it did not start where its predecessor ended

	epoch int32  // of the last sound batch
	rise  *risen // that batch, if it began the epoch
}

// A risen batch has a higher leader epoch than the one before. That is an election's work, or else damage.
type risen struct {
	position, first int64
	epochBefore     int32
}

// A Start is where a survey begins: the position of a batch, and the lowest offset and epoch that it may have.
type Start struct {
	Position, Offset int64
	Epoch            int32
}

// A leapt batch follows a gap. That is compaction's work, or else damage to its base offset.
type leapt struct{ position, gapFrom, span int64 }

// Survey checks every batch that want describes, also the fields that its checksum leaves out.
// It calls pace with the size of each. Damage, unlike a failure to look, is no error.
func (s *Segment) Survey(want Summary, from Start, epochAt EpochAt, pace func(bytes int) error) ([]Damage, error) {
	return s.newSurvey(want, from, epochAt).run(from.Position, pace)
}

// Scrub is a Survey of the whole segment. If that is sound, it also pins the batches that should be and are not.
func (s *Segment) Scrub(want Summary, epochAt EpochAt, pace func(bytes int) error) ([]Damage, error) {
	v := s.newSurvey(want, Start{Offset: want.Base}, epochAt)
	found, err := v.run(0, pace)
	if err != nil || len(found) > 0 || !v.unpinned {
		return found, err
	}
	return nil, s.pinAll()
}

func (s *Segment) newSurvey(want Summary, from Start, epochAt EpochAt) *survey {
	return &survey{
		Scanner: s.scan(0, want.Size, wholeBatches), want: want, epochAt: epochAt,
		next: from.Offset, epoch: from.Epoch, indexed: true,
	}
}

// run walks from a position to the end, and closes the survey.
func (v *survey) run(position int64, pace func(bytes int) error) ([]Damage, error) {
	defer v.Close()
	want := v.want
	if missing, ok := errors.AsType[*CorruptError](v.err); ok {
		v.note(0, want.Size, want.Next, missing.Reason)
		return v.found, nil
	} else if v.err != nil {
		return nil, v.err
	}
	for position < want.Size {
		b, reason, err := v.batchAt(position, v.segment.base)
		if err != nil {
			return nil, err
		}
		if b != nil && b.LeaderEpoch() < v.epoch {
			if v.blameRise(b, position) {
				continue
			}
			b, reason = nil, epochFalls
		}
		if b == nil || !v.accept(b, position) {
			position, err = v.skip(position, reason)
			if err != nil {
				return nil, err
			}
			continue
		}
		position += int64(b.Size())
		if err := pace(b.Size()); err != nil {
			return nil, err
		}
	}
	if want.Size > 0 && v.next != want.Next && want.Next != UnknownEnd {
		v.note(v.retract(want.Size), want.Size, want.Next, endsEarly)
	}
	return v.found, nil
}

// batchAt returns the batch at a position, or else what is wrong there.
func (v *survey) batchAt(position, lowest int64) (b record.Batch, reason string, err error) {
	v.position, v.nextOffset = position, lowest
	b, err = v.read()
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		return nil, corrupt.Reason, nil
	}
	if err != nil {
		return nil, unreadable, v.excuse(err)
	}
	reason = misplaced(b, v.want, v.epochAt)
	if reason != "" {
		return nil, reason, nil
	}
	if !v.indexLost {
		moved, err := v.pins.contradict(v.segment, entry{b.LastOffset(), position})
		if moved {
			return nil, movedBatch, nil
		}
		v.indexLost = err != nil // it is rebuilt from the data, which may be what is damaged
	}
	return b, "", nil
}

// excuse returns nil for the error of a bad sector.
func (v *survey) excuse(err error) error {
	v.badSectors++
	if errors.Is(err, syscall.EIO) && v.badSectors <= maxBadSectors {
		return nil
	}
	return err
}

func misplaced(b record.Batch, in Summary, epochAt EpochAt) (reason string) {
	if b.LastOffset() >= in.Next {
		return "a batch's offsets lie beyond its segment"
	}
	if !inItsEpoch(b, epochAt) {
		return wrongEpoch
	}
	return ""
}

func inItsEpoch(b record.Batch, epochAt EpochAt) bool {
	epoch := epochAt(b.BaseOffset())
	return epoch < 0 || epoch == b.LeaderEpoch()
}

// accept takes a batch that is sound by itself, unless it overlaps the one before.
func (v *survey) accept(b record.Batch, position int64) bool {
	if b.BaseOffset() < v.next {
		if v.leap == nil || b.BaseOffset() != v.leap.gapFrom+v.leap.span {
			return false
		}
		v.note(v.retract(position), position, b.BaseOffset(), outOfOrder) // the other had moved up
	}
	v.leap, v.rise = nil, nil
	if b.LeaderEpoch() > v.epoch {
		v.rise, v.epoch = &risen{position, v.next, v.epoch}, b.LeaderEpoch()
	}
	if b.BaseOffset() > v.next {
		v.leap = &leapt{position, v.next, b.LastOffset() + 1 - b.BaseOffset()}
	}
	_, indexed := v.pins.at(position)
	v.unpinned = v.unpinned || v.leap != nil && (!indexed || !v.indexed)
	v.next, v.indexed = b.LastOffset()+1, indexed
	return true
}

// blameRise is for a batch whose epoch falls, where no checkpoint has the epochs. It notes the batch
// before as damaged, if that alone has the higher one.
func (v *survey) blameRise(b record.Batch, position int64) bool {
	rise, base, size := v.rise, b.BaseOffset(), int64(b.Size())
	if rise == nil || b.LeaderEpoch() < rise.epochBefore || base < v.next {
		return false
	}
	v.position = position + size
	if v.position < v.end {
		if next, err := v.peek(record.HeaderSize); err == nil && next.LeaderEpoch() == v.epoch {
			return false
		}
	}
	v.next, v.epoch = rise.first, rise.epochBefore
	v.note(rise.position, position, base, epochFalls)
	return true
}

// retract takes back the last batch if its offsets are in doubt, and returns where damage that was
// noticed at position begins.
func (v *survey) retract(position int64) int64 {
	if v.leap == nil {
		return position
	}
	v.next = v.leap.gapFrom
	return v.leap.position
}

func (v *survey) note(from, to, next int64, reason string) {
	v.found = append(v.found, Damage{v.segment.data.name(), from, to - from, v.next, next, reason})
	v.next, v.leap, v.rise = next, nil, nil
}

// skip notes the damage at a position, and returns where the next sound batch begins.
func (v *survey) skip(position int64, reason string) (int64, error) {
	from := position
	if reason == "" {
		from, reason = v.retract(position), outOfOrder
	}
	b, to, err := v.resume(position)
	if err != nil {
		return 0, err
	}
	next := v.want.Next
	if b != nil {
		next = b.BaseOffset()
	}
	v.note(from, to, next, reason)
	return to, nil
}

// resume tries where the damaged batch says that it ends, since a record may hold bytes that look
// like a batch, and only then every position.
func (v *survey) resume(damaged int64) (record.Batch, int64, error) {
	v.position = damaged
	if header, err := v.peek(record.HeaderSize); err == nil && header.Size() >= record.HeaderSize {
		at, next := damaged+int64(header.Size()), header.LastOffset()+1
		if at < v.end {
			// A damaged length may lead to a later batch than the next.
			if b, _, err := v.batchAt(at, v.next); err != nil || (b != nil && b.BaseOffset() == next) {
				return b, at, err
			}
		}
	}
	for at := damaged + 1; at+record.HeaderSize <= v.end; at++ {
		v.position = at
		header, err := v.peek(record.HeaderSize)
		if _, fileEnds := errors.AsType[*CorruptError](err); fileEnds {
			break
		} else if err != nil {
			if err := v.excuse(err); err != nil {
				return nil, 0, err
			}
			at |= sectorBytes - 1
		} else if header.HasCurrentFormat() {
			if b, _, err := v.batchAt(at, v.next); b != nil || err != nil {
				return b, at, err
			}
		}
	}
	return nil, v.end, nil
}

// Check verifies at least the given bytes from the batch that holds offset. It includes the batch on
// either side, since only its neighbours can show that a batch's base offset is wrong.
func (s *Segment) Check(want Summary, offset, bytes int64, epochAt EpochAt) error {
	return s.check(want, offset, bytes, epochAt, wholeBatches)
}

// CheckHeaders is Check for only the fields that a batch's checksum leaves out.
func (s *Segment) CheckHeaders(want Summary, offset, bytes int64, epochAt EpochAt) error {
	return s.check(want, offset, bytes, epochAt, headersOnly)
}

func (s *Segment) check(want Summary, offset, bytes int64, epochAt EpochAt, d depth) error {
	scanner := s.scanFrom(offset-1, d)
	defer scanner.Close()
	for limit := int64(-1); scanner.Next() && scanner.position < want.Size; {
		if reason := misplaced(scanner.Batch(), want, epochAt); reason != "" {
			return scanner.corrupt(reason)
		}
		if limit < 0 {
			limit = scanner.position + int64(scanner.Batch().Size()) + bytes
		} else if scanner.position > limit {
			break
		}
	}
	return scanner.Err()
}

// Between scans the whole batches between two positions.
func (s *Segment) Between(from, to int64) Scanner { return s.scan(from, to, wholeBatches) }

// CheckIndexes compares the index files with their checksums again, and rebuilds the sparse ones
// if need be. It fails with [ErrAbortsLost] for the list of aborted transactions.
func (s *Segment) CheckIndexes() error {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	if _, _, err := s.verifyLocked(); err != nil {
		return err
	}
	return s.aborts.verify()
}

// SetVerified records when all of the segment was last found sound.
func (s *Segment) SetVerified(now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Verified = now
}
