package log

import (
	"math"
	"strings"
	"testing"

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
					must(t, r.rollIfAt(end))
					continue
				}
				b, err := placed(end, 0, "a=1").Filter(record.NoTimestamp, func(record.Record) bool { return kind == 'x' })
				must(t, err)
				must(t, r.AppendReplicated(b, 0))
			}
			r.SetHighWatermark(math.MaxInt64)
			r.restart()
			equal(t, "a follower's reads of "+c.log, r.reads(ToEnd), strings.TrimSuffix(c.log, "|"))
			equal(t, "a consumer's reads of "+c.log, r.reads(ToHighWatermark), c.consumer)
			equal(t, "a read_committed consumer's reads of "+c.log, r.reads(ToLastStable), c.consumer)
		})
	}
}

// reads draws the batches of each read from the log's start to its end.
func (r *rig) reads(limit Limit) string {
	var reads []string
	for offset := r.Offsets().Start; offset < r.Offsets().End; {
		var read strings.Builder
		for data := r.readBytes(offset, math.MaxInt32, limit); len(data) > 0; {
			b, rest, err := record.Next(data)
			must(r.t, err)
			read.WriteByte(".x"[b.Count()])
			data, offset = rest, b.LastOffset()+1
		}
		if read.Len() == 0 {
			r.t.Fatalf("nothing to read at %d", offset)
		}
		reads = append(reads, read.String())
	}
	return strings.Join(reads, "|")
}
