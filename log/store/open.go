package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	"github.com/ottla-dev/ottla/log/internal/journal"
)

// parallelLogs is how many logs are recovered at once, and how many a directory closes at once.
const parallelLogs = 16

// Options are the arguments of [Open]. All but Config are optional.
type Options struct {
	Config *config.Config
	Logger *slog.Logger
	// Level is the cluster's format level, or 0 while that is unknown. It must not block.
	Level  func() format.Level
	Random *random.Source
	// OpenFiles is how many files the logs keep open. The default is half of the process's limit.
	OpenFiles int

	// The callbacks are called without locks held, on a goroutine of the directory that does no
	// I/O, and should not wait for the disk themselves.

	// OnOffline follows a log's going offline after Open.
	OnOffline func(*log.Log)
	// OnMoved follows a change of a log's Dir.
	OnMoved func(*log.Log)
	// OnDirChanged follows a change of a directory's DirHealth.
	OnDirChanged func(dir string)
}

func (o *Options) fillDefaults() {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.OpenFiles = cmp.Or(o.OpenFiles, descriptorLimit())
	if o.Level == nil {
		o.Level = func() format.Level { return 0 }
	}
	if o.OnOffline == nil {
		o.OnOffline = func(*log.Log) {}
	}
	if o.OnMoved == nil {
		o.OnMoved = func(*log.Log) {}
	}
	if o.OnDirChanged == nil {
		o.OnDirChanged = func(string) {}
	}
}

// descriptorLimit leaves half of the process's descriptors to connections.
func descriptorLimit() int {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur/2, math.MaxUint16))
}

// startState is what Open found out. It does not change afterwards.
type startState struct {
	previousEpoch int64
	level         format.Level // the highest that a catalog was written at
	unread        *directory   // one that had failed by the end of the start, if any
	appeared      map[log.ID]bool
	foundFlaw     bool // see [Store.FoundFlaw]
	replacedDir   bool // a directory was empty beside one that was not
	dirs          *Dirs
}

// Open recovers every log in those of the directories that log.dirs names. A log that is damaged
// does not stop the others: it is there, but offline.
func Open(dirs *Dirs, opts Options) (*Store, error) {
	opts.fillDefaults()
	cfg := opts.Config
	s := &Store{
		config: cfg, logger: opts.Logger, opts: opts,
		scrubRate: newLimiter(cfg.ScrubRate), moveRate: newLimiter(0),
	}
	s.start.level, s.start.replacedDir = format.MinLevel, dirs.partlyNew()
	s.start.dirs = dirs
	for _, dir := range dirs.dirs {
		if !slices.ContainsFunc(cfg.LogDirs, func(path string) bool { return samePath(path, dir.path) }) {
			continue
		}
		d := newDirectory(s, dirs.fsys, dir.path, max(1, opts.OpenFiles/len(cfg.LogDirs)))
		s.dirs = append(s.dirs, d)
		if dir.failure != nil {
			d.fail(dir.failure)
		}
	}
	if len(s.dirs) == 0 {
		return nil, fmt.Errorf("none of log.dirs %q has been opened", cfg.LogDirs)
	}
	s.logs.init(s.dirs)
	loader := &loader{Store: s, listed: map[log.ID]bool{}, found: map[partitionName]location{}}
	loader.trashed, loader.links = map[log.ID]bool{}, map[string]bool{}
	if err := loader.load(); err != nil {
		for _, h := range s.logs.all() {
			h.Close()
		}
		for _, d := range s.dirs {
			d.closeVolume()
		}
		return nil, err
	}
	s.startWorkers()
	return s, nil
}

// A loader fills a store from its directories.
type loader struct {
	*Store
	listed map[log.ID]bool // the logs that should be there
	found  map[partitionName]location

	listedIdentities map[identity]bool
	trashed          map[log.ID]bool // the deleted logs that are not gone yet, without names
	links            map[string]bool // the paths that are symbolic links
}

func (l *loader) load() error {
	firstChange := l.catalogChanges.Add(1) // so that every directory writes its catalog
	if err := l.takeCatalogs(); err != nil {
		return err
	}
	stoppedCleanly := l.start.previousEpoch != catalog.Unclean
	if err := l.openJournals(); err != nil {
		return err
	}
	for _, d := range l.workingDirs() {
		if err := l.scan(d, firstChange); err != nil {
			return err
		}
	}
	l.indexListed()
	if err := l.separateTwins(); err != nil {
		return err
	}
	if err := l.recoverAll(); err != nil {
		return err
	}
	l.noteAppeared(stoppedCleanly)
	if len(l.workingDirs()) == 0 {
		return l.dirs[0].Err()
	}
	l.accountForListed()
	return nil
}

func (l *loader) distrustLastStop() { l.start.previousEpoch = catalog.Unclean }

