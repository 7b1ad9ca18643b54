package log

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/log/vfs"
)

// parallelLogs is how many logs are recovered, or closed, at once.
const parallelLogs = 16

// Options are the arguments of [Open].
type Options struct {
	Config *config.Config
	Logger *slog.Logger
	// OnOffline, if set, is called on one of the manager's goroutines when a log goes offline
	// after Open. It must not close the manager.
	OnOffline func(*Log)
}

// Open recovers every log in those of the directories that log.dirs names. A log that is damaged
// does not stop the others: it is there, but offline.
func Open(dirs *Dirs, opts Options) (*Manager, error) {
	m := &Manager{
		fsys: dirs.fsys, config: opts.Config, logger: opts.Logger, onOffline: opts.OnOffline,
		defaults: opts.Config.Topic(nil), files: segment.NewCache(dirs.fsys, descriptorLimit()),
		logs: map[partitionName]*Log{}, busy: map[partitionName]bool{},
		vacated: map[partitionName]*logDir{},
	}
	if m.logger == nil {
		m.logger = slog.New(slog.DiscardHandler)
	}
	m.idle.L, m.queue.ready.L = &m.mu, &m.queue.mu
	for _, dir := range dirs.dirs {
		if slices.ContainsFunc(opts.Config.LogDirs, func(p string) bool { return samePath(p, dir.path) }) {
			m.roots = append(m.roots, &logDir{path: dir.path})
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
	type place struct {
		root *logDir
		id   ID
	}
	found := map[partitionName]place{}
	for _, root := range m.roots {
		entries, err := m.fsys.ReadDir(root.path)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if deleted, ok := parseTrashName(entry.Name()); ok {
				m.trash = append(m.trash, filepath.Join(root.path, entry.Name()))
				maps.DeleteFunc(expected, func(id ID, _ bool) bool {
					return id.TopicID == deleted.TopicID && id.Partition == deleted.Partition
				})
			} else if id, ok := dirs.partitionIn(root.path, entry); ok {
				if other, twice := found[id.name()]; twice {
					return fmt.Errorf("partition %q is in both %q and %q: remove one", id, other.root.path, root.path)
				}
				found[id.name()] = place{root, id}
			}
		}
	}

	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, p := range found {
		group.Go(func() error { return m.loadLog(p.root, p.id, expected) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, id := range slices.SortedFunc(maps.Keys(expected), compareIDs) {
		if m.Get(id) == nil {
			m.logger.Error("partition has vanished from the disk", "topic", id.Topic, "partition", id.Partition)
			m.missing, m.previousEpoch = append(m.missing, id), unclean
		}
	}
	m.catalogChanged.Store(true)
	return nil
}

// takeCatalogs returns the logs that should be there. It withdraws the mark of a clean stop
// before any log is touched.
func (m *Manager) takeCatalogs() (map[ID]bool, error) {
	expected := map[ID]bool{}
	for i, root := range m.roots {
		c, err := readCatalog(m.fsys, root.path)
		if isLost(err) {
			c, err = catalog{cleanEpoch: unclean}, nil
		}
		if err != nil {
			return nil, err
		}
		if i == 0 {
			m.previousEpoch = c.cleanEpoch
		} else if c.cleanEpoch != m.previousEpoch {
			m.previousEpoch = unclean
		}
		for _, id := range c.logs {
			expected[id] = true
		}
		c.cleanEpoch = unclean
		if err := writeCatalog(m.fsys, root.path, c); err != nil {
			return nil, err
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
	case identified:
		id.TopicID = topicID
	case saved != nil:
		id.TopicID = saved.TopicID
	case err != nil && !isLost(err):
		return err
	case !isLost(savedErr):
		return savedErr
	default:
		return m.quarantine(path)
	}

	l := m.newLog(id, root)
	l.established = identified && (saved != nil || expected[id])
	r := recovery{Log: l, saved: saved, damaged: errors.Is(savedErr, vfs.ErrDamaged)}
	if r.damaged {
		l.logger.Warn("checkpoint is damaged, so the whole log is scanned", "dir", path)
	}
	if err = savedErr; err == nil || isLost(err) {
		err = r.run()
	}
	if err != nil {
		l.logger.Error("partition is offline", "dir", path, "err", err)
		l.err = fmt.Errorf("%w: %w", ErrOffline, err)
	} else if !identified {
		l.unsaved.any, l.unsaved.urgent = true, true // which restores the topic id's file
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.logs[id.name()] = l
	root.logs++
	if err != nil || r.lost {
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
