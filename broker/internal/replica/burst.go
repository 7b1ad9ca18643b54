package replica

import (
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// maxBurst is the most appends in one Burst. It bounds how long followers are left unaware of the first.
const maxBurst = 64

// A Burst groups the appends of the requests that arrived together on one connection. The followers'
// waiting fetches are woken only by [Burst.End], so that one round trip carries all the batches. The owner
// must call End before it waits for anything. If it gets stuck before that, the followers still get the
// records when their fetch ends for any other reason.
//
// The zero value is ready for one goroutine to use.
type Burst struct{ partitions []*Partition }

// Append is [Partition.AppendGuarded] with AnyEpoch, as part of the burst.
func (b *Burst) Append(p *Partition, batch record.Batch, guard log.VerificationGuard, acks Acks, now time.Time) (Written, error) {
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
