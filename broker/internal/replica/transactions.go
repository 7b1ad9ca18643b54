package replica

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// errMarkerDuringVerification refuses a batch whose verification guard is no longer valid, because a marker
// arrived after the guard was taken. The marker may have been a late duplicate from an earlier transaction,
// so the producer should retry and have the coordinator asked again. Every producer takes
// NOT_ENOUGH_REPLICAS to mean that nothing was written, and retries.
var errMarkerDuringVerification = fmt.Errorf("%w: a marker arrived while the transaction was being confirmed",
	kerr.NotEnoughReplicas)

// StartVerification begins the check that a transactional batch belongs to an ongoing transaction
// (KIP-890), and returns the verification guard. If the guard is Needed, the caller asks the transaction
// coordinator before it calls AppendGuarded.
func (p *Partition) StartVerification(claim log.VerificationRequest) (log.VerificationGuard, error) {
	if err := p.Writable(AnyEpoch, AcksLeader); err != nil {
		return log.VerificationGuard{}, err
	}
	return p.Log().StartVerification(claim)
}

// AppendMarker is Append with AcksAll for the marker that ends a transaction. bumpsEpoch says that the
// transaction ran under transaction.version 2.
func (p *Partition) AppendMarker(marker record.Batch, bumpsEpoch bool, leaderEpoch int32,
	now time.Time,
) (Written, error) {
	w, err := p.beginAppend(nil, leaderEpoch, AcksAll)
	if err != nil {
		return Written{}, err
	}
	appended, err := w.log.AppendMarker(marker, w.leaderEpoch, bumpsEpoch)
	if err != nil {
		return Written{}, p.endWrite(w, err)
	}
	return p.endAppend(nil, appended, leaderEpoch, AcksAll, now)
}
