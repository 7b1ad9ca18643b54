package log

import (
	"bytes"
	"cmp"
	"log/slog"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol"
)

// An ID names a partition. A topic that is deleted and created again has a new TopicID.
type ID struct {
	Topic     string
	TopicID   protocol.TopicID
	Partition int32
}

// String is the name of the partition's directory.
func (id ID) String() string { return id.Topic + "-" + strconv.Itoa(int(id.Partition)) }

// Compare orders IDs by topic name, partition and topic id.
func (id ID) Compare(other ID) int {
	return cmp.Or(strings.Compare(id.Topic, other.Topic), cmp.Compare(id.Partition, other.Partition),
		bytes.Compare(id.TopicID[:], other.TopicID[:]))
}

// A Log is one partition's records. It starts no goroutines.
//
// The caller ensures that appends of any kind, BeginEpoch, Truncate and Reset do not overlap.
// All else is safe from any goroutine.
//
// The Log itself is three locks, and the operations that have to change several of its parts at
// once. Each part states its own invariants. The package comment has the lock order.
type Log struct {
	id      ID
	logger  *slog.Logger
	place   atomic.Pointer[place] // a move replaces it under all three locks
	partial partialMark

	// maintenance is held by whatever writes a checkpoint or removes a segment.
	maintenance iomutex.Mutex
	checkpoints checkpointer

	// writing is held across an append, so that its holder sees segments, epochs and producers
	// that agree.
	writing   iomutex.Mutex
	producers producer.State // a batch or expiry changes it under mu as well
	jumpNote  jumpNote
	snapshots map[int64][]byte // the producers at segments' bases, until a checkpoint writes them

	mu           sync.Mutex // guards the rest; never held across I/O
	status       status
	settings     settings
	segments     segmentList
	offsets      offsets
	epochs       epochTable
	transactions endedTransactions
	syncs        syncState
	journal      journalState
	unsaved      unsaved
	compaction   compactionState
	move         moveState
	jobs         jobState
}

func newLog(id ID, dir *Dir) *Log {
	l := &Log{
		id:          id,
		logger:      dir.Logger.With("topic", id.Topic, "partition", id.Partition),
		maintenance: iomutex.New(),
		writing:     iomutex.New(),
		settings:    settings{Topic: dir.Defaults, jitter: rand.New(dir.Random.Fork(id.String())).Float64()},
		compaction:  compactionState{removalLimit: math.MaxInt64},
		jobs:        jobState{suspected: -1},
	}
	l.place.Store(&place{dir: dir, path: filepath.Join(dir.Path, id.String())})
	l.syncs.done.L = &l.mu
	l.syncs.nameChanges = 1 // whoever made or last changed the directory may not have synced it
	return l
}

func (l *Log) host() Host { return l.place.Load().dir.Host }

// ID names the partition.
func (l *Log) ID() ID { return l.id }

// Dir is the entry of log.dirs that holds the log. It takes no lock.
func (l *Log) Dir() string { return l.place.Load().dir.Path }

// Size is the bytes of all batches.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segments.size
}

// settings are the topic's, or the broker's defaults until those are known.
type settings struct {
	config.Topic
	known  bool
	jitter float64 // this log's share of segment.jitter.ms
}

func (s *settings) policy() segment.Policy {
	jitter := time.Duration(s.jitter * float64(min(s.SegmentJitter, s.SegmentTime)))
	return segment.Policy{
		MaxBytes:      min(s.SegmentBytes, math.MaxInt32),
		MaxAge:        (s.SegmentTime - jitter).Milliseconds(),
		MaxIndexBytes: s.SegmentIndexBytes,
		IndexInterval: s.IndexIntervalBytes,
	}
}

// Configure puts the topic's settings into effect. Nothing is deleted or compacted before the
// first call. It does no I/O: a sync that they now demand happens in the background.
func (l *Log) Configure(topic config.Topic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if topic.FlushInterval != l.settings.FlushInterval {
		l.syncs.stopTimer()
	}
	l.settings.Topic, l.settings.known = topic, true
	l.armFlushLocked()
	l.advanceSyncedLocked()
	l.requestSyncLocked()
}

// A Producer is an idempotent producer that the log remembers.
type Producer = producer.Info

// Producers lists the idempotent producers by id.
func (l *Log) Producers() []Producer {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.producers.List()
}

func nowMillis() int64 { return time.Now().UnixMilli() }
