package log

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// parallelLogs is how many logs are recovered, or closed, at once.
const parallelLogs = 16

// Options are the arguments of [Open].
type Options struct {
	Config *config.Config
	Logger *slog.Logger
	// Level is the cluster's format level, or 0 while that is unknown. It must not block.
	Level  func() format.Level
	Random *random.Source

	// The callbacks are optional. They are called without locks held, on a goroutine of the
	// directory that does no I/O, and should not wait for the disk themselves.

	// OnOffline follows a log's going offline after Open.
	OnOffline func(*Log)
	// OnMoved follows a change of a log's Dir.
	OnMoved func(*Log)
	// OnDirChanged follows a change of a directory's DirHealth.
	OnDirChanged func(dir string)

	openFiles int // lower than the process's limit allows, for tests
}

// Open recovers every log in those of the directories that log.dirs names. A log that is damaged
// does not stop the others: it is there, but offline.
func Open(dirs *Dirs, opts Options) (*Manager, error) {
	if opts.OnOffline == nil {
		opts.OnOffline = func(*Log) {}
	}
	if opts.OnMoved == nil {
		opts.OnMoved = func(*Log) {}
	}
	if opts.OnDirChanged == nil {
		opts.OnDirChanged = func(string) {}
	}
	m := &Manager{
		fsys: dirs.fsys, config: opts.Config, logger: opts.Logger, opts: opts,
		defaults: opts.Config.Topic(nil), reserved: map[partitionName]reservation{},
		logs: map[partitionName]*Log{}, busy: map[partitionName]bool{},
		leftBehind: map[partitionName]string{},
		vacated:    map[partitionName]*logDir{}, preferred: map[partitionName]*logDir{},
		moveWanted: make(chan struct{}, 1),
	}
	if m.logger == nil {
		m.logger = slog.New(slog.DiscardHandler)
	}
	m.idle.L, m.queue.ready.L = &m.mu, &m.queue.mu
	for _, dir := range dirs.dirs {
		if slices.ContainsFunc(opts.Config.LogDirs, func(p string) bool { return samePath(p, dir.path) }) {
			root := &logDir{path: dir.path, fsys: vfs.NewWatch(dirs.fsys), notices: notices{ready: wait.NewSignal()}}
			root.files = segment.NewCache(root.fsys, cmp.Or(opts.openFiles, descriptorLimit()/len(opts.Config.LogDirs)))
			m.roots = append(m.roots, root)
			if dir.failure != nil {
				m.failDir(m.roots[len(m.roots)-1], dir.failure)
			}
		}
	}
	if len(m.roots) == 0 {
		return nil, fmt.Errorf("none of log.dirs %q has been opened", opts.Config.LogDirs)
	}
	if err := m.load(dirs); err != nil {
		for _, l := range m.Logs() {
			l.close()
		}
		return nil, err
	}
	m.start()
	return m, nil
}

// descriptorLimit leaves half of the process's descriptors to connections.
func descriptorLimit() int {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur/2, math.MaxUint16))
}

