package txn

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestAFatalRefusalWaitsForAWriteThatChangesNothing(t *testing.T) {
	d := newDriver(t)
	d.fails(d.add(Producer{ID: 7}, 0), kerr.InvalidProducerIDMapping)
	equal(t, len(d.log), 1)

	p := d.ok(d.init(nobody))
	before := storedBy(d.state)
	for want, request := range map[error]func() *Result{
		kerr.InvalidTxnState: func() *Result { return d.endAndBump(p, commit) },
		kerr.ProducerFenced:  func() *Result { return d.end(Producer{p.ID, p.Epoch + 1}, commit) },
	} {
		written := len(d.log)
		d.fails(request(), want)
		equal(t, len(d.log), written+1)
		equal(t, storedBy(d.state), before)
	}

	d.refusal = kerr.NotEnoughReplicas
	d.fails(d.endAndBump(p, commit), kerr.NotEnoughReplicas)
	d.fails(d.init(Producer{p.ID, p.Epoch + 1}), kerr.NotEnoughReplicas)
	_, err := d.state.OpenPartitions("unknown", p)
	d.fails(&Result{Err: err}, kerr.NotEnoughReplicas)
}
