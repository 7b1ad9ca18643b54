package fetcher

import (
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	// syncPatience is how long a fetch is held back so that it can report the last one's records as synced.
	syncPatience = 2 * time.Millisecond
	// slowDiskPause is how long no fetch is held back after one has been in vain.
	slowDiskPause = time.Second
)

// A syncWaiter saves a follower with a fast disk a round trip. A leader needs to hear that every
// in-sync follower has written a record, and that some have synced it. One request can say both, but a
// follower with a slow disk must not keep the first back: it reports the sync later, by itself.
type syncWaiter struct {
	synced    wait.Signal
	timer     *time.Timer
	slowUntil time.Time
}

// awaitSyncs gives the replicas that have changed a moment to sync.
func (s *session) awaitSyncs(now time.Time) {
	w, waiting := &s.syncs, false
	if now.Before(w.slowUntil) {
		return
	}
	for f := range s.changed {
		for at, _, ok := s.position(f); ok && at.AwaitsSync(); at, _, ok = s.position(f) {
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
		w.timer = time.NewTimer(syncPatience)
	} else {
		w.timer.Reset(syncPatience)
	}
}
