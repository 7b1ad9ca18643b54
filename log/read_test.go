package log_test

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestAReadKeepsToItsLimits(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(25)
		Must(t, r.DeleteBefore(2))
		r.SetHighWatermark(15)
		for _, c := range []struct {
			name     string
			offset   int64
			maxBytes int
			limit    Limit
			rule     SizeRule
			length   int
			more     bool
			err      error
		}{
			{"to the segment's end", 7, 5000, ToEnd, WithinMaxBytes, 300, true, nil},
			{"to the high watermark", 12, 5000, ToHighWatermark, WithinMaxBytes, 300, false, nil},
			{"to the last stable offset", 12, 5000, ToLastStable, WithinMaxBytes, 300, false, nil},
			{"to the end", 23, 5000, ToEnd, WithinMaxBytes, 200, false, nil},
			{"into a batch", 20, 250, ToEnd, WithinMaxBytes, 250, true, nil},
			{"one batch over the size", 20, 10, ToEnd, AtLeastOneBatch, 100, true, nil},
			{"no batch over the size", 20, 10, ToEnd, WithinMaxBytes, 0, true, nil},
			{"no bytes", 20, 0, ToEnd, WithinMaxBytes, 0, true, nil},
			{"above the high watermark", 20, 5000, ToHighWatermark, AtLeastOneBatch, 0, false, nil},
			{"at the end", 25, 5000, ToEnd, AtLeastOneBatch, 0, false, nil},
			{"beyond the end", 26, 5000, ToEnd, AtLeastOneBatch, 0, false, ErrOutOfRange},
			{"below the start", 1, 5000, ToEnd, AtLeastOneBatch, 0, false, ErrOutOfRange},
		} {
			got, err := r.Read(c.offset, c.maxBytes, c.limit, c.rule)
			got.Release()
			if !errors.Is(err, c.err) || got.Length != c.length || got.More != c.more {
				t.Errorf("%s: %d bytes, more %t, error %v", c.name, got.Length, got.More, err)
			}
		}
	})
}

func TestARangeCanBeCutToWholeBatches(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(25)
		for _, offset := range []int64{0, 3, 20} {
			for maxBytes := 10; maxBytes <= 500; maxBytes += 10 {
				got, err := r.Read(offset, maxBytes, ToEnd, AtLeastOneBatch)
				Must(t, err)
				got.DropPartialBatch()
				got.Release()
				Equal(t, "the length", got.Length, max(100, maxBytes/100*100))
			}
		}
	})
}

func TestAReadInAGapGoesOnToTheNextBatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.AppendReplicated(slices.Concat(Placed(0, 0, "a=1"), Placed(50, 0, "b="+string(make([]byte, 950)))), 0))
		Equal(t, "the batch's offset", record.Batch(r.ReadBytes(1, 1, ToEnd)).BaseOffset(), 50)
	})
}

func TestReadersNearTheTailTouchNoFile(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		r.Fill(1000)
		Must(t, r.Handle().Checkpoint())
		r.SetHighWatermark(990)
		ops := r.Count(func() {
			for _, limit := range []Limit{ToEnd, ToHighWatermark} {
				found, err := r.Read(900, 1<<20, limit, AtLeastOneBatch)
				Must(t, err)
				Equal(t, "the position", found.Position, 900*FillBytes)
				found.Release()
			}
		})
		Equal(t, "kinds of file operation", len(ops), 0)
	})
}

func TestEveryOffsetAndTimeIsFoundThroughALargeStoredIndex(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes, s.IndexIntervalBytes = 1<<20, 0 })
		for i := range int64(1200) {
			r.Put(BatchOf(10*i, nil, "a=1"))
		}
		r.Restart()
		for i := range int64(1200) {
			Equal(t, "the batch read", record.Batch(r.ReadBytes(i, 1, ToEnd)).BaseOffset(), i)
		}
		for i := int64(0); i < 1200; i += 7 {
			found, _, err := r.FindTime(max(0, 10*i-5), ToEnd)
			Must(t, err)
			Equal(t, "the record found", found, TimestampAndOffset{Offset: i, Timestamp: 10 * i})
		}
		if reads := r.Count(func() { r.ReadBytes(777, 1, ToEnd) })[vfs.OpRead]; reads > 6 {
			t.Errorf("a lookup took %d reads", reads)
		}
	})
}

