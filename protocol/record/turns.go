package record

import (
	"errors"
	"runtime"
	"sync"
	"weak"
)

// A short request can inflate to maxDecompressed, and so can a stored batch that a lookup by time
// meets. So that this memory does not grow with the connections, all of the process takes turns: one
// batch for each processor up to maxUnmeasured, and a single larger one.
var (
	turns      = make(chan struct{}, runtime.GOMAXPROCS(0))
	workspaces = sync.Pool{New: func() any { return new(workspace) }}

	largeTurn      sync.Mutex
	largeWorkspace weak.Pointer[workspace] // serves a run of large batches, and then is collected
)

// inTurn runs work with a workspace. If that is too small, work must fail with errInflated before it
// has had any effect, and is run again. It must neither wait for I/O nor ask for a second turn.
func inTurn(work func(*workspace) error) error {
	if err := inOrdinaryTurn(work); !errors.Is(err, errInflated) {
		return err
	}
	// Those who wait here hold no memory, and keep no ordinary batch waiting.
	largeTurn.Lock()
	defer largeTurn.Unlock()
	w := largeWorkspace.Value()
	if w == nil {
		w = &workspace{large: true}
		largeWorkspace = weak.Make(w)
	}
	defer w.source.Reset(nil)
	return work(w)
}

func inOrdinaryTurn(work func(*workspace) error) error {
	turns <- struct{}{}
	defer func() { <-turns }()
	w := newWorkspace()
	defer w.release()
	err := work(w)
	if errors.Is(err, errInflated) {
		w.plain = nil // it has grown to the limit, for a batch that it did not serve
	}
	return err
}

func newWorkspace() *workspace { return workspaces.Get().(*workspace) }

func (w *workspace) release() {
	w.source.Reset(nil)
	if cap(w.plain) > maxPooled {
		w.plain = nil
	}
	workspaces.Put(w)
}
