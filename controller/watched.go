package controller

import (
	"context"
	"sync"
)

// A watched holds a value that goroutines can wait on. The zero watched holds T's zero value.
type watched[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{} // nil while nobody has asked for it
}

// get returns the value, and a channel that is closed when it is next changed.
func (w *watched[T]) get() (T, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.value, w.changed
}

func (w *watched[T]) set(value T) { w.update(func(old *T) { *old = value }) }

func (w *watched[T]) update(edit func(*T)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit(&w.value)
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// await returns the first value that satisfies want, or the cause of ctx's end.
func (w *watched[T]) await(ctx context.Context, want func(T) bool) (T, error) {
	for {
		value, changed := w.get()
		if want(value) {
			return value, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			var none T
			return none, context.Cause(ctx)
		}
	}
}

// mergeContexts returns a child of ctx that also ends when other does, and then has other's cause.
func mergeContexts(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	detach := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		detach()
		cancel(nil)
	}
}
