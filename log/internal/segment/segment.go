// Package segment keeps one file of record batches, its two sparse indexes and its list of aborted
// transactions, all in Kafka's format. A [Segment] is the equivalent of Kafka's LogSegment.
//
// An append is one write to the data file. Unlike in Kafka, the indexes are not mapped into memory. New
// entries gather in memory, and are written when the log takes a checkpoint. The checkpoint records a
// [Summary] of every segment, with a checksum of each index. Opening a segment from its summary reads
// nothing, and a file is open only while the [Cache] keeps it so.
//
// A segment has one writer at a time and any number of readers.
//
// # Where to start reading
//
//   - A produce: [Segment.Fit] and [Segment.Append] in this file, and file.go for the write and the sync.
//   - A fetch: [Segment.Read] returns a [Range], and [Segment.Verify] checks it before it is sent.
//   - A truncation or a recovery: recover.go.
//   - Damage: a [Scanner] stops at the first flaw. [Segment.FindDamage] goes on, and lists all of them.
//
// # What a batch's checksum leaves out
//
// The CRC of a batch does not cover its base offset, its length or its leader epoch. Much of this package
// checks those fields by other means: against the neighbouring batches, against the offset index
// (gap_entries.go) and against the log's leader epochs ([EpochAt]).
package segment

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// MaxSpan is the greatest distance from a segment's base to an offset in it: indexes hold 32 bits.
const MaxSpan = math.MaxInt32

// recentBatches is how many of the latest batches are located without a search or a read.
const recentBatches = 256

// A Summary describes a segment, or a prefix of one. Times are Unix milliseconds.
type Summary struct {
	Base int64
	Next int64 // one past the last offset; Base if there is no batch
	Size int64

	FirstTimestamp     int64 // the greatest in the first batch
	MaxTimestamp       int64
	MaxTimestampOffset int64 // the last offset of the first batch that has MaxTimestamp
	Created, Appended  int64 // by the broker's clock: the first and the latest append
	Verified           int64 // when every batch was last read and found valid, or 0

	HasEmpty bool // it may hold batches that compaction left without records

	Index, TimeIndex, TxnIndex Extent // set by StoreIndexes
}

// Empty describes a segment without batches.
func Empty(base int64) Summary {
	return Summary{Base: base, Next: base, FirstTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp}
}

// Newest is the time from which retention counts the segment's age: its greatest timestamp or its last
// append, whichever is later.
func (s Summary) Newest() int64 { return max(s.MaxTimestamp, s.Appended) }

// Oldest is the timestamp of the segment's first batch, or without one, the time of its first append.
func (s Summary) Oldest() int64 {
	if s.FirstTimestamp >= 0 {
		return s.FirstTimestamp
	}
	return s.Created
}

func (s *Summary) add(b record.Batch) {
	if s.Size == 0 {
		s.FirstTimestamp = b.MaxTimestamp()
	}
	// A batch that compaction emptied keeps a timestamp that no record has.
	if b.MaxTimestamp() > s.MaxTimestamp && b.Count() > 0 {
		s.MaxTimestamp, s.MaxTimestampOffset = b.MaxTimestamp(), b.LastOffset()
	}
	s.HasEmpty = s.HasEmpty || b.Count() == 0
	s.Next = b.LastOffset() + 1
	s.Size += int64(b.Size())
}

// A Policy is a topic's settings for its segments.
type Policy struct {
	MaxBytes      int64
	MaxAge        int64 // in milliseconds
	MaxIndexBytes int64
	IndexInterval int64
}

// A Segment is a data file and its indexes.
//
// Its writer calls Append until Fit returns 0, and then Seal. A checkpoint calls PrepareCheckpoint, Sync
// and StoreIndexes in that order. A truncation calls PrepareTruncate, TruncateInMemory and TruncateFile.
// Retire ends the use of the segment, and must come before its files are deleted or their names reused.
type Segment struct {
	dir            string
	base           int64
	data           *file
	lastTruncation atomic.Pointer[truncation]

	preallocated int64 // the position up to which space was requested; only the writer uses it

	// indexIO is held while the index files are read or written. It is taken before mu.
	indexIO iomutex.Mutex

	mu sync.Mutex
	contents
	aborts abortIndex
	stored Summary // the prefix that the index files cover
	stale  bool    // the index files must be written afresh
	recent []entry // an offset entry for every one of the latest batches
	fresh  freshSpans
}

// contents is what is known about a segment's batches.
type contents struct {
	summary        Summary
	offsets, times index
	lastIndexed    int64 // position of the newest offset entry
	lastTime       int64 // timestamp of the newest time entry
	unindexed      int64 // the size of the last batch if that has no offset entry, else 0; or unknownSize
}

// add indexes a batch as Kafka does. An offset entry pairs a batch's last offset with its position, and a
// time entry goes with it if the greatest timestamp has risen. In addition, the batches on both sides of a
// gap in the offsets always get an entry: see gap_entries.go.
func (c *contents) add(b record.Batch, indexInterval int64) {
	position := c.summary.Size
	afterGap := b.BaseOffset() > c.summary.Next && c.offsets.bytes() < maxGapIndexBytes
	if afterGap && c.unindexed > 0 {
		c.indexLast(position - c.unindexed)
	}
	c.summary.add(b)
	c.unindexed = int64(b.Size())
	if afterGap || position-c.lastIndexed > indexInterval {
		c.indexLast(position)
	}
}

// indexLast makes the entries for the last batch, which begins at position.
func (c *contents) indexLast(position int64) {
	c.offsets.pending = append(c.offsets.pending, entry{c.summary.Next - 1, position})
	c.lastIndexed, c.unindexed = position, 0
	c.indexMaxTimestamp()
}