func (m *Manager) load(dirs *Dirs) error {
	expected, err := m.takeCatalogs()
	if err != nil {
		return err
	}
	found := map[partitionName]place{}
	for _, root := range m.workingRoots() {
		entries, err := m.fsys.ReadDir(root.path)
		if err != nil {
			m.failDir(root, err)
			continue
		}
		for _, entry := range entries {
			if id, ok := dirs.partitionIn(root.path, entry); ok {
				if err := m.locate(found, place{root, id}); err != nil {
					return err
				}
			} else if gone, ok := m.noteLeftover(filepath.Join(root.path, entry.Name())); ok {
				maps.DeleteFunc(expected, func(id ID, _ bool) bool {
					return id.TopicID == gone.TopicID && id.Partition == gone.Partition
				})
			}
		}
	}

	var broken sync.Map // directory to error
	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, p := range found {
		group.Go(func() error {
			err := m.loadLog(p.root, p.id, expected)
			if isDiskFailure(err) {
				broken.Store(p.root, err)
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for root, err := range broken.Range {
		m.failDir(root.(*logDir), err.(error))
	}
	if len(m.workingRoots()) == 0 {
		return m.roots[0].err()
	}
	m.accountFor(expected)
	m.catalogChanged.Store(true)
	return nil
}

// accountFor deals with the logs that should be there and are not.
func (m *Manager) accountFor(expected map[ID]bool) {
	failed := slices.IndexFunc(m.roots, func(root *logDir) bool { return root.err() != nil })
	if failed >= 0 {
		m.previousEpoch, m.unread = unclean, m.roots[failed]
	}
	for _, id := range slices.SortedFunc(maps.Keys(expected), compareIDs) {
		if m.Expect(id); m.Get(id) == nil {
			m.logger.Error("partition has vanished from the disk", "topic", id.Topic, "partition", id.Partition)
			m.previousEpoch = unclean
		}
	}
}

// Expect says that a log existed before the start. If it was not found and a directory could not be
// read, it may be there, and must not start again elsewhere: an offline log takes its place.
func (m *Manager) Expect(id ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unread != nil && m.logs[id.name()] == nil {
		l := m.newLog(id, m.unread)
		l.established, l.err = true, l.root.err()
		m.logs[id.name()] = l
	}
}

// noteLeftover takes charge of a directory that is not a log, and returns the partition whose
// absence it explains, if any.
func (m *Manager) noteLeftover(path string) (ID, bool) {
	name := filepath.Base(path)
	if id, ok := parseMarkedName(name, damagedSuffix); ok {
		m.damaged = append(m.damaged, path)
		return id, true
	}
	id, deleted := parseMarkedName(name, trashSuffix)
	if _, copied := parseMarkedName(name, futureSuffix); deleted || copied {
		m.trash = append(m.trash, path)
	}
	return id, deleted
}

// takeCatalogs returns the logs that should be there. It withdraws the mark of a clean stop
// before any log is touched.
func (m *Manager) takeCatalogs() (map[ID]bool, error) {
	expected := map[ID]bool{}
	for i, root := range m.workingRoots() {
		c, err := readCatalog(m.fsys, root.path)
		if isLost(err) {
			c, err = catalog{cleanEpoch: unclean}, nil
		}
		if errors.Is(err, vfs.ErrNewer) {
			return nil, err
		} else if err != nil {
			m.failDir(root, err)
			continue
		}
		if i == 0 {
			m.previousEpoch = c.cleanEpoch
		} else if c.cleanEpoch != m.previousEpoch {
			m.previousEpoch = unclean
		}
		for _, id := range c.logs {
			expected[id] = true
		}
		if err := withdrawCleanMark(m.fsys, root.path, c); err != nil {
			m.failDir(root, err)
		}
	}
	return expected, nil
}

// loadLog recovers the log in a directory, of whose id the topic id is yet unknown.
func (m *Manager) loadLog(root *logDir, id ID, expected map[ID]bool) error {
	path := filepath.Join(root.path, id.String())
	saved, savedErr := readCheckpoint(m.fsys, path)
	if errors.Is(savedErr, vfs.ErrNewer) {
		return savedErr
	}
	text, err := vfs.ReadFile(m.fsys, filepath.Join(path, topicIDFile))
	topicID, identified := parseTopicID(text)
	switch {
	case saved != nil: // which, unlike the text, has a checksum
		id.TopicID, identified = saved.TopicID, identified && topicID == saved.TopicID
	case identified:
		id.TopicID = topicID
	case err != nil && !isLost(err):
		return err
	case !isLost(savedErr):
		return savedErr
	default:
		if err := m.quarantine(path); err != nil {
			return err
		}
		// The log may be created again in another directory, and must not come back here too.
		return m.fsys.SyncDir(root.path)
	}

	l := m.newLog(id, root)
	l.established = identified && (saved != nil || expected[id])
	l.partial.Store(len(m.oldCopiesOf(id)) > 0)
	whole := l.recover(saved, savedErr)
	if !identified {
		l.unsaved.any, l.unsaved.urgent = true, true // which restores the topic id's file
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.logs[id.name()] = l
	root.logs++
	if !whole {
		m.previousEpoch = unclean
	}
	return nil
}

// quarantine puts aside a directory that has no topic id, and so cannot be matched to a topic.
// A power cut soon after its creation leaves it so; then it is mostly empty, and is removed.
func (m *Manager) quarantine(path string) error {
	entries, err := m.fsys.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if entry.IsDir() || (info.Size() > 0 && entry.Name() != topicIDFile) {
			aside := filepath.Join(filepath.Dir(path), asideName(filepath.Base(path), straySuffix))
			m.logger.Warn("directory has no topic id and is moved aside", "from", path, "to", aside)
			return m.fsys.Rename(path, aside)
		}
	}
	return m.fsys.RemoveAll(path)
}