// takeCatalogs learns which logs should be there. It withdraws the mark of a clean stop before any
// log is touched.
func (l *loader) takeCatalogs() error {
	for i, d := range l.workingDirs() {
		c, level, err := catalog.Read(d.FS, d.Path)
		switch {
		case vfs.IsLost(err):
			c = catalog.Catalog{CleanEpoch: catalog.Unclean}
		case errors.Is(err, vfs.ErrNewer):
			return err
		case err != nil:
			d.fail(err)
			continue
		}
		l.start.level = max(l.start.level, level)
		if i == 0 {
			l.start.previousEpoch = c.CleanEpoch
		} else if c.CleanEpoch != l.start.previousEpoch {
			l.distrustLastStop()
		}
		for _, id := range c.Logs {
			l.listed[id] = true
		}
		c.CleanEpoch = catalog.Unclean
		err = d.WithSpare(func() error { return c.Write(d.FS, d.Path, l.level()) })
		if log.IsExhaustion(err) {
			err = c.WriteUnclean(d.FS, d.Path, l.level())
		}
		if err != nil {
			d.fail(err)
		}
	}
	return nil
}

func (l *loader) openJournals() error {
	for _, d := range l.workingDirs() {
		d.openVolume()
		switch condition, err := d.openJournal(); {
		case errors.Is(err, vfs.ErrNewer):
			return err
		case err != nil:
			d.fail(err)
		case condition != journal.Sound:
			l.start.foundFlaw = true
			l.distrustLastStop()
		}
	}
	return nil
}

// scan finds a directory's logs, and takes charge of what lies beside them.
func (l *loader) scan(d *directory, firstChange uint64) error {
	entries, err := d.FS.ReadDir(d.Path)
	if err != nil {
		d.fail(err)
		return nil
	}
	explained := map[log.ID]bool{} // the logs that may be absent
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(d.Path, name)
		if id, ok := l.start.dirs.partitionIn(d.Path, entry); ok {
			l.links[path] = entry.Type()&fs.ModeSymlink != 0
			if err := l.locate(location{d, id}); err != nil {
				return err
			}
		} else if id, ok := parseMarkedName(name, damagedSuffix); ok {
			d.leftovers.addOldCopy(path, id)
			explained[id] = true
		} else if id, ok := parseMarkedName(name, trashSuffix); ok {
			d.addTrash(path, firstChange)
			explained[id], l.trashed[id] = true, true
		} else if _, ok := parseMarkedName(name, futureSuffix); ok {
			d.addTrash(path, 0)
		} else if strings.HasSuffix(name, straySuffix) {
			d.leftovers.addStray(path)
		}
	}
	if strays := d.leftovers.strayPaths(); len(strays) > 0 {
		l.logger.Warn("directories that were set aside are still there", "count", len(strays), "first", strays[0])
	}
	maps.DeleteFunc(l.listed, func(id log.ID, _ bool) bool { return explained[withoutName(id)] })
	return nil
}

func (l *loader) recoverAll() error {
	var mu sync.Mutex
	failures := map[*directory]error{}
	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, at := range l.found {
		group.Go(func() error {
			outcome, err := l.recoverOne(at)
			mu.Lock()
			defer mu.Unlock()
			if outcome != log.Whole {
				l.distrustLastStop()
			}
			if outcome == log.Cut {
				l.start.foundFlaw = true
			}
			if isDiskFailure(err) {
				failures[at.dir] = err
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for d, err := range failures {
		d.fail(err)
	}
	return nil
}

func (l *loader) recoverOne(at location) (log.Outcome, error) {
	recovery, err := log.Identify(&at.dir.Dir, at.id.Topic, at.id.Partition)
	if errors.Is(err, log.ErrNoTopicID) {
		// The log may be created again in another directory, and must not come back here too.
		return log.Whole, errors.Join(at.dir.quarantine(at.id), at.dir.FS.SyncDir(at.dir.Path))
	} else if err != nil {
		return log.Incomplete, err
	}
	id := recovery.ID()
	h, outcome := recovery.Run(log.Past{Listed: l.wasListed(id), OldCopy: l.HasOldCopy(id)})
	l.logs.put(h)
	at.dir.receive(h)
	return outcome, nil
}

// quarantine puts aside a directory that has no topic id, and so cannot be matched to a topic.
// A power cut soon after its creation leaves it so; then it is mostly empty, and is removed.
func (d *directory) quarantine(id log.ID) error {
	blank, err := d.isBlank(id)
	if err != nil {
		return err
	} else if blank {
		return d.FS.RemoveAll(d.pathOf(id))
	}
	return d.setAside(d.pathOf(id), "it has no topic id")
}

// accountForListed deals with the logs that should be there and are not.
func (l *loader) accountForListed() {
	if i := slices.IndexFunc(l.dirs, func(d *directory) bool { return d.Err() != nil }); i >= 0 {
		l.start.unread = l.dirs[i]
		l.distrustLastStop()
	}
	for _, id := range slices.SortedFunc(maps.Keys(l.listed), log.ID.Compare) {
		l.Expect(id)
		if l.Find(id) == nil {
			l.logger.Error("partition has vanished from the disk", "topic", id.Topic, "partition", id.Partition)
			l.missing.add(id)
			l.distrustLastStop()
		}
	}
}

// Expect says that a log existed before the start. If it was not found and a directory could not be
// read, it may be there, and must not start again elsewhere: an offline log takes its place.
func (s *Store) Expect(id log.ID) {
	if d := s.start.unread; d != nil && s.Find(id) == nil {
		s.logs.putIfAbsent(log.OutOfReach(&d.Dir, id, log.Past{OldCopy: s.HasOldCopy(id)}))
	}
}
