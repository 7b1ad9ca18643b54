package txn

import (
	"errors"
	"testing"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

func batchOf(key, value []byte) record.Batch {
	var builder record.Builder
	builder.Add(0, key, value)
	return builder.Build()
}

func TestReplayRefusesWhatANewerVersionWrote(t *testing.T) {
	for what, batch := range map[string]record.Batch{
		"key":   batchOf([]byte{0, 1, 0, 0}, nil),
		"value": batchOf(key(name), []byte{0, 2}),
		"state": batchOf(key(name), txnMetadata{State: 9}.record(name).Value),
	} {
		if err := newDriver(t).state.Replay(batch); !errors.Is(err, shard.ErrNewer) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestReplaySkipsMarkersAndTombstonesOfUnknownIDs(t *testing.T) {
	d := newDriver(t)
	d.log = []record.Batch{record.Marker{}.Batch(1, 0, 0), batchOf(key(name), nil)}
	d.failover()
	equal(t, len(d.state.List()), 0)
}

func FuzzReplay(f *testing.F) {
	f.Add(key(name), txnMetadata{State: prepareCommit, Topics: topicT(1, 0)}.record(name).Value)
	f.Add(key(name), txnMetadata{State: ongoing, ProducerEpoch: reservedEpoch}.record(name).Value)
	f.Fuzz(func(t *testing.T, key, value []byte) {
		d := newDriver(t)
		if d.state.Replay(batchOf(key, value)) != nil {
			return
		}
		d.log = append(d.log, batchOf(key, value))
		d.failover()
		d.writeMarkers()
	})
}
