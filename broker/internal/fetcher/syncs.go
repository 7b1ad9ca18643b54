package fetcher

import (
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	// maxSyncWait is how long a fetch is delayed so that it can report the previous fetch's records as
	// synced.
	maxSyncWait = 2 * time.Millisecond
	// slowDiskPause is how long fetches go without that delay after one has timed out.
	slowDiskPause = time.Second
)

// A syncWaiter saves a follower with a fast disk a round trip. To commit a record, the leader must hear
// that every in-sync follower has written it, and that enough have synced it. If the follower waits briefly
// for its sync, one fetch reports both. A follower with a slow disk must not delay the first report, so it
// stops waiting and reports the sync in a later fetch.
type syncWaiter struct {
	synced    wait.Signal
	timer     *time.Timer
	slowUntil time.Time
}

// awaitSyncs waits for the changed replicas to sync, for at most maxSyncWait in all.
func (s *fetchSession) awaitSyncs(now time.Time) {
	w, waiting := &s.syncs, false
	if now.Before(w.slowUntil) {
		return
	}
	for f := range s.changed {
		for at, _, ok := s.fetchState(f); ok && at.AwaitsSync(); at, _, ok = s.fetchState(f) {
			if !waiting {
				waiting = true
				w.startTimer()
				defer w.timer.Stop()
			}
			f.replica.NotifyAfterSync(at, w.synced)
			select {
			case <-w.synced:
			case <-w.timer.C:
				w.slowUntil = now.Add(slowDiskPause)
				return
			}
		}
	}
}

func (w *syncWaiter) startTimer() {
	if w.timer == nil {
		w.timer = time.NewTimer(maxSyncWait)
	} else {
		w.timer.Reset(maxSyncWait)
	}
}
