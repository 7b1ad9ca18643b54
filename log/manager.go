package log

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Manager owns a broker's logs and the goroutines that look after them.
type Manager struct {
	fsys     vfs.FS
	config   *config.Config
	defaults config.Topic
	logger   *slog.Logger
	opts     Options
	roots    []*logDir

	previousEpoch int64
	unread        *logDir // one that had failed by the end of the start, if any

	queue            jobQueue
	nextCheckpoint   atomic.Int64 // no log is due for one before this time
	catalogChanged   atomic.Bool
	damageUnrecorded atomic.Bool // for some log, since there was no room
	uncatalogued     uncatalogued
	scrubbed         atomic.Int64
	trims            atomic.Uint64
	moveWanted       chan struct{}
	stop             context.CancelFunc
	background       sync.WaitGroup

	mu         sync.Mutex // never held across I/O
	logs       map[partitionName]*Log
	busy       map[partitionName]bool // being created or deleted
	idle       sync.Cond
	trash      []string                  // directories of deleted logs
	leftBehind map[partitionName]string  // the copies that moves could not discard
	vacated    map[partitionName]*logDir // where they were, until that is durable
	damaged    []string                  // directories that Mend put aside
	preferred  map[partitionName]*logDir // for logs that are yet to be made
	reserved   map[partitionName]reservation
	closed     bool
}

// A logDir is one entry of log.dirs.
type logDir struct {
	path    string
	fsys    *vfs.Watch
	files   *segment.Cache
	stalled atomic.Bool
	notices notices
	usage   atomic.Pointer[DirUsage]
	full    atomic.Bool
	failure atomic.Pointer[error]
	strikes int // how often in a row the catalog could not be written
	logs    int // guarded by the manager's lock
}

// A partitionName stands for a directory, which only one topic id can hold at a time.
type partitionName struct {
	topic     string
	partition int32
}

func (id ID) name() partitionName { return partitionName{id.Topic, id.Partition} }

func compareIDs(a, b ID) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition),
		bytes.Compare(a.TopicID[:], b.TopicID[:]))
}

// PreviousEpoch is the broker epoch that the last process closed with. It is -1 if that one
// crashed, or if anything has been lost or damaged since.
func (m *Manager) PreviousEpoch() int64 { return m.previousEpoch }

// Logs returns every log, also those that are offline, by name.
func (m *Manager) Logs() []*Log {
	logs := m.unorderedLogs()
	slices.SortFunc(logs, func(a, b *Log) int { return compareIDs(a.id, b.id) })
	return logs
}

func (m *Manager) unorderedLogs() []*Log {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.AppendSeq(make([]*Log, 0, len(m.logs)), maps.Values(m.logs))
}

// Trims counts the times that the start or the CleanedOffset of any log has moved up.
func (m *Manager) Trims() uint64 { return m.trims.Load() }

// Get returns a log, or nil.
func (m *Manager) Get(id ID) *Log {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.logs[id.name()]; l != nil && l.id == id {
		return l
	}
	return nil
}

// claim gives the caller sole charge of a directory name, and returns the log that has it.
func (m *Manager) claim(name partitionName) (*Log, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.busy[name] {
		m.idle.Wait()
	}
	if m.closed {
		return nil, ErrClosed
	}
	m.busy[name] = true
	return m.logs[name], nil
}

func (m *Manager) unclaim(name partitionName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.busy, name)
	m.idle.Broadcast()
}

// Create returns the log, configured, and makes it if it does not exist. A log of an earlier
// topic with the same name is deleted. Nothing is synced until the log's data first is.
func (m *Manager) Create(id ID, settings config.Topic) (*Log, error) {
	if id.Topic == "" || id.Partition < 0 || strings.ContainsAny(id.Topic, "/\x00") {
		return nil, fmt.Errorf("%q cannot name a partition's directory", id)
	}
	l, err := m.claim(id.name())
	if err != nil {
		return nil, err
	}
	defer m.unclaim(id.name())
	if l != nil && l.id != id {
		l, err = nil, m.delete(l)
	}
	if l == nil && err == nil {
		l, err = m.create(id)
	}
	if isExhaustion(err) {
		return nil, fmt.Errorf("%w: creating %q: %w", ErrExhausted, id, err)
	} else if err != nil {
		return nil, fmt.Errorf("%w: creating %q: %w", ErrOffline, id, err)
	}
	l.Configure(settings)
	return l, nil
}

