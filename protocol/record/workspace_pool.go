package record

import (
	"errors"
	"runtime"
	"sync"
	"weak"
)

// A short request can decompress to maxDecompressed, and so can a stored batch that a lookup by timestamp
// reads. To keep that memory from growing with the number of connections, decompression is limited for
// the whole process. One batch for each processor may be decompressed at a time, up to maxUnmeasured
// each. In addition, one larger batch may be.
var (
	decompressionSlots = make(chan struct{}, runtime.GOMAXPROCS(0))
	workspaces         = sync.Pool{New: func() any { return new(workspace) }}

	largeWorkspaceMu sync.Mutex
	largeWorkspace   weak.Pointer[workspace] // weak, so that it is collected when no large batches come
)

// withWorkspace waits for a decompression slot, and runs work with a pooled workspace. If the batch is
// too large for that, work must fail with errInflated before it has had any effect. It is then run again
// with the large workspace. work must not wait for I/O, and must not call withWorkspace.
func withWorkspace(work func(*workspace) error) error {
	if err := withPooledWorkspace(work); !errors.Is(err, errInflated) {
		return err
	}
	// The slot has been released, so a goroutine that waits here holds no memory and delays no ordinary
	// batch.
	largeWorkspaceMu.Lock()
	defer largeWorkspaceMu.Unlock()
	w := largeWorkspace.Value()
	if w == nil {
		w = &workspace{large: true}
		largeWorkspace = weak.Make(w)
	}
	defer w.source.Reset(nil)
	return work(w)
}

func withPooledWorkspace(work func(*workspace) error) error {
	decompressionSlots <- struct{}{}
	defer func() { <-decompressionSlots }()
	w := newWorkspace()
	defer w.release()
	err := work(w)
	if errors.Is(err, errInflated) {
		w.plain = nil // do not pool a buffer that grew to the limit for nothing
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
