package log

import (
	"errors"
	"math"
)

// A job is a set of things to be done for a log in the background.
type job uint8

const (
	jobSync job = 1 << iota
	jobRetain
	jobCheckpoint
	jobVerify
	jobRecordDamage
	jobMarkPartial
	jobRemoveExpired
)

// jobState is the work that a log has asked of its host.
//
// A log has one worker at a time, so that a slow one cannot occupy them all. It is in its host's
// queue exactly while it wants a job and has no worker.
type jobState struct {
	wanted    job
	running   bool
	suspected int64 // the offset that was last to be verified
}

func (j *jobState) waiting() bool { return j.wanted != 0 && !j.running }

func (l *Log) requestLocked(j job) {
	queued := l.jobs.waiting()
	l.jobs.wanted |= j
	if !queued && l.jobs.waiting() {
		l.host().Schedule(Handle{l})
	}
}

// RequestRetention has expired segments and producers removed in the background.
func (h Handle) RequestRetention() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status.err == nil {
		h.requestLocked(jobRetain)
	}
}

// Sweep asks for the jobs that are due by now, and tells the host when to sweep again. It does no
// I/O. The host also calls it for a log that is new to it, and when the format level rises.
func (h Handle) Sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status.owesDamageRecord() {
		h.requestLocked(jobRecordDamage)
	}
	if p := h.place.Load(); h.partial.owed(p) && p.dir.Host.Err() == nil {
		h.requestLocked(jobMarkPartial)
	}
	if h.status.err != nil {
		return
	}
	h.announceDueLocked()
	if h.unsaved.dueAt() <= nowMillis() {
		h.requestLocked(jobCheckpoint)
	}
}

// RunJobs does what the log has asked for, unless it has moved out of dir since. It returns the
// errors that left the log as it was, and after which the work is tried again. Any other error has
// taken the log offline.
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
		note(h.checkpointIf((*unsaved).due, optional))
	}
	if jobs&jobVerify != 0 {
		h.verifySuspected()
	}
	if jobs&jobRecordDamage != 0 {
		note(h.recordDamage())
	}
	if jobs&jobMarkPartial != 0 {
		note(h.markPartial())
	}
	if jobs&jobRemoveExpired != 0 {
		note(h.removeExpired())
	}
	return errors.Join(postponed...)
}

func (h Handle) takeJobs(dir *Dir) job {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.jobs.waiting() || h.place.Load().dir != dir {
		return 0
	}
	jobs := h.jobs.wanted
	h.jobs.wanted, h.jobs.running = 0, true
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
