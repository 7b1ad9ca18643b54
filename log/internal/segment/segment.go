// Package segment keeps one file of record batches, its two sparse indexes and its list of aborted
// transactions, all in Kafka's format.
//
// An append is one write to the data file. Index entries gather in memory and are written when
// the log takes a checkpoint, which records a [Summary] of every segment. Opening a segment from
// its summary reads nothing.
//
// A segment has one writer at a time and any number of readers.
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
	Next int64 // one past the last batch; Base if there is none
	Size int64

	FirstTimestamp     int64 // the greatest in the first batch
	MaxTimestamp       int64
	MaxTimestampOffset int64 // the last offset of the first batch that has MaxTimestamp
	Created, Appended  int64 // by the broker's clock: the first and the latest append
	Verified           int64 // likewise: when every batch was last read and found sound, or 0

	HasEmpty bool // it may hold batches that compaction left without records

	Index, TimeIndex, TxnIndex Extent // set by StoreIndexes
}

// Empty describes a segment without batches.
func Empty(base int64) Summary {
	return Summary{Base: base, Next: base, FirstTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp}
}

// Newest is the time from which the segment ages. An old timestamp does not make a record old.
func (s Summary) Newest() int64 { return max(s.MaxTimestamp, s.Appended) }

// Oldest is the time at which the segment began.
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
type Segment struct {
	dir     string
	base    int64
	data    *file
	lastCut atomic.Pointer[cut]

	reserved int64 // the position up to which disk space was asked for; the writer's

	// indexIO is held while the index files are read or written. It is taken before mu.
	indexIO iomutex.Mutex

	mu sync.Mutex
	contents
	aborts abortIndex
	stored Summary // the prefix that the index files cover
	stale  bool    // the index files hold entries that were taken back
	recent []entry // every one of the latest batches, as in the offset index
	trust  trust
}

// contents is what is known about a segment's batches.
type contents struct {
	summary        Summary
	offsets, times index
	lastIndexed    int64 // position of the newest offset entry
	lastTime       int64 // timestamp of the newest time entry
	unindexed      int64 // the size of the last batch if that has no offset entry, else 0; or unknownSize
}

// add indexes as Kafka does: an offset entry pairs a batch's last offset with its position, and
// with it goes a time entry if the greatest timestamp has risen. It also pins the batches on both
// sides of a gap.
func (c *contents) add(b record.Batch, indexInterval int64) {
	position := c.summary.Size
	pin := b.BaseOffset() > c.summary.Next && c.offsets.bytes() < maxPinnedBytes
	if pin && c.unindexed > 0 {
		c.indexLast(position - c.unindexed)
	}
	c.summary.add(b)
	c.unindexed = int64(b.Size())
	if pin || position-c.lastIndexed > indexInterval {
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
	s.data.batches = s
	s.lastCut.Store(&cut{})
	return s
}

// Create makes an empty segment whose data file ends in LogSuffix or CleanedSuffix. The caller
// syncs the directory.
func Create(cache *Cache, dir string, base int64, suffix string) (*Segment, error) {
	s := Open(cache, dir, Empty(base))
	s.data.path = Path(dir, base, suffix)
	s.aborts.stale = suffix == CleanedSuffix // the file is its first source's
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

// age goes by the records' timestamps where it can, so that replicas roll at the same batches.
// Timestamps that stand still, or are in seconds, must not keep a segment from ever expiring.
func (s *Summary) age(next record.Batch, now int64) int64 {
	if s.FirstTimestamp >= 0 && next.MaxTimestamp() >= 0 {
		return max(next.MaxTimestamp()-s.FirstTimestamp, (now-s.Created)/2)
	}
	return now - s.Created
}

// Append writes whole batches that the caller has checked. After an error the segment is as
// before, but its file may be longer: see [Segment.Trim].
//
// The batches count as fresh from f.Now, which is the time of the append.
func (s *Segment) Append(data []byte, indexInterval int64, f Freshness) (position int64, err error) {
	s.preparePin(data)
	position = s.summary.Size
	if err := s.data.writeAt(data, position); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trust.add(span{position, position + int64(len(data))}, f)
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

// Seal frees what serves only a segment that is being appended to.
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

// Promote renames a segment that was created with CleanedSuffix over the one that it replaces.
func (s *Segment) Promote() error { return s.data.rename(Path(s.dir, s.base, LogSuffix)) }

// Retire closes the segment, without a sync, and frees its names. Ranges stay readable for a while.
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
