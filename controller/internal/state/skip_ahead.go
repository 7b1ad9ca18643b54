package state

import "github.com/ottla-dev/ottla/controller/metadata"

// SkipAhead adds these to the epochs and to the next producer id.
const (
	epochGap      = 1000
	producerIDGap = 1_000_000 * producerIDBlock
)

// SkipAhead is the first decision of a quorum that "ottla recover-quorum" has rebuilt from a minority,
// and whose log may therefore lack the last entries. It moves every partition's epochs, and the producer
// ids, past any that those entries can plausibly have used.
//
// The ISRs may be out of date too, and a leader elected from one would make the other replicas truncate
// the records that it lacks. So SkipAhead fences every broker, and makes every partition wait for a
// [LogComparison] of all its replicas.
func (v View) SkipAhead() Decision {
	d := v.draft()
	for _, b := range v.Image.Brokers() {
		fenced := *b
		fenced.Fenced = true
		d.add(&metadata.PutBroker{Broker: fenced})
	}
	d.add(&metadata.ReserveProducerIDs{Next: v.Image.NextProducerID() + producerIDGap})
	d.reviseAllPartitions("the quorum was rebuilt from a minority", func(r *revision) {
		r.LeaderEpoch += epochGap
		r.Epoch += epochGap
		r.Leader = metadata.NoLeader
		r.ISR, r.ELR = nil, nil
		r.LastKnownELR = r.Replicas
		r.FinalEnd = nil
		r.Awaited = nil
		r.Offline = r.Replicas // until each broker calls Reinstate to say that its log is intact
	})
	d.cancelPendingDeletions()
	return d.Decision
}
