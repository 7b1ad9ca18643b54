package log

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

const (
	// workers is how many logs are synced at once in the background. Disks finish several syncs
	// sooner together than in turn.
	workers = 8

	sweepInterval = time.Second
	// shortestInterval keeps a setting such as log.cleaner.backoff.ms=0 from spinning.
	shortestInterval = 10 * time.Millisecond
	// idleFileAge is how long a file is kept open without use, at least.
	idleFileAge = 30 * time.Second
	// diskReserve is the space at which appends stop, to leave room for the checkpoints that
	// retention needs and for the cluster's metadata. A small volume reserves a twentieth.
	diskReserve = 256 << 20
)

// A job is a set of things to be done for a log in the background.
type job uint8

const (
	jobSync job = 1 << iota
	jobRetain
	jobCheckpoint
	jobVerify
	jobReportOffline
)

// A jobQueue holds the logs that have jobs, each at most once.
type jobQueue struct {
	mu     sync.Mutex
	ready  sync.Cond
	logs   []*Log
	closed bool
}

func (q *jobQueue) push(l *Log) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.logs = append(q.logs, l)
		q.ready.Signal()
	}
}

// pop waits for a log. It returns nil once the queue is closed.
func (q *jobQueue) pop() *Log {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.logs) == 0 && !q.closed {
		q.ready.Wait()
	}
	if q.closed {
		return nil
	}
	l := q.logs[0]
	q.logs[0], q.logs = nil, q.logs[1:]
	return l
}

func (q *jobQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.ready.Broadcast()
}

// requestLocked asks for a job. A log has one worker at a time, so that a slow one cannot
// occupy them all.
func (l *Log) requestLocked(j job) {
	l.jobs |= j
	if !l.queued {
		l.queued = true
		l.manager.queue.push(l)
	}
}

func (l *Log) runJobs() {
	l.mu.Lock()
	jobs := l.jobs
	l.jobs = 0
	l.mu.Unlock()

	var errs []error
	if jobs&jobSync != 0 {
		errs = append(errs, l.Sync(math.MaxInt64))
	}
	if jobs&jobRetain != 0 {
		l.expireProducers(l.manager.config.ProducerIDExpiration)
		errs = append(errs, l.retain())
	}
	if jobs&(jobCheckpoint|jobRetain) != 0 {
		errs = append(errs, l.flush(true))
	}
	if err := errors.Join(errs...); errors.Is(err, ErrExhausted) { // the others were logged
		l.logger.Warn("upkeep of the log is put off", "err", err)
	}
	if jobs&jobVerify != 0 {
		l.verifySuspected()
	}
	if jobs&jobReportOffline != 0 {
		if err := l.recordDamage(); err != nil {
			l.logger.Error("do not restart the broker before there is room, or it may cut the log at the damage", "err", err)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued = false
	if l.jobs != 0 {
		l.requestLocked(l.jobs)
	}
}

func (m *Manager) start() {
	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	for range workers {
		m.background.Go(func() {
			for l := m.queue.pop(); l != nil; l = m.queue.pop() {
				l.runJobs()
			}
		})
	}
	m.checkSpace()
	m.every(ctx, sweepInterval, m.sweep)
	m.every(ctx, sweepInterval, m.updateCatalog)
	for _, root := range m.roots {
		m.every(ctx, idleFileAge, root.files.CloseIdle)
		m.background.Go(func() { m.watchForStalls(ctx, root) })
		m.background.Go(func() { root.notices.deliver(ctx) })
	}
	m.every(ctx, min(m.config.LogRetentionCheckInterval, m.config.ProducerIDExpiration), func() {
		m.request(jobRetain, func(*Log) bool { return true })
	})
	m.background.Go(func() { m.moveAll(ctx) })
	if m.config.ScrubRate > 0 {
		m.every(ctx, min(m.config.ScrubInterval, scrubLookInterval), func() { m.scrub(ctx) })
	}
	if m.config.LogCleanerEnable {
		m.every(ctx, m.config.LogCleanerBackoff, func() { m.compactAll(ctx) })
	}
}

func (m *Manager) every(ctx context.Context, interval time.Duration, work func()) {
	m.background.Go(func() {
		ticker := time.NewTicker(max(interval, shortestInterval))
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				work()
			}
		}
	})
}

// request asks for a job for the logs that are in use and want it, as judged under their lock.
func (m *Manager) request(j job, wanted func(*Log) bool) {
	for _, l := range m.unorderedLogs() {
		l.mu.Lock()
		if l.err == nil && wanted(l) {
			l.requestLocked(j)
		}
		l.mu.Unlock()
	}
}

func (m *Manager) sweep() {
	m.checkSpace()
	if m.damageUnrecorded.Swap(false) {
		for _, l := range m.unorderedLogs() {
			_ = l.recordDamage() // which has the next sweep try again
		}
	}
	now := nowMillis()
	if now < m.nextCheckpoint.Load() {
		return
	}
	m.nextCheckpoint.Store(never)
	m.request(jobCheckpoint, func(l *Log) bool {
		l.announceDueLocked()
		return l.unsaved.dueAt() <= now
	})
}

// announceDueLocked must follow whatever brings a log's checkpoint forward. Sweeps look at no log
// until one is due.
func (l *Log) announceDueLocked() {
	earliest, due := &l.manager.nextCheckpoint, l.unsaved.dueAt()
	for old := earliest.Load(); due < old && !earliest.CompareAndSwap(old, due); {
		old = earliest.Load()
	}
}

func (m *Manager) checkSpace() {
	for i, root := range m.roots {
		usage := DirUsage{Path: root.path, Err: root.err()}
		if usage.Err == nil {
			usage.Total, usage.Usable, usage.Err = root.fsys.Usage(root.path)
		}
		root.usage.Store(&usage)
		if usage.Err != nil {
			if m.roots[i].err() == nil {
				m.catalogChanged.Store(true) // which tries the directory
			}
			continue
		}
		full := usage.Usable < reserveOf(usage.Total)
		if was := m.roots[i].full.Swap(full); full && !was {
			m.logger.Error("disk is nearly full, so appends are refused: free space or lower retention",
				"dir", usage.Path, "usable_bytes", usage.Usable)
		} else if was && !full {
			m.logger.Info("disk has room again", "dir", usage.Path)
		}
	}
}
