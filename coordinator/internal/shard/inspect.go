package shard

import "context"

// Inspect runs op on each shard that is serving, and returns the results that arrive before ctx ends.
// It does not wait for the high watermark, so it may show uncommitted state. Use it for monitoring, and
// not to answer clients.
func Inspect[M Machine, T any](ctx context.Context, set *Set[M], op func(M) T) (results []T) {
	shards, asked := set.All(), 0
	answers := make(chan T, len(shards))
	ask := func(machine M) {
		// A shard that was stuck has many expired inspections queued ahead of its clients. Skip them.
		if ctx.Err() == nil {
			answers <- op(machine)
		}
	}
	for _, s := range shards {
		if !s.serving.Load() {
			continue
		}
		queued := s.Post(ask)
		if queued {
			asked++
		}
	}
	for range asked {
		select {
		case answer := <-answers:
			results = append(results, answer)
		case <-ctx.Done():
			return results
		}
	}
	return results
}
