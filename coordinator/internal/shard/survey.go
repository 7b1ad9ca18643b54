package shard

import "context"

// Survey runs op on each shard that is serving, and returns the results that arrive before ctx
// ends. It waits for no commit, so it is for monitoring and not for clients.
func Survey[M Machine, T any](ctx context.Context, set *Set[M], op func(M) T) (results []T) {
	shards, asked := set.All(), 0
	answers := make(chan T, len(shards))
	ask := func(machine M) {
		// A shard that was stuck would otherwise work off every survey since, before any client.
		if ctx.Err() == nil {
			answers <- op(machine)
		}
	}
	for _, s := range shards {
		if s.serving.Load() && s.Post(ask) {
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
