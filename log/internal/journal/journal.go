package journal

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/vfs"
)

const (
	// Writers is how many goroutines serve a journal: one writes a group while the other reports the last.
	Writers = 2

	// maxDataBytes is the largest append that is journaled. A larger one is cheaper to sync in its own
	// segment than to write twice.
	maxDataBytes = 128 << 10
)

// ErrFull means that every file of the journal is in use, or that the disk has no room for more.
var ErrFull = errors.New("the journal is full")

// Options are the arguments of [Open]. Only FS and Dir are needed for a journal that is just read.
type Options struct {
	FS     vfs.FS
	Dir    string
	Bytes  int64 // the most that its files take together
	Random *random.Source

	// HasRoom is asked before a file grows.
	HasRoom func(bytes int64) bool
	// OnFilled is called when the journal has finished writing to a file, and OnError when a group could
	// not be synced. Neither may wait.
	OnFilled func()
	OnError  func(error)
}

// A Journal gathers entries into groups, and writes one group at a time.
//
// A log takes the report that an entry is synced to mean that all its earlier entries are synced too. So
// when a group fails, the journal also fails the group that was gathering behind it. It refuses new entries
// until it has reported both, and after that until the next Tick or Release.
type Journal struct {
	ring       ring
	loaded     entriesByLog // what Open has read, until each log has been recovered
	groupLimit int
	onError    func(error)

	mu       sync.Mutex // held to copy an entry, and never across I/O
	ready    sync.Cond  // for the writers
	filling  *group     // the group that is gathering entries
	spare    []*group
	wanted   bool // filling is to be written as soon as it can be
	writing  bool // a writer is busy with a group
	refusing bool // after a failure or Stop
	stopped  bool
	busy     bool // a group was written since the last Tick
	idle     bool // no group was written since the Tick before the last

	syncs, syncTime, bytes, refused, failures atomic.Int64
}

// Failures counts the groups that have been reported as failed.
func (j *Journal) Failures() int64 { return j.failures.Load() }

// Append copies an entry into the next group. It never waits for the disk. If it returns true, the listener
// is told the result, unless the journal is stopped first. If it returns false, the listener is not called,
// and the log must sync the segment itself.
//
// failures is what Failures returned before the caller chose the entry's Kind. If a group has failed since,
// that Kind may be wrong, and the entry is refused.
func (j *Journal) Append(e Entry, failures int64, listener Listener) bool {
	if len(e.Data) > min(maxDataBytes, j.groupLimit/4) {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	added := false
	if !j.refusing && failures == j.Failures() {
		added = j.filling.add(e, j.groupLimit)
	}
	if !added {
		j.refused.Add(1)
		return false
	}
	j.filling.waiters = append(j.filling.waiters, waiter{listener, e.Token, e.End})
	j.wantLocked()
	return true
}

// NoteSynced records that a log's segments are synced up to end. The note is written with the next group,
// or within a second. It returns false if the journal is refusing entries, or if the group is already half
// full.
func (j *Journal) NoteSynced(token Token, end int64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.refusing {
		return false
	}
	limit := j.groupLimit / 2 / vfs.BlockSize * vfs.BlockSize
	return j.filling.add(Entry{Token: token, Kind: SyncNote, End: end}, limit)
}

func (j *Journal) wantLocked() {
	if !j.wanted && !j.writing {
		j.ready.Signal()
	}
	j.wanted = true
}

// Serve writes groups until Stop.
func (j *Journal) Serve() {
	for g := j.take(nil); g != nil; g = j.take(g) {
		began := time.Now()
		if err := j.ring.write(g); err != nil {
			j.fail(g)
			j.onError(err)
			continue
		}
		j.endWriting()
		j.syncs.Add(1)
		j.syncTime.Add(int64(time.Since(began)))
		j.bytes.Add(int64(wholeBlocks(len(g.data))))
		for _, w := range g.waiters {
			w.listener.Synced(w.token, w.end)
		}
	}
}

// take recycles the group that this writer wrote last, if any, and waits until the next may be written. It
// returns nil after Stop.
func (j *Journal) take(last *group) *group {
	if last != nil {
		last.reset()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if last != nil {
		j.spare = append(j.spare, last)
	}
	for !j.stopped && (j.writing || !j.wanted) {
		j.ready.Wait()
	}
	if j.stopped {
		return nil
	}
	j.writing = true
	j.busy, j.idle = true, false
	return j.swapLocked()
}

// swapLocked returns the group that was gathering, and begins the next.
func (j *Journal) swapLocked() *group {
	g := j.filling
	if n := len(j.spare); n > 0 {
		j.filling, j.spare = j.spare[n-1], j.spare[:n-1]
	} else {
		j.filling = newGroup()
	}
	j.wanted = false
	return g
}

func (j *Journal) endWriting() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.writing = false
	if j.wanted {
		j.ready.Signal()
	}
}

// fail reports the entries of g as failed, and also those that have gathered behind it.
func (j *Journal) fail(g *group) {
	j.mu.Lock()
	j.refusing = true
	behind := j.swapLocked()
	j.mu.Unlock()
	for _, w := range append(g.waiters, behind.waiters...) {
		w.listener.Failed(w.token, w.end)
	}
	j.failures.Add(1)
	j.endWriting()
}

// Tick starts the write of waiting sync notes, accepts entries again after a failure, and frees the buffers
// of an idle journal.
func (j *Journal) Tick() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.resumeLocked()
	if !j.filling.empty() {
		j.wantLocked()
	} else if !j.busy && cap(j.filling.data) > idleGroupBytes {
		j.filling = newGroup()
	}
	if !j.busy {
		j.spare = nil
	}
	j.idle = !j.busy
	j.busy = false
}

// resumeLocked accepts entries again, unless a failure is still being reported or the journal has stopped.
func (j *Journal) resumeLocked() { j.refusing = j.refusing && (j.writing || j.stopped) }

// Stop makes Serve return. Entries that have not been written are dropped, and not reported.
func (j *Journal) Stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopped, j.refusing = true, true
	j.ready.Broadcast()
}

// Due returns the filled files if it is time to release them. While the journal is busy and has room it
// returns none, so that a burst of appends does not share the disk with the syncs of the segments.
func (j *Journal) Due() Files {
	files, due := j.ring.filledFiles()
	j.mu.Lock()
	defer j.mu.Unlock()
	if due || j.idle {
		return files
	}
	return nil
}

// Release frees files for new groups. Every entry that was appended before the call of Due must be
// synced in its segment, or have lost its token.
func (j *Journal) Release(files Files) error {
	j.loaded.clear()
	err := j.ring.release(files)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.resumeLocked()
	return err
}

// Close ends the use of the journal's files. Serve must have returned.
func (j *Journal) Close() { j.ring.endLap() }

// Remove durably deletes the files of a closed journal.
func (j *Journal) Remove() error { return j.ring.remove() }

// Stats are a journal's counters.
type Stats struct {
	Syncs    int64
	SyncTime time.Duration // of all, with their writes
	Bytes    int64
	Refused  int64 // appends that it had no room for, or that came after a failure
}

// Stats never waits.
func (j *Journal) Stats() Stats {
	return Stats{
		Syncs: j.syncs.Load(), SyncTime: time.Duration(j.syncTime.Load()), Bytes: j.bytes.Load(), Refused: j.refused.Load(),
	}
}
