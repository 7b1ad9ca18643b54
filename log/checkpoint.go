package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

const (
	checkpointFile    = "ottla.checkpoint"
	checkpointVersion = 1
	epochFile         = "leader-epoch-checkpoint"
)

// A checkpoint costs some seven fsyncs, so it is taken only when enough has gathered that a
// restart would notice: a lot, or a fair amount some time ago, or anything long ago.
// Data that was synced counts as a fair amount: beyond a checkpoint, damage passes for a torn end.
const (
	checkpointBytes     = 256 << 20
	checkpointFairBytes = 1 << 20
	checkpointFairAge   = 30 * time.Second
	checkpointAge       = 10 * time.Minute
)

// unsaved is how far a log has moved on from its checkpoint.
type unsaved struct {
	any    bool
	urgent bool // a segment was rolled or an index rebuilt
	synced bool // some of the bytes were
	bytes  int64
	since  int64 // when the first of them was appended
}

func (u *unsaved) add(bytes, now int64) {
	if u.bytes == 0 {
		u.since = now
	}
	u.any, u.bytes = true, u.bytes+bytes
}

const never = math.MaxInt64

// dueAt is when a checkpoint should be taken if nothing more happens.
func (u *unsaved) dueAt() int64 {
	switch {
	case u.urgent || u.bytes >= checkpointBytes:
		return 0
	case u.bytes >= checkpointFairBytes || u.synced:
		return u.since + checkpointFairAge.Milliseconds()
	case u.bytes > 0:
		return u.since + checkpointAge.Milliseconds()
	}
	return never
}

// saveSoonLocked has the next sweep take a checkpoint.
func (l *Log) saveSoonLocked() {
	l.unsaved.any, l.unsaved.urgent = true, true
	l.announceDueLocked()
}

// An intent is a change to the segment files that a checkpoint has committed to. The checkpoint
// describes the files as they will be, and is written again, without the intent, once they are.
type intent struct {
	Kind intentKind
	Base int64
}

type intentKind uint8

const (
	noIntent    intentKind = iota
	intentReset            // every segment goes, and an empty one is made at Base
	intentSwap             // the cleaned file at Base takes the data file's name
)

// A checkpoint describes the synced prefix of a log.
type checkpoint struct {
	checkpointHeader
	segments  []segment.Summary // the last may have grown since
	epochs    epochTable
	unsettled unsettledList
	suspects  []int64 // the bases of segments that were found damaged
	seen      []int64 // see producer.State.Snapshot
	producers []byte
}

type checkpointHeader struct {
	TopicID              protocol.TopicID
	Start, HighWatermark int64
	Compaction           cleaner.Marks
	Intent               intent
	Moves                uint32 // between directories
	Remade               int64  // when the log was made, if a directory was out of reach then
}

func (c *checkpoint) end() int64 { return c.segments[len(c.segments)-1].Next }

func (c *checkpoint) encode() ([]byte, error) {
	var out bytes.Buffer
	err := errors.Join(binary.Write(&out, binary.BigEndian, c.checkpointHeader),
		writeList(&out, c.segments), writeList(&out, c.epochs), writeList(&out, c.unsettled),
		writeList(&out, c.suspects),
		writeList(&out, c.seen), writeList(&out, c.producers))
	return out.Bytes(), err
}

func decodeCheckpoint(payload []byte) (*checkpoint, error) {
	c, in := &checkpoint{}, bytes.NewReader(payload)
	err := errors.Join(binary.Read(in, binary.BigEndian, &c.checkpointHeader),
		readList(in, &c.segments), readList(in, &c.epochs), readList(in, &c.unsettled),
		readList(in, &c.suspects),
		readList(in, &c.seen), readList(in, &c.producers))
	if err != nil || in.Len() != 0 || len(c.segments) == 0 || c.Intent.Kind > intentSwap {
		return nil, fmt.Errorf("%s: %w", checkpointFile, vfs.ErrDamaged)
	}
	return c, nil
}

// writeList writes a count and that many values of fixed size.
func writeList[S ~[]E, E any](out *bytes.Buffer, list S) error {
	out.Write(binary.BigEndian.AppendUint32(nil, uint32(len(list))))
	return binary.Write(out, binary.BigEndian, []E(list))
}

func readList[S ~[]E, E any](in *bytes.Reader, list *S) error {
	var count uint32
	if err := binary.Read(in, binary.BigEndian, &count); err != nil || count == 0 {
		return err
	}
	if int64(count)*int64(binary.Size(new(E))) > int64(in.Len()) {
		return vfs.ErrDamaged
	}
	*list = make(S, count)
	return binary.Read(in, binary.BigEndian, []E(*list))
}

func readCheckpoint(fsys vfs.FS, dir string) (*checkpoint, error) {
	_, payload, err := vfs.ReadVersioned(fsys, filepath.Join(dir, checkpointFile), checkpointVersion)
	if err != nil {
		return nil, err
	}
	return decodeCheckpoint(payload)
}

func (c *checkpoint) write(fsys vfs.FS, dir string) error {
	payload, err := c.encode()
	if err != nil {
		return err
	}
	return vfs.WriteVersioned(fsys, filepath.Join(dir, checkpointFile), checkpointVersion, payload)
}

func (l *Log) writeCheckpoint(c *checkpoint) error {
	l.savedEnd = max(l.savedEnd, c.end()) // even a write that fails may take effect
	if err := c.write(l.home.Load().fsys, l.path); err != nil {
		return err
	}
	l.savedEnd = c.end()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.savedStart = c.Start
	return nil
}

