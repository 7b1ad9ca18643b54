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
// Go 1.26 gives all timers of a bubble one context of the race detector. A timer that is already
// due fires on the thread that receives from it, so two threads can use that context at once, which
// crashes the detector (https://go.dev/issue/78156). Where that is so, the process is held to one
// core while a bubble runs.
func Bubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if timersShareRaceContext {
		defer holdToOneCore()()
	}
	synctest.Test(t, test) //nolint:forbidigo // the one call
}

// held counts the bubbles of parallel tests, so that the last to end gives the cores back.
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
