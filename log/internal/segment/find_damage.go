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
	// maxBadSectors is the number of read errors after which a scan takes the whole disk for failed.
	maxBadSectors = 256
)

// A Damage is a range of a data file that holds no valid batch. The batches before and after it are valid.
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

// A damageScan walks over a data file like a Scanner, but records each flaw and goes on at the next valid
// batch.
//
// A batch whose base offset or leader epoch is too high passes its checksum, and looks like a gap or a new
// epoch. Only the next batch shows the conflict. So the scan remembers the last accepted batch in afterGap
// and epochStart, and may declare it damaged afterwards.
type damageScan struct {
	Scanner
	want          Summary
	epochAt       EpochAt
	found         []Damage
	badSectors    int
	indexLost     bool
	indexed       bool // the last valid batch has an entry in the offset index, or there is no such batch
	lacksGapEntry bool // a batch beside a gap has no entry

	next     int64          // one past the last offset of the last valid batch
	afterGap *batchAfterGap // that batch, if it did not start where its predecessor ended

	epoch      int32            // of the last valid batch
	epochStart *epochStartBatch // that batch, if it began the epoch
}

// An epochStartBatch has a higher leader epoch than the batch before it, after an election or through
// damage.
type epochStartBatch struct {
	position, first int64
	epochBefore     int32
}

// A Start is where a scan for damage begins: the position of a batch, and the lowest offset and leader
// epoch that it may have.
type Start struct {
	Position, Offset int64
	Epoch            int32
}

// A batchAfterGap follows a gap in the offsets, which compaction or damage to its base offset has made.
// span is the number of its offsets.
type batchAfterGap struct{ position, gapFrom, span int64 }

// FindDamage checks every batch that want describes, including the fields that the checksum leaves out. It
// calls pace with the size of each valid batch. It returns an error only if it could not do the check.
func (s *Segment) FindDamage(want Summary, from Start, epochAt EpochAt, pace func(bytes int) error) ([]Damage, error) {
	return s.newDamageScan(want, from, epochAt).run(from.Position, pace)
}

// Scrub is FindDamage for the whole segment. If there is no damage, it also adds the gap entries that the
// offset index lacks.
func (s *Segment) Scrub(want Summary, epochAt EpochAt, pace func(bytes int) error) ([]Damage, error) {
	v := s.newDamageScan(want, Start{Offset: want.Base}, epochAt)
	found, err := v.run(0, pace)
	if err != nil || len(found) > 0 || !v.lacksGapEntry {
		return found, err
	}
	return nil, s.indexAllGaps()
}

func (s *Segment) newDamageScan(want Summary, from Start, epochAt EpochAt) *damageScan {
	return &damageScan{
		Scanner: s.scan(0, want.Size, wholeBatches), want: want, epochAt: epochAt,
		next: from.Offset, epoch: from.Epoch, indexed: true,
	}
}

// run walks from a position to the end, and closes the scan.
func (v *damageScan) run(position int64, pace func(bytes int) error) ([]Damage, error) {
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
			noted := v.noteBadEpochStart(b, position)
			if noted {
				continue
			}
			b, reason = nil, epochFalls
		}
		accepted := false
		if b != nil {
			accepted = v.accept(b, position)
		}
		if !accepted {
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
		v.note(v.rejectBatchAfterGap(want.Size), want.Size, want.Next, endsEarly)
	}
	return v.found, nil
}

// batchAt returns the batch at a position, or else what is wrong there.
func (v *damageScan) batchAt(position, lowest int64) (b record.Batch, reason string, err error) {
	v.position, v.nextOffset = position, lowest
	b, err = v.read()
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		return nil, corrupt.Reason, nil
	}
	if err != nil {
		return nil, unreadable, v.tolerateBadSector(err)
	}
	reason = misplaced(b, v.want, v.epochAt)
	if reason != "" {
		return nil, reason, nil
	}
	if !v.indexLost {
		moved, err := v.index.contradicts(v.segment, entry{b.LastOffset(), position})
		if moved {
			return nil, movedBatch, nil
		}
		v.indexLost = err != nil // rebuilding it reads the data, which may be damaged
	}
	return b, "", nil
}