// A draft is a checkpoint whose data has yet to be synced.
type draft struct {
	checkpoint
	sources   []*segment.Segment
	snapshots map[int64][]byte
}

// draft captures the log's state. The caller holds the maintenance and writing locks.
func (l *Log) draft() *draft {
	d := &draft{snapshots: l.snapshots}
	l.snapshots = nil
	d.producers, d.seen = l.producers.Snapshot()
	l.mu.Lock()
	defer l.mu.Unlock()
	d.checkpointHeader = checkpointHeader{
		TopicID: l.id.TopicID, Start: l.start, HighWatermark: l.highWatermark,
		Compaction: l.compaction.marks, Moves: l.moves, Remade: l.remade,
	}
	d.epochs, d.sources = slices.Clone(l.epochs.before(l.end)), l.segments
	d.unsettled = slices.Clone(l.unsettled.from(l.highWatermark))
	for _, s := range l.segments {
		d.segments = append(d.segments, s.Mark())
	}
	l.unsaved = unsaved{}
	return d
}

// checkpoint syncs the log and records its state. The caller holds the maintenance lock.
func (l *Log) checkpoint() error {
	_, err := l.saveCheckpoint()
	return err
}

func (l *Log) saveCheckpoint() (*draft, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	l.writing.Lock()
	d := l.draft()
	l.writing.Unlock()
	err := l.save(d)
	if err != nil {
		l.writing.Lock()
		l.takeBack(d)
		l.writing.Unlock()
	}
	return d, l.check(err)
}

// takeBack leaves to the next checkpoint what a failed one had. The caller holds the writing lock.
func (l *Log) takeBack(d *draft) {
	if l.snapshots == nil {
		l.snapshots = d.snapshots
	} else {
		maps.Copy(l.snapshots, d.snapshots)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saveSoonLocked()
}

// save makes a draft the log's checkpoint, and then deletes the segments that it left out.
func (l *Log) save(d *draft) error {
	if err := l.sync(d.end(), true); err != nil {
		return err
	}
	return l.store(d)
}

// store is save for a draft whose data is synced.
func (l *Log) store(d *draft) error {
	// The files below can be rebuilt, so their names may become durable with the checkpoint's.
	for i, s := range d.sources {
		var err error
		if d.segments[i], err = s.StoreIndexes(d.segments[i]); err != nil {
			return err
		}
		if snapshot, ok := d.snapshots[s.Base()]; ok {
			if err := vfs.Replace(l.home.Load().fsys, segment.Path(l.path, s.Base(), segment.SnapshotSuffix), snapshot); err != nil {
				return err
			}
		}
	}
	if !slices.Equal(d.epochs, l.savedEpochs) {
		if err := vfs.Replace(l.home.Load().fsys, filepath.Join(l.path, epochFile), d.epochs.text()); err != nil {
			return err
		}
		l.savedEpochs = d.epochs
	}
	if err := l.writeCheckpoint(&d.checkpoint); err != nil {
		return err
	}
	return l.removeDropped()
}

// drop takes segments out of use. Their files stay until removeDropped.
func (l *Log) drop(segments []*segment.Segment) {
	for _, s := range segments {
		s.Retire()
		l.dropped = append(l.dropped, s.Base())
	}
}

// removeDropped deletes the newest first, so that a kill leaves a log without a hole.
func (l *Log) removeDropped() error {
	if len(l.dropped) == 0 {
		return nil
	}
	for _, base := range slices.Backward(l.dropped) {
		if err := segment.Remove(l.home.Load().fsys, l.path, base); err != nil {
			return err
		}
	}
	l.dropped = nil
	return l.home.Load().fsys.SyncDir(l.path)
}

// A change has been made in memory, and the files have yet to follow.
type change struct {
	intent
	carryOut func() error
}

// commit saves a draft with an intent, carries that out, and saves it without.
func (l *Log) commit(d *draft, what intent, carryOut func() error) error {
	l.unfinished = &change{what, carryOut}
	if err := l.sync(d.end(), true); err != nil {
		return err
	}
	return l.storeWithUnfinished(d)
}

// storeWithUnfinished is store for a draft that may show a change which the files do not.
func (l *Log) storeWithUnfinished(d *draft) error {
	if l.unfinished == nil {
		return l.store(d)
	}
	d.Intent = l.unfinished.intent
	err := l.store(d)
	if err == nil {
		err = l.fulfil(&d.checkpoint, l.unfinished.carryOut)
	}
	if err == nil {
		l.unfinished = nil
	}
	return err
}

func (l *Log) fulfil(c *checkpoint, carryOut func() error) error {
	if err := carryOut(); err != nil {
		return err
	}
	if err := l.home.Load().fsys.SyncDir(l.path); err != nil {
		return err
	}
	c.Intent = intent{}
	return l.writeCheckpoint(c)
}

// flush takes a checkpoint if anything has changed, or with onlyIfDue, if enough has.
func (l *Log) flush(onlyIfDue bool) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.mu.Lock()
	wanted := l.unsaved.dueAt() <= nowMillis() || (l.unsaved.any && !onlyIfDue) ||
		slices.ContainsFunc(l.segments, (*segment.Segment).Stale)
	err := l.err
	l.mu.Unlock()
	if !wanted {
		return err
	}
	return l.checkpoint()
}
