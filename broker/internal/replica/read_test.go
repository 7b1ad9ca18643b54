package replica_test

import (
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

func TestAConsumerAheadOfTheHighWatermarkIsNotOutOfRange(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		for offset, want := range map[int64]error{0: nil, 1: nil, 2: log.ErrOutOfRange} {
			fetched, err := f.read(consumer(""), f.at(offset))
			f.wantErr(err, want)
			if fetched.Records.Length > 0 {
				f.t.Fatalf("an uncommitted record was served at %d", offset)
			}
		}
		f.Elect(2)
		_, err := f.read(consumer(""), f.at(2))
		f.wantErr(err, kerr.OffsetNotAvailable)
	})
}

func TestTheLatestOffsetIsWithheldUntilANewLeadersHighWatermarkIsCurrent(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Elect(1)
		before, _ := f.p.LeaderOffsets(1)
		f.fetch(1, 2, 3)
		if after, _ := f.p.LeaderOffsets(1); before.HighWatermarkCurrent || !after.HighWatermarkCurrent {
			f.t.Fatalf("before the followers fetched: %+v; after: %+v", before, after)
		}
	})
}

func TestARequestFromAnotherEpochIsRefused(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Elect(1)
		for epoch, want := range map[int32]error{
			replica.AnyEpoch: nil, 0: kerr.FencedLeaderEpoch, 1: nil, 2: kerr.UnknownLeaderEpoch,
		} {
			at := f.at(0)
			at.LeaderEpoch = epoch
			_, err := f.read(follower(2), at)
			f.wantErr(err, want)
			_, err = f.p.LeaderOffsets(epoch)
			f.wantErr(err, want)
		}
		f.Elect(2)
		_, err := f.read(follower(3), f.at(0))
		f.wantErr(err, kerr.NotLeaderForPartition)
	})
}

func TestADivergedFollowerLearnsWhereAndCountsForNothing(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Elect(2)
		f.Elect(1)
		f.Append(0)
		f.fetch(2, 3)
		for _, lastEpoch := range []int32{0, 1} { // more of our epoch, or one that we never saw
			at := f.at(2)
			at.LastEpoch = lastEpoch
			fetched, err := f.read(follower(2), at)
			if err != nil || !fetched.Diverged || fetched.Divergence != (replica.EpochEnd{Epoch: 0, Offset: 1}) {
				f.t.Fatalf("last epoch %d: %+v, %v", lastEpoch, fetched, err)
			}
		}
		f.wantHighWatermark(0)
	})
}

func TestAFollowerBelowTheLogStartIsOutOfRangeEvenIfDiverged(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Elect(1)
		f.Append(0)
		f.Append(0)
		f.fetch(2, 2, 3)
		_, err := f.p.DeleteBefore(2)
		f.wantErr(err, nil)
		at := f.at(1)
		at.LastEpoch = 0
		fetched, err := f.read(follower(2), at)
		f.wantErr(err, log.ErrOutOfRange)
		if fetched.LogStart != 2 {
			f.t.Fatalf("it is told to restart at %d", fetched.LogStart)
		}
	})
}

func TestAConsumerIsSentToAnInSyncFollowerInItsRack(t *testing.T) {
	settings := map[string]string{
		"broker.rack": "a", "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
	}
	with(t, settings, func(f *fixture) {
		f.changeBroker(2, func(b *metadata.Broker) { b.Rack = "b" })
		f.changeBroker(3, func(b *metadata.Broker) { b.Rack = "c" })
		f.Append(0)
		f.SetISR(1, 2)
		f.fetch(1, 2)
		f.fetch(0, 3)
		for rack, want := range map[string]int32{"": -1, "a": -1, "b": 2, "c": -1, "d": -1} {
			if fetched, _ := f.read(consumer(rack), f.at(0)); fetched.PreferredReplica != want {
				f.t.Errorf("rack %q is sent to %d, want %d", rack, fetched.PreferredReplica, want)
			}
		}
	})
}

func TestTombstonesAreKeptUntilEveryReplicaHasCompactedPastThem(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.configure(map[string]string{"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0"})
		for end := range int64(5) {
			f.Append(0)
			f.fetch(end+1, 2, 3)
			time.Sleep(time.Minute)
		}
		limitAfter := func(id int32, cleaned int64) int64 {
			at := f.at(5)
			at.Cleaned = cleaned
			fetched, _ := f.read(follower(id), at)
			return fetched.RemovalLimit
		}
		own := f.p.Log().CleanedOffset()
		got := [3]int64{limitAfter(2, math.MaxInt64), limitAfter(3, 1), limitAfter(3, math.MaxInt64)}
		if own < 2 || got != [3]int64{0, 1, own} {
			f.t.Fatalf("the limits are %v, with the leader compacted to %d", got, own)
		}
	})
}

func TestAFollowerWhoseLastBatchClaimsALaterEpochIsToldToCutIt(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Append(0)
		f.Elect(1)
		f.Append(0)
		at := f.at(1)
		at.LastEpoch = 1
		fetched, err := f.read(follower(2), at)
		if want := (replica.EpochEnd{Epoch: 0, Offset: 1}); err != nil || !fetched.Diverged || fetched.Divergence != want {
			t.Errorf("it was told %+v (%v)", fetched, err)
		}
	})
}
