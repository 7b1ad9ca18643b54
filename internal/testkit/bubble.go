// Package testkit has what the tests of many packages share. Only tests import it.
package testkit

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// Bubble runs a test on a fake clock. Tests call it in place of [synctest.Test].
//
// It works around a crash of the race detector in Go 1.26 (https://go.dev/issue/78156). All timers of a
// bubble share one context of the detector, and a timer that is already due fires on the thread that
// receives from it. Two threads can therefore use that context at once. In an affected build, Bubble
// sets GOMAXPROCS to 1 while the test runs.
func Bubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if timersShareRaceContext {
		defer holdToOneCore()()
	}
	synctest.Test(t, test) //nolint:forbidigo // the one call
}

// held counts the bubbles of parallel tests, so that the last one to end restores GOMAXPROCS.
var held struct {
	sync.Mutex
	bubbles, cores int
}

func holdToOneCore() (release func()) {
	held.Lock()
	defer held.Unlock()
	held.bubbles++
	if held.bubbles == 1 {
		held.cores = runtime.GOMAXPROCS(1)
	}
	return func() {
		held.Lock()
		defer held.Unlock()
		held.bubbles--
		if held.bubbles == 0 {
			runtime.GOMAXPROCS(held.cores)
		}
	}
}