func (m *Manager) create(id ID) (*Log, error) {
	if err := m.discardLeftBehind(id); err != nil {
		return nil, err
	}
	m.mu.Lock()
	root := m.reserveLocked(id)
	m.reserved[id.name()] = reservation{id: id, root: root, creating: true}
	m.mu.Unlock()
	l := m.newLog(id, root)
	l.partial.Store(len(m.oldCopiesOf(id)) > 0)
	err := root.err()
	if err == nil {
		err = l.createFiles()
	}
	if err == nil && len(m.workingRoots()) < len(m.roots) {
		err = l.supersede()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.reserved[id.name()] = reservation{id: id, root: root}
		return nil, err
	}
	delete(m.reserved, id.name())
	delete(m.preferred, id.name())
	m.logs[id.name()] = l
	return l, nil
}

func (l *Log) createFiles() error {
	if err := l.home.Load().fsys.MkdirAll(l.path); err != nil {
		return err
	}
	file, err := l.home.Load().fsys.OpenFile(filepath.Join(l.path, topicIDFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(topicIDText(l.id.TopicID), 0)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	first, err := segment.Create(l.home.Load().files, l.path, 0, segment.LogSuffix)
	l.segments = []*segment.Segment{first}
	return err
}

// Delete closes a log, if it exists, and renames its directory. The files go in the background.
// It also gives up a reservation of DirFor, and discards any old copy that Repair set aside.
func (m *Manager) Delete(id ID) error {
	l, err := m.claim(id.name())
	if err != nil {
		return err
	}
	defer m.unclaim(id.name())
	m.mu.Lock()
	if m.reserved[id.name()].id == id {
		m.releaseLocked(id.name())
	}
	m.mu.Unlock()
	if l != nil && l.id == id {
		if err := m.delete(l); err != nil {
			return err
		}
	}
	return m.discardOldCopies(id)
}

func (m *Manager) delete(l *Log) error {
	l.close()
	// The name says which log it was, so that a start before the catalog has caught up does not
	// take it for lost.
	trash := filepath.Join(l.root.path, markedName(l.id, trashSuffix))
	if err := m.vacate(l, trash); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trash = append(m.trash, trash)
	m.catalogChanged.Store(true)
	return nil
}

// vacate renames the directory of a closed log, and forgets the log. In a directory that has failed
// it stays, and goes as a stray if that ever works again.
func (m *Manager) vacate(l *Log, to string) error {
	if l.root.err() == nil {
		if err := l.root.fsys.Rename(l.path, to); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.logs, l.id.name())
	l.root.logs--
	m.vacated[l.id.name()] = l.root
	m.recatalog(l.id)
	return nil
}

// A DirUsage describes the volume of one entry of log.dirs.
type DirUsage struct {
	Path          string
	Total, Usable int64
	Full          bool // appends are refused
	Stalled       bool // the sizes may be old
	Err           error
}

// Usage describes each log directory, with sizes that are up to a second old. It does no I/O.
func (m *Manager) Usage() []DirUsage {
	var usage []DirUsage
	for _, root := range m.roots {
		u := *root.usage.Load()
		u.Err, u.Full, u.Stalled = cmp.Or(root.err(), u.Err), root.full.Load(), root.health() == DirStalled
		usage = append(usage, u)
	}
	return usage
}

// Close stops the background work, and syncs and closes every log. If all of that succeeds and
// brokerEpoch is not negative, the next Open reports it as the PreviousEpoch.
func (m *Manager) Close(brokerEpoch int64) error {
	m.mu.Lock()
	again := m.closed
	m.closed = true
	for len(m.busy) > 0 {
		m.idle.Wait()
	}
	m.mu.Unlock()
	if again {
		return nil
	}
	m.stop()
	m.queue.close()
	m.background.Wait()

	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, l := range m.Logs() {
		group.Go(l.shutDown)
	}
	err := group.Wait()
	if err != nil || brokerEpoch < 0 || len(m.workingRoots()) < len(m.roots) {
		brokerEpoch = unclean
	}
	return errors.Join(err, m.saveCatalog(brokerEpoch))
}

// shutDown closes the log, and fails unless all that was appended is in its checkpoint.
func (l *Log) shutDown() error {
	err := errors.Join(l.recordDamage(), l.flush(false))
	l.close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.synced < l.end {
		err = errors.New("it was appended to while it was being closed")
	}
	if err != nil {
		return fmt.Errorf("closing %q: %w", l.id, err)
	}
	return nil
}
