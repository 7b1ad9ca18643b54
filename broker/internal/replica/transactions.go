package replica

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// errOvertaken refuses a batch whose guard a marker has voided. That may have been a late copy of an
// earlier transaction's marker, so the producer tries again and the coordinator decides. The code
// is the one that every producer takes for "not written" and retries.
var errOvertaken = fmt.Errorf("%w: a marker arrived while the transaction was being confirmed",
	kerr.NotEnoughReplicas)

// Guard begins the check that a transactional batch belongs to an ongoing transaction (KIP-890).
// If the guard is Needed, the caller asks the coordinator before it calls AppendGuarded.
func (p *Partition) Guard(claim log.Claim) (log.Guard, error) {
	if err := p.Writable(AnyEpoch, AcksLeader); err != nil {
		return log.Guard{}, err
	}
	return p.Log().Guard(claim)
}

// AppendMarker is Append, to all in-sync replicas, for the marker that ends a transaction.
// bumpsEpoch says that the transaction ran under transaction.version 2.
func (p *Partition) AppendMarker(marker record.Batch, bumpsEpoch bool, tenure int32, now time.Time) (Written, error) {
	w, err := p.beginAppend(nil, tenure, AcksAll)
	if err != nil {
		return Written{}, err
	}
	appended, err := w.log.AppendMarker(marker, w.leaderEpoch, bumpsEpoch)
	if err != nil {
		return Written{}, p.endWrite(w, err)
	}
	return p.endAppend(nil, appended, tenure, AcksAll, now)
}
