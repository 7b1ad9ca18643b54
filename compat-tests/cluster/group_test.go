package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// readers are two members of one group, which read the topic and commit as they go.
type readers struct {
	*fixture
	members []*kgo.Client

	mu       sync.Mutex
	next     map[int32]int64 // after the furthest record read
	failures []error
}

func (f *fixture) startReading() *readers {
	r := &readers{fixture: f, next: map[int32]int64{}}
	var polling sync.WaitGroup
	for range 2 {
		member := drive.Franz(f.t, f.Cluster, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
			kgo.AutoCommitInterval(100*time.Millisecond), kgo.GreedyAutoCommit(),
			kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
		r.members = append(r.members, member)
		polling.Go(func() {
			for f.t.Context().Err() == nil {
				r.take(member.PollFetches(f.t.Context()))
			}
		})
	}
	f.t.Cleanup(polling.Wait)
	r.awaitProgress()
	return r
}

// take allows repeats, which a rebalance may cause, but no gap.
func (r *readers) take(fetches kgo.Fetches) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fetches.EachError(func(_ string, _ int32, err error) {
		if _, lost := errors.AsType[*kgo.ErrDataLoss](err); lost {
			r.failures = append(r.failures, err)
		}
	})
	fetches.EachRecord(func(record *kgo.Record) {
		next := r.next[record.Partition]
		if record.Offset > next {
			r.failures = append(r.failures,
				fmt.Errorf("partition %d skipped from %d to %d", record.Partition, next, record.Offset))
		}
		r.next[record.Partition] = max(next, record.Offset+1)
	})
}

// awaitProgress waits until the group has read and committed all that the topic holds now.
func (r *readers) awaitProgress() {
	r.t.Helper()
	ends := r.own.EndOffsets(topic)
	drive.Eventually(r.t, func(context.Context) error {
		committed := r.own.Committed(group, topic)
		r.mu.Lock()
		read, failure := maps.Clone(r.next), errors.Join(r.failures...)
		r.mu.Unlock()
		r.must(failure)
		for partition, end := range ends {
			if read[partition] < end || committed[partition] < end {
				return fmt.Errorf("the group has read %v and committed %v of %v", read, committed, ends)
			}
		}
		return nil
	})
}

// generation waits until both members are in one generation of the group, and returns it.
func (r *readers) generation() (generation int32) {
	r.t.Helper()
	drive.Eventually(r.t, func(ctx context.Context) error {
		described, err := r.own.Admin.DescribeGroups(ctx, group)
		_, generation = r.members[0].GroupMetadata()
		_, second := r.members[1].GroupMetadata()
		g := described[group]
		if err != nil || generation != second || g.State != "Stable" || len(g.Members) != 2 ||
			len(g.AssignedPartitions()[topic]) != len(r.own.EndOffsets(topic)) {
			return fmt.Errorf("the members are in generations %d and %d of %+v: %w", generation, second, g, err)
		}
		return nil
	})
	return generation
}

// commit stores an offset for each partition of the topic in a group without members.
func (f *fixture) commit(offsets map[int32]int64) {
	f.t.Helper()
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1})
	}
	drive.Eventually(f.t, func(ctx context.Context) error { return f.own.Admin.CommitAllOffsets(ctx, group, all) })
}

func (f *fixture) wantCommitted(want map[int32]int64) {
	f.t.Helper()
	if got := f.own.Committed(group, topic); !maps.Equal(got, want) {
		f.t.Fatalf("the group has the offsets %v, want %v", got, want)
	}
}
