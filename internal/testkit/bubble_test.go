package testkit

import (
	"runtime"
	"sync"
	"testing"
	"time"
)

// With synctest.Test in place of Bubble, this crashes the race detector of Go 1.26.
func TestDueTimersFireOnManyGoroutinesAtOnce(t *testing.T) {
	Bubble(t, func(t *testing.T) {
		began := time.Now()
		var receivers sync.WaitGroup
		for range 8 {
			receivers.Go(func() {
				for range 20_000 {
					if fired := <-time.After(0); !fired.Equal(began) {
						t.Errorf("a timer fired at %v, want %v", fired, began)
						return
					}
				}
			})
		}
		receivers.Wait()
	})
}

func TestCoresComeBackWhenTheLastBubbleEnds(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	first, second := holdToOneCore(), holdToOneCore()
	first()
	if runtime.GOMAXPROCS(0) != 1 {
		t.Errorf("%d cores while a bubble still runs", runtime.GOMAXPROCS(0))
	}
	second()
	if runtime.GOMAXPROCS(0) != 3 {
		t.Errorf("%d cores afterwards, want 3", runtime.GOMAXPROCS(0))
	}
}
