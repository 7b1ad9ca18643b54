package log

import (
	"log/slog"
	"sync/atomic"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/journal"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Dir is one entry of log.dirs, with everything that the logs in it share. It never changes once it has
// logs.
type Dir struct {
	Path    string
	FS      vfs.FS
	Files   *segment.Cache
	Journal *journal.Journal
	Host    Host

	Config   *config.Config
	Defaults config.Topic // the settings of a log until it is configured
	Logger   *slog.Logger
	Random   *random.Source
	Verified *atomic.Int64 // counts the bytes that reads have verified
}

// A Host is the store as the logs of one [Dir] see it. It accounts for disk space and runs their background
// work.
//
// Logs call it with their locks held, so its methods must not take a lock of a log. Only ClaimSpace and
// WithSpare may wait, and only for the disk.
type Host interface {
	// Err returns an [ErrOffline] once the directory has failed, and nil before.
	Err() error
	// Full reports that only the disk's reserve is left: see [ReserveOf].
	Full() bool
	// ClaimSpace reports whether there is room for a write. If so, the caller must call EndClaim with the
	// same size after the write.
	ClaimSpace(use Use, bytes int64) bool
	EndClaim(bytes int64)
	// WithSpare runs work that writes little and must succeed on a full disk. If work runs out of space,
	// the host frees the space of its spare file and runs work again.
	WithSpare(work func() error) error
	// Level is the format level to write at.
	Level() format.Level

	// Schedule asks the host to call [Handle.RunJobs] soon.
	Schedule(Handle)
	// ScheduleSync asks the host to call [Handle.RunSync] at once. Other background work must not delay
	// that call.
	ScheduleSync(Handle)
	// SweepAt asks the host to call [Handle.Sweep] on all its logs after a time, in Unix milliseconds.
	SweepAt(due int64)
	// Notify tells the host of a change.
	Notify(*Log, Event)
}

// An Event is a change in a log that its host has to know of.
type Event uint8

const (
	// FirstSynced means that the log was synced for the first time, and will survive a power cut.
	FirstSynced Event = iota
	// WentOffline means that the log's health is no longer Healthy.
	WentOffline
	// Trimmed means that the log start offset or the CleanedOffset has moved up.
	Trimmed
)
