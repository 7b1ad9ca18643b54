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

// A Log is one partition's records on this broker. It starts no goroutines: it asks its [Host] to run its
// background work.
//
// The caller ensures that appends of any kind, BeginEpoch, Truncate and Reset do not overlap. Every other
// method is safe from any goroutine.
//
// These invariants hold while the log is in use:
//
//   - It has at least one segment, and only the last is appended to.
//   - Offsets rise from batch to batch, and leader epochs never fall. Offsets may have gaps, as after
//     compaction.
//   - The producer state, the leader epochs and the log end offset follow from the batches. Appends and
//     recovery both update them through applyBatchLocked.
//   - A checkpoint describes only data that was synced before the checkpoint was written.
//
// An I/O error or damage takes the log offline: see [Health]. Appends and reads then fail with
// [ErrOffline]. A repair does not revive this Log, but replaces it with a new one.
//
// The Log itself consists of three locks and of the operations that change several of its parts at once.
// Each part states its own invariants. The package comment has the lock order.
type Log struct {
	id           ID
	logger       *slog.Logger
	partitionDir atomic.Pointer[partitionDir] // a move replaces it, with all three locks held
	partial      partialState

	// maintenance is held by whatever writes a checkpoint or removes a segment.
	maintenance iomutex.Mutex
	checkpoints checkpointer

	// writing is held across an append. Its holder therefore sees segments, leader epochs and producers
	// that agree with each other.
	writing   iomutex.Mutex
	producers producer.State // appends, truncation and expiry also hold mu to change it
	jumpFile  jumpFile
	snapshots map[int64][]byte // producer snapshots by segment base, until a checkpoint writes them

	mu           sync.Mutex // protects the rest; never held across I/O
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
		jobs:        jobState{verifyFrom: -1},
	}
	l.partitionDir.Store(&partitionDir{logDir: dir, path: filepath.Join(dir.Path, id.String())})
	l.syncs.done.L = &l.mu
	// Whoever created or last changed the directory may not have synced it, so the first sync does.
	l.syncs.dirChanges = 1
	return l
}

func (l *Log) host() Host { return l.partitionDir.Load().logDir.Host }

// ID names the partition.
func (l *Log) ID() ID { return l.id }

// Dir is the entry of log.dirs that holds the log. It takes no lock.
func (l *Log) Dir() string { return l.partitionDir.Load().logDir.Path }

// Size is the number of bytes in all segments.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segments.size
}

// settings are the topic's settings, or the broker's defaults until Configure is called.
type settings struct {
	config.Topic
	known  bool    // Configure has been called
	jitter float64 // this log's fraction of segment.jitter.ms, from 0 to 1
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

// Configure puts the topic's settings into effect. Nothing is deleted or compacted before the first call.
// It does no I/O: if the new settings demand a sync, that happens in the background.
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
