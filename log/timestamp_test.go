package log_test

import (
	"math"
	"testing"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
)

func TestTheNextTimestampIsThatOfCommittedRecordsAndNeverOfAMarker(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Put(BatchOf(1000, nil, "a=0", "b=1"))
		r.transact(1, "c=2")
		r.decide(1, commit)
		r.Put(BatchOf(2000, nil, "d=4"))
		r.transact(1, "e=5")
		r.decide(1, commit)
		r.SetHighWatermark(math.MaxInt64)
		r.Put(BatchOf(3000, nil, "f=7"))
		for offset, want := range map[int64]int64{0: 1000, 1: 1000, 3: 2000, 4: 2000, 6: 0, 7: 0} {
			timestamp, found, err := r.TimestampFrom(offset)
			if err != nil || timestamp != want || found != (want != 0) {
				t.Errorf("from %d: %d, %v, %v; want %d", offset, timestamp, found, err, want)
			}
		}
		_, _, err := r.TimestampFrom(9)
		WantError(t, err, ErrOutOfRange)
	})
}
