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

	// OnOffline is called when a log goes offline after Open.
	OnOffline func(*log.Log)
	// OnMoved is called when a log's Dir has changed.
	OnMoved func(*log.Log)
	// OnDirChanged is called when a directory's DirHealth has changed.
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
	previousEpoch int64           // see [Store.PreviousEpoch]
	level         format.Level    // the highest that a catalog was written at
	failedDir     *directory      // a directory that had failed by the end of the start, or nil
	appeared      map[log.ID]bool // see [Store.Appeared]
	replacedDir   bool            // see Dirs.partlyNew
	dirs          *Dirs
}

// Open recovers every log in those of dirs that log.dirs names, and starts the background work.
//
// A damaged log or a failed directory does not stop the start: those logs are in the store, but offline.
// Open fails if no directory works, if a file is of a newer release, or if a partition is in two
// directories and nothing shows which to keep.
func Open(dirs *Dirs, opts Options) (*Store, error) {
	opts.fillDefaults()
	cfg := opts.Config
	s := &Store{
		config: cfg, logger: opts.Logger, opts: opts,
		scrubRate: newLimiter(cfg.ScrubRate), moveRate: newLimiter(0),
	}
	s.start.level = format.MinLevel
	s.start.replacedDir = dirs.partlyNew()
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

// A loader fills a store from its directories. It exists only during Open.
type loader struct {
	*Store
	listed map[log.ID]bool            // the logs that a catalog lists, except those deleted or kept as old copies
	found  map[partitionName]location // the partition directories to recover

	listedIdentities map[identity]bool // listed, without regard to a topic's deletion
	trashed          map[log.ID]bool   // the logs that have a "-delete" directory; the IDs have no topic name
	links            map[string]bool   // the paths that are symbolic links
}

// load is the start of the store. Its steps must come in this order:
//
//  1. readCatalogs learns which logs should exist, and erases the record of a clean stop.
//  2. openJournals reads the journals, which recovery needs.
//  3. scan lists each directory. Where two have the same partition, locate keeps one.
//  4. resolveTwoNames keeps one directory of a log that is there under two names.
//  5. recoverAll runs a [log.Recovery] for each log.
//  6. accountForListed handles the logs that should exist and were not found.
//
// A step that finds that records may have been lost calls markLastStopUnclean.
func (l *loader) load() error {
	firstChange := l.catalogChanges.Add(1) // makes every directory write its catalog
	if err := l.readCatalogs(); err != nil {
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
	if err := l.resolveTwoNames(); err != nil {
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

// markLastStopUnclean makes PreviousEpoch return -1. The broker then registers as after a crash, and the
// controller does not assume that it has all its committed records.
func (l *loader) markLastStopUnclean() { l.start.previousEpoch = catalog.Unclean }

// readCatalogs learns which logs should exist. The last stop counts as clean only if all catalogs agree on
// its broker epoch. It rewrites each catalog as unclean before any log is touched, so that a crash from now
// on is seen as one.
func (l *loader) readCatalogs() error {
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
			l.markLastStopUnclean()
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
		damaged, err := d.openJournal()
		switch {
		case errors.Is(err, vfs.ErrNewer):
			return err
		case err != nil:
			d.fail(err)
		case damaged:
			l.markLastStopUnclean()
		}
	}
	return nil
}

// scan finds a directory's logs, and records its old copies, trash and strays.
func (l *loader) scan(d *directory, firstChange uint64) error {
	entries, err := d.FS.ReadDir(d.Path)
	if err != nil {
		d.fail(err)
		return nil
	}
	explained := map[log.ID]bool{} // the logs whose absence an old copy or a deletion explains
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(d.Path, name)
		if id, ok := l.start.dirs.partitionIn(d.Path, entry); ok {
			l.links[path] = entry.Type()&fs.ModeSymlink != 0
			if err := l.locate(location{d, id}); err != nil {
				return err
			}
		} else if id, ok := parseTaggedName(name, damagedSuffix); ok {
			d.leftovers.addOldCopy(path, id)
			explained[id] = true
		} else if id, ok := parseTaggedName(name, trashSuffix); ok {
			d.addTrash(path, firstChange)
			explained[id], l.trashed[id] = true, true
		} else if _, ok := parseTaggedName(name, futureSuffix); ok {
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

// recoverAll recovers the logs that were found, in parallel. A disk failure fails its directory, and any
// other error fails the start.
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
			if outcome != log.Intact {
				l.markLastStopUnclean()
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
		// Sync the removal. The log may be created again in another directory, and a power cut must not
		// bring this one back beside it.
		return log.Intact, errors.Join(at.dir.removeOrMakeStray(at.id), at.dir.FS.SyncDir(at.dir.Path))
	} else if err != nil {
		return log.MayBeIncomplete, err
	}
	id := recovery.ID()
	h, outcome := recovery.Run(log.History{InCatalog: l.wasListed(id), Partial: l.HasOldCopy(id)})
	l.logs.put(h)
	at.dir.receive(h)
	return outcome, nil
}

// removeOrMakeStray handles a directory that has no topic id, and so cannot be matched to a topic. A power
// cut soon after a log's creation leaves such a directory, usually without records. It is removed if it has
// none, and otherwise becomes a stray.
func (d *directory) removeOrMakeStray(id log.ID) error {
	blank, err := d.isBlank(id)
	if err != nil {
		return err
	} else if blank {
		return d.FS.RemoveAll(d.pathOf(id))
	}
	return d.makeStray(d.pathOf(id), "it has no topic id")
}

// accountForListed handles the logs that a catalog lists and the start did not find. If a directory has
// failed they may be in it, and get offline placeholders. Otherwise they are missing.
func (l *loader) accountForListed() {
	if i := slices.IndexFunc(l.dirs, func(d *directory) bool { return d.Err() != nil }); i >= 0 {
		l.start.failedDir = l.dirs[i]
		l.markLastStopUnclean()
	}
	for _, id := range slices.SortedFunc(maps.Keys(l.listed), log.ID.Compare) {
		l.Expect(id)
		if l.Find(id) == nil {
			l.logger.Error("partition has vanished from the disk", "topic", id.Topic, "partition", id.Partition)
			l.missing.add(id)
			l.markLastStopUnclean()
		}
	}
}

// Expect tells the store that a log existed before the start. If the log was not found and a directory has
// failed, it may be in that directory, and must not be created again elsewhere. The store then adds an
// offline placeholder for it.
func (s *Store) Expect(id log.ID) {
	if d := s.start.failedDir; d != nil && s.Find(id) == nil {
		s.logs.putIfAbsent(log.InFailedDir(&d.Dir, id, log.History{Partial: s.HasOldCopy(id)}))
	}
}
