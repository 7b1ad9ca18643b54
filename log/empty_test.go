package log_test

import (
	"math"
	"strings"
	"testing"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/protocol/record"
)

func TestOnlyFollowersAreServedRunsOfEmptyBatches(t *testing.T) {
	// A batch is x with a record and . without. Bars separate segments, and also reads.
	for _, c := range []struct{ log, consumer string }{
		{"....x", "x"},
		{"x.x.", "x.x."},
		{"x..x...x", "x|x|x"},
		{"x.|.|..|x", "x.|x"},
		{"x..|..", "x|."},
		{"...|", "."},
	} {
		withRig(t, func(t *testing.T, r *rig) {
			for _, kind := range c.log {
				end := r.Offsets().End
				if kind == '|' {
					Must(t, RollIfAt(r.Log, end))
					continue
				}
				b, err := Placed(end, 0, "a=1").Filter(record.NoTimestamp, func(record.Record) bool { return kind == 'x' })
				Must(t, err)
				Must(t, r.AppendReplicated(b, 0))
			}
			r.SetHighWatermark(math.MaxInt64)
			r.Restart()
			Equal(t, "a follower's reads of "+c.log, r.reads(ToEnd), strings.TrimSuffix(c.log, "|"))
			Equal(t, "a consumer's reads of "+c.log, r.reads(ToHighWatermark), c.consumer)
			Equal(t, "a read_committed consumer's reads of "+c.log, r.reads(ToLastStable), c.consumer)
		})
	}
}

// reads draws the batches of each read from the log's start to its end.
func (r *rig) reads(limit Limit) string {
	var reads []string
	for offset := r.Offsets().Start; offset < r.Offsets().End; {
		var read strings.Builder
		for data := r.ReadBytes(offset, math.MaxInt32, limit); len(data) > 0; {
			b, rest, err := record.Next(data)
			Must(r.T, err)
			read.WriteByte(".x"[b.Count()])
			data, offset = rest, b.LastOffset()+1
		}
		if read.Len() == 0 {
			r.T.Fatalf("nothing to read at %d", offset)
		}
		reads = append(reads, read.String())
	}
	return strings.Join(reads, "|")
}
