package replica

import (
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// maxBurst bounds how many appends the first of a burst waits for.
const maxBurst = 64

// A Burst is the appends of requests that arrived together. Followers are woken at its end, so that
// one round trip carries them all. If its owner gets stuck before that, they still find the records
// when their fetch ends for any other reason.
//
// The zero value is ready for one goroutine to use.
type Burst struct{ partitions []*Partition }

// Append is [Partition.AppendGuarded] in any tenure.
func (b *Burst) Append(p *Partition, batch record.Batch, guard log.Guard, acks Acks, now time.Time) (Written, error) {
	if len(b.partitions) == maxBurst {
		b.End()
	}
	return p.append(b, batch, guard, AnyEpoch, acks, now)
}

// End wakes the followers, and starts the next burst.
func (b *Burst) End() {
	for _, p := range b.partitions {
		p.mu.Lock()
		p.notifyLocked(Appended)
		p.mu.Unlock()
	}
	clear(b.partitions)
	b.partitions = b.partitions[:0]
}
