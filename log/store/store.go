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
	catalogChanges atomic.Uint64 // counts the times that a log has come or gone

	scrubRate, moveRate *rate.Limiter // shared by the directories
	scrubbed, verified  atomic.Int64
	trims               atomic.Uint64

	stopWork, stopWatching context.CancelFunc
	watchers               sync.WaitGroup // the goroutines that do no I/O
}

// PreviousEpoch is the broker epoch that the last process closed with. It is -1 if that one
// crashed, or if anything has been lost or damaged since.
func (s *Store) PreviousEpoch() int64 { return s.start.previousEpoch }

// FoundFlaw reports that the start cut the end off a log, or found a flaw in a journal. Most likely a power
// cut has torn a write. But damage can look the same, and then records that were synced are gone.
func (s *Store) FoundFlaw() bool { return s.start.foundFlaw }

// level is the format level to write at. The cluster's level never falls, so a catalog of a higher
// level is proof of it for as long as the metadata has not been loaded.
func (s *Store) level() format.Level { return max(s.opts.Level(), s.start.level) }

// Trims counts the times that the start or the CleanedOffset of any log has moved up.
func (s *Store) Trims() uint64 { return s.trims.Load() }

// Logs returns every log, also those that are offline, by name.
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

// DirFor returns the entry of log.dirs that holds a log, or else reserves the one where Create will
// make it. It does no I/O. The answer changes only if the log is moved, or if the reserved directory
// stalls or fails before Create has begun. Delete gives a reservation up.
func (s *Store) DirFor(id log.ID) string { return s.logs.dirFor(id).Path }

// Create returns the log, configured, and makes it if it does not exist. Whatever else has its
// name is moved out of the way, and never overwritten. Nothing is synced until the log's data first is.
func (s *Store) Create(id log.ID, settings config.Topic) (*log.Log, error) {
	return s.createWith(id, settings, log.Past{})
}

// CreatePartial is Create for a log that replaces a lost one. It is Partial until MarkComplete.
func (s *Store) CreatePartial(id log.ID, settings config.Topic) (*log.Log, error) {
	return s.createWith(id, settings, log.Past{OldCopy: true})
}

func (s *Store) createWith(id log.ID, settings config.Topic, past log.Past) (*log.Log, error) {
	if id.Topic == "" || id.Partition < 0 || strings.ContainsAny(id.Topic, "/\x00") {
		return nil, fmt.Errorf("%q cannot name a partition's directory", id)
	}
	h, err := s.logs.claim(nameOf(id))
	if err != nil {
		return nil, err
	}
	defer s.logs.unclaim(nameOf(id))
	if h.Log != nil && h.ID() != id {
		h, err = log.Handle{}, s.freeName(id)
	}
	if h.Log == nil && err == nil {
		h, err = s.create(id, past)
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

func (s *Store) create(id log.ID, past log.Past) (log.Handle, error) {
	d := s.logs.beginCreate(id)
	defer s.logs.endCreate(id)
	if err := s.logs.enter(d); err != nil {
		return log.Handle{}, err
	}
	defer d.work.Done()
	if err := d.Err(); err != nil {
		return log.Handle{}, err
	}
	if err := d.makeWayFor(id); err != nil {
		return log.Handle{}, err
	}
	past.OldCopy = past.OldCopy || s.HasOldCopy(id)
	past.Namesake = s.mayReturn(id) || slices.ContainsFunc(s.dirs, func(other *directory) bool {
		return other.Err() != nil || other.leftovers.keepsLeftBehind(nameOf(id))
	})
	h, err := log.Create(&d.Dir, id, past)
	if err == nil {
		s.add(h)
		s.ForgetMissing(id)
	}
	return h, err
}

// add puts a log in the registry, in place of any of its name.
func (s *Store) add(h log.Handle) {
	s.logs.put(h)
	if h.Established() {
		s.recatalog(h.ID())
	}
	s.dirOf(h).receive(h)
}

func (s *Store) dirOf(h log.Handle) *directory { return dirAt(s.dirs, h.Dir()) }

// Delete closes a log, if it exists, and renames its directory. The files go in the background.
// It also gives up a reservation of DirFor, and discards any old copy that Repair set aside.
func (s *Store) Delete(id log.ID) error {
	if _, err := s.logs.claim(nameOf(id)); err != nil {
		return err
	}
	defer s.logs.unclaim(nameOf(id))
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