func (c *contents) indexMaxTimestamp() {
	if c.summary.MaxTimestamp > c.lastTime {
		c.lastTime = c.summary.MaxTimestamp
		c.times.pending = append(c.times.pending, entry{c.summary.MaxTimestampOffset, c.lastTime})
	}
}

// Open returns the segment that summary describes. It touches no file.
func Open(cache *Cache, dir string, summary Summary) *Segment {
	base := summary.Base
	indexAt := func(suffix string, extent Extent) indexFile {
		return indexFile{file: cache.file(Path(dir, base, suffix)), extent: extent}
	}
	s := &Segment{
		dir:     dir,
		base:    base,
		data:    cache.file(Path(dir, base, LogSuffix)),
		indexIO: iomutex.New(),
		stored:  summary,
		aborts:  abortIndex{indexFile: indexAt(TxnIndexSuffix, summary.TxnIndex)},
		contents: contents{
			summary:     summary,
			offsets:     index{indexFile: indexAt(IndexSuffix, summary.Index)},
			times:       index{indexFile: indexAt(TimeIndexSuffix, summary.TimeIndex), byTime: true},
			lastIndexed: summary.Size,
			lastTime:    summary.MaxTimestamp,
			unindexed:   unknownSize,
		},
	}
	s.data.segment = s
	s.lastTruncation.Store(&truncation{})
	return s
}

// Create makes an empty segment whose data file ends in LogSuffix or CleanedSuffix. The caller
// syncs the directory.
func Create(cache *Cache, dir string, base int64, suffix string) (*Segment, error) {
	s := Open(cache, dir, Empty(base))
	s.data.path = Path(dir, base, suffix)
	// A cleaned segment takes over the .txnindex of its first source, and must overwrite it.
	s.aborts.stale = suffix == CleanedSuffix
	fd, err := cache.openFile(s.data.path, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	return s, fd.Close()
}

// Base is the lowest offset that the segment can hold.
func (s *Segment) Base() int64 { return s.base }

// Summary describes the segment as it is now.
func (s *Segment) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary
}

// Fit returns how many bytes of data, which is whole batches, may be appended before a roll.
// An empty segment takes the first batch whatever its size, if it can hold its offsets.
func (s *Segment) Fit(data []byte, p Policy, now int64) int {
	s.mu.Lock()
	sum, indexBytes := s.summary, max(s.offsets.bytes(), s.times.bytes())
	s.mu.Unlock()
	n := 0
	for n < len(data) {
		b := record.Batch(data[n:])
		if b.LastOffset()-sum.Base > MaxSpan {
			break
		}
		if sum.Size == 0 {
			sum.Created = now
		} else if sum.Size+int64(b.Size()) > p.MaxBytes || indexBytes >= p.MaxIndexBytes ||
			sum.age(b, now) > p.MaxAge {
			break
		}
		sum.add(b)
		n += b.Size()
	}
	return n
}

// age returns the age that segment.ms is compared with. It uses the records' timestamps where it can, so
// that replicas roll at the same batches. It is at least half the time since the first append, so that
// timestamps which stand still or are in seconds do not keep a segment from ever rolling.
func (s *Summary) age(next record.Batch, now int64) int64 {
	if s.FirstTimestamp >= 0 && next.MaxTimestamp() >= 0 {
		return max(next.MaxTimestamp()-s.FirstTimestamp, (now-s.Created)/2)
	}
	return now - s.Created
}

// Append writes whole batches that the caller has checked, and returns their position. After an error the
// segment is as before, but its file may be longer: see [Segment.TruncateFile].
//
// f.Now is the time of the append, from which the batches count as fresh.
func (s *Segment) Append(data []byte, indexInterval int64, f Freshness) (position int64, err error) {
	s.prepareGapEntry(data)
	position = s.summary.Size
	if err := s.data.writeAt(data, position); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh.add(span{position, position + int64(len(data))}, f)
	for len(data) > 0 {
		b := record.Batch(data)
		s.addLocked(b, indexInterval, f.Now)
		data = data[b.Size():]
	}
	return position, nil
}

func (s *Segment) addLocked(b record.Batch, indexInterval, now int64) {
	if s.summary.Size == 0 {
		s.summary.Created = now
	}
	s.summary.Appended = max(s.summary.Appended, now)
	if len(s.recent) == recentBatches {
		s.recent = s.recent[:copy(s.recent, s.recent[recentBatches/4:])]
	}
	s.recent = append(s.recent, entry{b.LastOffset(), s.summary.Size})
	s.add(b, indexInterval)
}

// Seal frees the memory that only the active segment needs.
func (s *Segment) Seal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent = nil
}

// Sync puts the data file on disk. It does nothing if nothing was written since the last sync.
func (s *Segment) Sync() error {
	s.data.writeOut(writeOutBeforeSync)
	return s.data.sync()
}

// RenameCleaned renames a data file that was created with CleanedSuffix over the one that it replaces.
func (s *Segment) RenameCleaned() error { return s.data.rename(Path(s.dir, s.base, LogSuffix)) }

// Retire closes the segment without a sync. It never opens its files again, so their names may be reused.
// Ranges stay readable for a while: see [Range].
func (s *Segment) Retire() {
	s.data.retire()
	s.offsets.file.retire()
	s.times.file.retire()
	s.aborts.file.retire()
}

// Remove deletes the files of the segment at base, the data last so that none is orphaned.
func Remove(fsys vfs.FS, dir string, base int64) error {
	for _, suffix := range []string{SnapshotSuffix, IndexSuffix, TimeIndexSuffix, TxnIndexSuffix, LogSuffix} {
		if err := fsys.Remove(Path(dir, base, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
