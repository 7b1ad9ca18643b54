package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
)

// A Store holds a broker's logs. All its methods are safe from any goroutine.
type Store struct {
	config *config.Config
	logger *slog.Logger
	opts   Options
	dirs   []*directory
	start  startState

	logs           registry
	missing        missingLogs
	catalogChanges atomic.Uint64 // counts the times that a log has entered or left the catalog

	scrubRate, moveRate *rate.Limiter // shared by the directories
	scrubbed, verified  atomic.Int64
	trims               atomic.Uint64

	stopWork, stopWatching context.CancelFunc
	watchers               sync.WaitGroup // the goroutines that do no I/O
}

// PreviousEpoch is the broker epoch with which the last process closed the store, for the broker's
// registration (KIP-966). It is -1 if that process crashed, or if anything has been lost or damaged since.
func (s *Store) PreviousEpoch() int64 { return s.start.previousEpoch }

// level is the format level to write at. Until the metadata has been loaded, that is the highest level of
// the catalogs, since the cluster's level never falls.
func (s *Store) level() format.Level { return max(s.opts.Level(), s.start.level) }

// Trims counts the times that the log start offset or the CleanedOffset of any log has moved up.
func (s *Store) Trims() uint64 { return s.trims.Load() }

// Logs returns every log, including those that are offline, sorted by name.
func (s *Store) Logs() []*log.Log {
	var logs []*log.Log
	for _, h := range s.logs.all() {
		logs = append(logs, h.Log)
	}
	slices.SortFunc(logs, func(a, b *log.Log) int { return a.ID().Compare(b.ID()) })
	return logs
}

// Get returns a log, or nil.
func (s *Store) Get(id log.ID) *log.Log {
	h, _ := s.logs.get(id)
	return h.Log
}

// DirFor returns the entry of log.dirs that holds a log. If the log does not exist, it reserves the entry
// where Create will make it, until Create or Delete is called. It does no I/O.
//
// The answer changes only if the log is moved, or if the reserved directory stalls or fails before Create
// has begun.
func (s *Store) DirFor(id log.ID) string { return s.logs.dirFor(id).Path }

// Create returns the log with the settings applied, and creates it if it does not exist. Any other
// directory that has its name is renamed, and never overwritten. A new log is normally not synced until its
// data first is.
func (s *Store) Create(id log.ID, settings config.Topic) (*log.Log, error) {
	return s.createWith(id, settings, log.History{})
}

// CreatePartial is Create for a log that replaces a lost one. It is Partial until MarkComplete.
func (s *Store) CreatePartial(id log.ID, settings config.Topic) (*log.Log, error) {
	return s.createWith(id, settings, log.History{Partial: true})
}

func (s *Store) createWith(id log.ID, settings config.Topic, history log.History) (*log.Log, error) {
	if id.Topic == "" || id.Partition < 0 || strings.ContainsAny(id.Topic, "/\x00") {
		return nil, fmt.Errorf("%q cannot name a partition's directory", id)
	}
	h, err := s.logs.lockName(nameOf(id))
	if err != nil {
		return nil, err
	}
	defer s.logs.unlockName(nameOf(id))
	if h.Log != nil && h.ID() != id {
		h = log.Handle{}
		err = s.freeName(id)
	}
	if h.Log == nil && err == nil {
		h, err = s.create(id, history)
	}
	switch {
	case errors.Is(err, log.ErrClosed):
		return nil, err
	case log.IsExhaustion(err):
		return nil, fmt.Errorf("%w: creating %q: %w", log.ErrExhausted, id, err)
	case err != nil:
		return nil, fmt.Errorf("%w: creating %q: %w", log.ErrOffline, id, err)
	}
	h.Configure(settings)
	return h.Log, nil
}

func (s *Store) create(id log.ID, history log.History) (log.Handle, error) {
	d := s.logs.beginCreate(id)
	defer s.logs.endCreate(id)
	if err := s.logs.enter(d); err != nil {
		return log.Handle{}, err
	}
	defer d.work.Done()
	if err := d.Err(); err != nil {
		return log.Handle{}, err
	}
	if err := d.clearPathFor(id); err != nil {
		return log.Handle{}, err
	}
	history.Partial = history.Partial || s.HasOldCopy(id)
	history.MayHaveDuplicate = s.mayReturn(id) || slices.ContainsFunc(s.dirs, func(other *directory) bool {
		return other.Err() != nil || other.leftovers.keepsLeftBehind(nameOf(id))
	})
	h, err := log.Create(&d.Dir, id, history)
	if err == nil {
		s.add(h)
		s.ForgetMissing(id)
	}
	return h, err
}

// add puts a log in the registry, in place of any of its name.
func (s *Store) add(h log.Handle) {
	s.logs.put(h)
	if h.EverSynced() {
		s.recatalog(h.ID())
	}
	s.dirOf(h).receive(h)
}

func (s *Store) dirOf(h log.Handle) *directory { return dirAt(s.dirs, h.Dir()) }

// Delete closes a log, if it exists, and renames its directory. The files are removed in the background. It
// also releases a reservation of DirFor, and discards the partition's old copies.
func (s *Store) Delete(id log.ID) error {
	if _, err := s.logs.lockName(nameOf(id)); err != nil {
		return err
	}
	defer s.logs.unlockName(nameOf(id))
	s.logs.release(id)
	s.ForgetMissing(id)
	if h := s.logs.find(id); h.Log != nil {
		if err := s.delete(h); err != nil {
			return err
		}
	}
	return s.discardOldCopies(id)
}

func (s *Store) delete(h log.Handle) error {
	entered := s.dirOf(h)
	if err := s.logs.enter(entered); err != nil {
		return err
	}
	defer entered.work.Done()
	h.Close()
	d := s.dirOf(h) // a move may have ended meanwhile
	path, err := d.vacate(h.ID(), trashSuffix)
	if err != nil {
		return err
	}
	s.logs.remove(h)
	d.addTrash(path, s.recatalog(h.ID()))
	return nil
}
