package replica

import (
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Guard begins the check that a transactional batch belongs to an ongoing transaction (KIP-890).
// If the guard is Needed, the caller asks the coordinator before it calls AppendGuarded.
func (p *Partition) Guard(claim log.Claim) (log.Guard, error) {
	if err := p.Writable(AnyEpoch, false); err != nil {
		return log.Guard{}, err
	}
	return p.log.Guard(claim)
}

// AppendMarker is Append, to all in-sync replicas, for the marker that ends a transaction.
// bumpsEpoch says that the transaction ran under transaction.version 2.
func (p *Partition) AppendMarker(marker record.Batch, bumpsEpoch bool, tenure int32, now time.Time) (Written, error) {
	p.appendMu.Lock()
	defer p.appendMu.Unlock()
	if err := p.Writable(tenure, true); err != nil {
		return Written{}, err
	}
	appended, err := p.log.AppendMarker(marker, p.state.LeaderEpoch, bumpsEpoch)
	if err != nil {
		return Written{}, p.noteFailure(err)
	}
	return p.announce(appended, true, now), nil
}
