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

// A Dir is one entry of log.dirs, with all that the logs in it are given. It never changes.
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

// A Host looks after the logs of one [Dir]. Logs call it with their locks held, so its methods must
// not take a lock of a log. Only Claim and WithSpare may wait, and only for the disk.
type Host interface {
	// Err is an [ErrOffline] once the directory has failed.
	Err() error
	// Full reports that only the disk's reserve is left.
	Full() bool
	// Claim reports whether there is room for a write. If so, EndClaim must follow the write.
	Claim(use Use, bytes int64) bool
	EndClaim(bytes int64)
	// WithSpare runs work that must succeed on a full disk, and writes little. If it finds no room, it is run
	// again with the space that the host has set aside for this.
	WithSpare(work func() error) error
	// Level is the format level to write at.
	Level() format.Level

	// Schedule has [Handle.RunJobs] called soon.
	Schedule(Handle)
	// ScheduleSync has [Handle.RunSync] called at once. No other work may hold that up.
	ScheduleSync(Handle)
	// SweepAt has [Handle.Sweep] called once a time, in Unix milliseconds, has passed.
	SweepAt(due int64)
	// Notify tells the host of a change.
	Notify(*Log, Event)
}

// An Event is a change in a log that its host has to know of.
type Event uint8

const (
	// Established means that the log was synced for the first time, and will survive a power cut.
	Established Event = iota
	// WentOffline means that the log's health is no longer Healthy.
	WentOffline
	// Trimmed means that the log's start or its CleanedOffset has moved up.
	Trimmed
)