func TestARangeOutlivesDeletionButNotTruncation(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(25)
		read := func(offset int64) Range {
			found, err := r.Read(offset, 2*FillBytes, ToEnd, AtLeastOneBatch)
			Must(t, err)
			return found
		}
		deleted, below, across, later := read(0), read(13), read(14), read(20)
		Must(t, r.DeleteBefore(10))
		Must(t, r.Truncate(15))
		r.Fill(3)
		rewritten := read(14)
		EqualList(t, "intact ranges",
			[]bool{deleted.Intact(), below.Intact(), across.Intact(), later.Intact(), rewritten.Intact()},
			true, true, false, false, true)
		Must(t, record.Batch(BytesOf(t, deleted)[:FillBytes]).Verify())
		for _, found := range []Range{below, across, later, rewritten} {
			found.Release()
		}
		r.Stop()
		Equal(t, "open files", r.Disk.OpenFiles(), 0)
	})
}

func TestOffsetsBeforeListsSegmentStarts(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(20)
		time.Sleep(time.Minute)
		r.Fill(5)
		Must(t, r.DeleteBefore(3))
		for timestamp, want := range map[int64][]int64{
			-1: {25, 20, 10}, -2: {3}, Now() - 1: {10, 3}, 5: nil,
		} {
			got, err := r.OffsetsBefore(timestamp, 3)
			Must(t, err)
			EqualList(t, "offsets", got, want...)
		}
	})
}

// Readers never lock out writers, so they must notice by themselves what happened under them.
func TestReadersRaceEveryKindOfChange(t *testing.T) {
	r := newRig(t, 1)
	r.Reconfigure(func(s *config.Topic) { s.Compact, s.MinCleanableRatio = true, 0 })
	var stop atomic.Bool
	var others sync.WaitGroup
	defer others.Wait()
	defer stop.Store(true)
	repeat := func(work func(i int64)) {
		others.Go(func() {
			for i := int64(0); !stop.Load() && !t.Failed(); i++ {
				work(i)
				time.Sleep(time.Microsecond)
			}
		})
	}
	for range 3 {
		repeat(func(i int64) { checkOneRead(t, r.Log, r.Offsets().End-i%40) })
	}
	repeat(func(int64) { r.compact(t.Context()) })
	repeat(func(int64) { _ = errors.Join(r.Sync(math.MaxInt64), r.Handle().Checkpoint()) })
	repeat(func(int64) { DirOf(r.Log).Files.CloseIdle() })
	repeat(func(int64) { _ = r.DeleteBefore(r.Offsets().HighWatermark - 60) })
	for round := range int64(150) {
		for i := range 12 {
			r.Put(BatchOf(round, nil, string(rune('a'+i%5))+"="+string(make([]byte, round%50))))
		}
		r.SetHighWatermark(r.Offsets().End - 8)
		Must(t, r.Truncate(r.Offsets().End-round%8))
	}
	stop.Store(true)
	others.Wait()
	want := r.Records()
	r.Stop()
	Must(t, r.Open())
	r.Log = r.Store.Get(Orders)
	Equal(t, "the log", r.Records(), want)
	EqualList(t, "cleaned files", r.Bases(segment.CleanedSuffix))
}

func checkOneRead(t *testing.T, l *Log, offset int64) {
	if _, _, err := l.FindMaxTime(ToEnd); err != nil {
		t.Error(err)
	}
	found, err := l.Read(offset, 1, ToEnd, AtLeastOneBatch)
	defer found.Release()
	if err != nil && !errors.Is(err, ErrOutOfRange) {
		t.Error(err)
	}
	if found.Length == 0 {
		return
	}
	b := make(record.Batch, found.Length)
	err = found.ReadAt(b, found.Position)
	if errors.Is(err, segment.ErrRetired) {
		return // the segment has gone, and its idle file was closed
	} else if err == nil {
		err = b.Verify()
	}
	if found.Intact() && (err != nil || b.LastOffset() < offset) {
		t.Errorf("an intact range for offset %d is wrong: %v", offset, err)
	}
}