// tolerateBadSector returns nil for an EIO, so that the scan goes on, unless there have been too many.
func (v *damageScan) tolerateBadSector(err error) error {
	v.badSectors++
	if errors.Is(err, syscall.EIO) && v.badSectors <= maxBadSectors {
		return nil
	}
	return err
}

// misplaced returns why a batch's offsets or leader epoch do not fit its segment, or "" if they do.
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

// accept makes a batch that is valid by itself the last valid batch. It returns false if its offsets
// overlap those of the batch before, unless that one turns out to be the damaged one.
func (v *damageScan) accept(b record.Batch, position int64) bool {
	if b.BaseOffset() < v.next {
		if v.afterGap == nil || b.BaseOffset() != v.afterGap.gapFrom+v.afterGap.span {
			return false
		}
		// b starts exactly where the batch before would end without its gap. So that batch's base offset is
		// damaged, and b is valid.
		v.note(v.rejectBatchAfterGap(position), position, b.BaseOffset(), outOfOrder)
	}
	v.afterGap, v.epochStart = nil, nil
	if b.LeaderEpoch() > v.epoch {
		v.epochStart, v.epoch = &epochStartBatch{position, v.next, v.epoch}, b.LeaderEpoch()
	}
	if b.BaseOffset() > v.next {
		v.afterGap = &batchAfterGap{position, v.next, b.LastOffset() + 1 - b.BaseOffset()}
	}
	_, indexed := v.index.at(position)
	v.lacksGapEntry = v.lacksGapEntry || v.afterGap != nil && (!indexed || !v.indexed)
	v.next, v.indexed = b.LastOffset()+1, indexed
	return true
}

// noteBadEpochStart handles a batch whose leader epoch falls, where no checkpoint has the epochs. If only
// the batch before it has the higher epoch, it records that one as damaged and returns true.
func (v *damageScan) noteBadEpochStart(b record.Batch, position int64) bool {
	start, base, size := v.epochStart, b.BaseOffset(), int64(b.Size())
	if start == nil || b.LeaderEpoch() < start.epochBefore || base < v.next {
		return false
	}
	v.position = position + size
	if v.position < v.end {
		if next, err := v.peek(record.HeaderSize); err == nil && next.LeaderEpoch() == v.epoch {
			return false
		}
	}
	v.next, v.epoch = start.first, start.epochBefore
	v.note(start.position, position, base, epochFalls)
	return true
}

// rejectBatchAfterGap is called for a conflict of offsets at position, and returns where the damage begins.
// If the last accepted batch followed a gap, its base offset may be the wrong one, so the damage includes
// it.
func (v *damageScan) rejectBatchAfterGap(position int64) int64 {
	if v.afterGap == nil {
		return position
	}
	v.next = v.afterGap.gapFrom
	return v.afterGap.position
}

func (v *damageScan) note(from, to, next int64, reason string) {
	v.found = append(v.found, Damage{v.segment.data.name(), from, to - from, v.next, next, reason})
	v.next, v.afterGap, v.epochStart = next, nil, nil
}

// skip records the damage at a position, and returns where the next valid batch begins.
func (v *damageScan) skip(position int64, reason string) (int64, error) {
	from := position
	if reason == "" {
		from, reason = v.rejectBatchAfterGap(position), outOfOrder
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

// resume finds the next valid batch after a damaged one. It first tries the position at which the damaged
// batch says that it ends, and only then every position, because a record may hold bytes that look like a
// batch.
func (v *damageScan) resume(damaged int64) (record.Batch, int64, error) {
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
			if err := v.tolerateBadSector(err); err != nil {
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

// SetVerified records when all of the segment was last found valid.
func (s *Segment) SetVerified(now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Verified = now
}
