package log

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"path/filepath"
	"sort"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// An ID names a partition. A topic that is deleted and created again has a new TopicID.
type ID struct {
	Topic     string
	TopicID   protocol.TopicID
	Partition int32
}

// String is the name of the partition's directory.
func (id ID) String() string { return id.Topic + "-" + strconv.Itoa(int(id.Partition)) }

// Offsets are the marks in a log. Start <= LastStable <= HighWatermark <= End.
type Offsets struct {
	Start, LastStable, HighWatermark int64
	// Durable is the end that may be acknowledged. It is End, except while flush.messages
	// demands a call of [Log.Sync].
	Durable int64
	End     int64
}

// A Limit says how far a reader may see.
type Limit int

// The limits of followers, consumers and read_committed consumers.
const (
	ToEnd Limit = iota
	ToHighWatermark
	ToLastStable
)

// A Log is one partition's records. It starts no goroutines.
//
// The caller ensures that appends of any kind, BeginEpoch, Truncate and Reset do not overlap.
// All else is safe from any goroutine.
//
// The lock order is maintenance, writing, mu.
type Log struct {
	id      ID
	manager *Manager
	home    atomic.Pointer[logDir]
	partial atomic.Bool
	logger  *slog.Logger
	jitter  float64 // this log's share of segment.jitter.ms

	// A move changes these under all three locks, while no sync is running.
	root  *logDir
	path  string
	moves uint32

	remade int64 // see checkpointHeader

	// maintenance is held by whatever writes a checkpoint or removes a segment. Appends and
	// reads never wait for it.
	maintenance    iomutex.Mutex
	unfinished     *change      // whose commit has begun, and has not ended
	dropped        []int64      // segments whose files go after the next checkpoint
	savedEnd       int64        // no checkpoint on disk goes further
	savedEpochs    []epochStart // as in leader-epoch-checkpoint
	damageRecorded bool

	// writing is held across an append, so that its holder sees segments, epochs and producers
	// that agree.
	writing   iomutex.Mutex
	producers producer.State   // a batch or expiry changes it under mu as well
	snapshots map[int64][]byte // the producers at segments' bases, until a checkpoint writes them

	mu         sync.Mutex // guards the rest; never held across I/O
	err        error
	settings   config.Topic
	configured bool
	segments   []*segment.Segment // never empty unless offline; its elements are never overwritten
	size       int64
	epochs     epochTable
	cuts       uint64 // counts truncations, so that a read or sync can tell that it raced one
	swaps      uint64 // likewise for compaction, which rewrites a segment's indexes in place

	start, highWatermark, durable, end int64

	unsettled unsettledList
	abortsEnd int64 // no abort marker lies at or above it

	syncState
	savedStart int64 // the start as the checkpoint has it
	unsaved    unsaved
	compaction compactionState
	suspected  int64 // the offset that was last to be verified
	move       *move // that is wanted
	switching  bool  // a move can no longer be called off
	jobs       job   // asked of the manager's workers
	queued     bool  // or being served by one
}

func (m *Manager) newLog(id ID, root *logDir) *Log {
	l := &Log{
		id: id, manager: m, root: root, path: filepath.Join(root.path, id.String()),
		logger:      m.logger.With("topic", id.Topic, "partition", id.Partition),
		jitter:      rand.New(m.opts.Random.Fork(id.String())).Float64(),
		maintenance: iomutex.New(), writing: iomutex.New(),
		settings: m.defaults, suspected: -1,
	}
	l.home.Store(root)
	l.syncDone.L = &l.mu
	l.nameChanges = 1 // whoever made or last changed the directory may not have synced it
	l.compaction.removalLimit = math.MaxInt64
	return l
}

// ID names the partition.
func (l *Log) ID() ID { return l.id }

// Dir is the entry of log.dirs that holds the log.
func (l *Log) Dir() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.root.path
}

// Size is the bytes of all batches.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

// Configure puts the topic's settings into effect. Nothing is deleted or compacted before the
// first call. It does no I/O: a sync that flush.messages now demands happens in the background.
func (l *Log) Configure(settings config.Topic) {
	l.mu.Lock()
	if settings.FlushInterval != l.settings.FlushInterval {
		l.disarmFlushLocked()
	}
	l.settings, l.configured = settings, true
	l.armFlushLocked()
	l.advanceDurableLocked()
	if l.syncOwedLocked() {
		l.requestLocked(jobSync)
	}
	l.mu.Unlock()
}

// Offsets returns the log's marks as of one moment.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Offsets{
		Start: l.start, LastStable: l.limitLocked(ToLastStable), HighWatermark: l.highWatermark,
		Durable: l.durable, End: l.end,
	}
}

func (l *Log) limitLocked(limit Limit) int64 {
	switch limit {
	case ToEnd:
		return l.end
	case ToLastStable:
		return l.lastStableLocked()
	}
	return l.highWatermark
}

// SetHighWatermark moves the high watermark, in either direction, as far as the log allows.
// A transaction whose marker it has once passed stays settled.
func (l *Log) SetHighWatermark(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset = max(l.start, min(offset, l.end)); offset != l.highWatermark {
		l.highWatermark, l.unsaved.any = offset, true
		l.unsettled = l.unsettled.from(offset)
	}
}

// A Producer is an idempotent producer that the log remembers.
type Producer = producer.Info

// Producers lists the idempotent producers by id.
func (l *Log) Producers() []Producer {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.producers.List()
}

func (l *Log) activeLocked() *segment.Segment { return l.segments[len(l.segments)-1] }

// setSegmentsLocked installs a new list. Readers may still be using the old one.
func (l *Log) setSegmentsLocked(segments []*segment.Segment) {
	l.segments, l.size, l.unsaved.any = segments, 0, true
	for _, s := range segments {
		l.size += s.Summary().Size
	}
}

// segmentAt returns the index of the last segment that starts at or before offset, or 0.
func segmentAt(segments []*segment.Segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].Base() > offset })-1)
}

// close ends the log's use of its files, without a sync.
func (l *Log) close() {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	l.err = ErrClosed
	l.disarmFlushLocked()
	for l.syncing {
		l.syncDone.Wait()
	}
	segments := l.segments
	l.mu.Unlock()
	for _, s := range segments {
		s.Retire()
	}
}

func nowMillis() int64 { return time.Now().UnixMilli() }
