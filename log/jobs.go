package log

import (
	"errors"
	"math"
)

// A job is a bit set of background tasks for one log.
type job uint8

const (
	jobSync job = 1 << iota
	jobRetain
	jobCheckpoint
	jobVerify
	jobRecordDamage
	jobSavePartialFile
	jobRemoveExpired
)

// jobState is the background work that a log has requested from its host.
//
// A log has one worker at a time, so that a slow log cannot occupy all workers. It is in its host's queue
// exactly while it wants a job and has no worker.
type jobState struct {
	wanted     job
	running    bool
	verifyFrom int64 // the offset of the last VerifySoon, or -1
}

func (j *jobState) waiting() bool { return j.wanted != 0 && !j.running }

func (l *Log) requestLocked(j job) {
	queued := l.jobs.waiting()
	l.jobs.wanted |= j
	if !queued && l.jobs.waiting() {
		l.host().Schedule(Handle{l})
	}
}

// RequestRetention requests a background job that removes expired segments and producers.
func (h Handle) RequestRetention() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status.err == nil {
		h.requestLocked(jobRetain)
	}
}

// Sweep requests the jobs that are due by now, and tells the host when to sweep again. It does no I/O. The
// host also calls it for a log that has just entered its directory, and when the format level rises.
func (h Handle) Sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status.mustRecordDamage() {
		h.requestLocked(jobRecordDamage)
	}
	if p := h.partitionDir.Load(); h.partial.needsFile(p) && p.logDir.Host.Err() == nil {
		h.requestLocked(jobSavePartialFile)
	}
	if h.status.err != nil {
		return
	}
	h.announceDueLocked()
	if h.unsaved.dueAt() <= nowMillis() {
		h.requestLocked(jobCheckpoint)
	}
}

// RunJobs runs the jobs that the log has requested, unless it has moved out of dir since. It returns only
// the errors that left the log as it was, after which the work is tried again. Any other error has taken
// the log offline.
func (h Handle) RunJobs(dir *Dir) error {
	jobs := h.takeJobs(dir)
	if jobs == 0 {
		return nil
	}
	defer h.endJobs()

	var postponed []error
	note := func(err error) {
		if err != nil && !errors.Is(err, ErrOffline) && !errors.Is(err, ErrClosed) {
			postponed = append(postponed, err)
		}
	}
	if jobs&jobSync != 0 {
		note(h.Sync(math.MaxInt64))
	}
	if jobs&jobRetain != 0 {
		h.expireProducers(dir.Config.ProducerIDExpiration)
		note(h.Retain())
	}
	if jobs&(jobCheckpoint|jobRetain) != 0 {
		note(h.checkpointIf((*unsaved).due, yieldsToDeletion))
	}
	if jobs&jobVerify != 0 {
		h.verifyRequested()
	}
	if jobs&jobRecordDamage != 0 {
		note(h.recordDamage())
	}
	if jobs&jobSavePartialFile != 0 {
		note(h.savePartialFile())
	}
	if jobs&jobRemoveExpired != 0 {
		note(h.removeExpired())
	}
	return errors.Join(postponed...)
}

func (h Handle) takeJobs(dir *Dir) job {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.jobs.waiting() || h.partitionDir.Load().logDir != dir {
		return 0
	}
	jobs := h.jobs.wanted
	h.jobs.wanted = 0
	h.jobs.running = true
	return jobs
}

func (h Handle) endJobs() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobs.running = false
	if h.jobs.waiting() {
		h.host().Schedule(h)
	}
}
