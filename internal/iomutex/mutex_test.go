package iomutex

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func TestTimePassesWhileAMutexIsAwaited(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		m, start := New(), time.Now()
		m.Lock()
		time.AfterFunc(time.Hour, m.Unlock)
		m.Lock()
		if waited := time.Since(start); waited != time.Hour {
			t.Fatalf("waited %v", waited)
		}
	})
}

func TestAMutexHasOneHolderAtATime(t *testing.T) {
	const holders, turns = 8, 200
	m, count := New(), 0
	var group sync.WaitGroup
	for range holders {
		group.Go(func() {
			for range turns {
				m.Lock()
				seen := count
				runtime.Gosched()
				count = seen + 1
				m.Unlock()
			}
		})
	}
	group.Wait()
	if count != holders*turns || m.Held() {
		t.Fatalf("counted %d turns; held: %v", count, m.Held())
	}
}
