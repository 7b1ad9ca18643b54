package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// keepsEpoch is the bumpsEpoch argument for a marker of transaction.version 1.
const keepsEpoch = false

func TestAMarkerCountsOnceItIsReplicated(t *testing.T) {
	with(t, nil, func(f *fixture) {
		reader := replica.Reader{Follower: -1, Limit: log.ToLastStable}
		f.Transact(0, 7)
		f.fetch(1, 2, 3)
		pending := f.Abort(0, 7)
		f.wantStillPending(pending)
		if got, err := f.read(reader, f.at(0)); err != nil || got.Records.Length > 0 || got.LastStable != 0 {
			t.Fatalf("before the marker is replicated, a read gives %+v, %v", got, err)
		}
		f.fetch(2, 2, 3)
		f.wantAcksSatisfied(pending)
		got, err := f.read(reader, f.at(0))
		if err != nil || got.LastStable != 2 || len(got.Aborted) != 1 || got.Aborted[0].ProducerID != 7 {
			t.Fatalf("a read gives %+v, %v", got, err)
		}
	})
}

func TestOnlyAWritableLeaderTakesGuardsAndMarkers(t *testing.T) {
	with(t, nil, func(f *fixture) {
		mark := func() error {
			_, err := f.p.AppendMarker(record.Marker{}.Batch(7, 0, 0), keepsEpoch, replica.AnyEpoch, time.Now())
			return err
		}
		f.SetISR(1)
		f.wantErr(mark(), kerr.NotEnoughReplicas)
		f.SetISR(1, 2)
		f.Elect(2)
		f.wantErr(mark(), kerr.NotLeaderForPartition)
		_, err := f.p.StartVerification(log.VerificationRequest{ProducerID: 7})
		f.wantErr(err, kerr.NotLeaderForPartition)
	})
}

func TestABatchMayBeSentAgainIfAMarkerArrivedDuringItsVerification(t *testing.T) {
	with(t, nil, func(f *fixture) {
		builder := record.Builder{Producer: &record.Producer{ID: 7, Transactional: true}}
		builder.Add(0, nil, nil)
		batch := builder.Build()
		guard, err := f.p.StartVerification(log.VerificationRequest{ProducerID: 7})
		f.wantErr(err, nil)
		_, err = f.p.AppendMarker(record.Marker{}.Batch(7, 0, 0), keepsEpoch, replica.AnyEpoch, time.Now())
		f.wantErr(err, nil)
		_, err = f.p.AppendGuarded(batch, guard, replica.AnyEpoch, replica.AcksAll, time.Now())
		f.wantErr(err, kerr.NotEnoughReplicas)

		guard, err = f.p.StartVerification(log.VerificationRequest{ProducerID: 7})
		f.wantErr(err, nil)
		_, err = f.p.AppendGuarded(batch, guard, replica.AnyEpoch, replica.AcksAll, time.Now())
		f.wantErr(err, nil)
	})
}
