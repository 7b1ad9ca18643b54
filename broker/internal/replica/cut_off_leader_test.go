package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
)

func (f *fixture) leaveOnlyAnEligibleReplica() {
	f.Change(func(p *metadata.Partition) { p.ISR, p.ELR = []int32{1}, []int32{2} })
}

func TestAnEligibleReplicaHasTheWholeLagTimeFromWhenItRuns(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.changeBroker(2, func(b *metadata.Broker) { b.Fenced = true })
		f.leaveOnlyAnEligibleReplica()
		time.Sleep(3 * maxLag)
		f.changeBroker(2, func(b *metadata.Broker) { b.Fenced = false })
		time.Sleep(maxLag - time.Second)
		f.wantResignations("[]")

		f.changeBroker(2, func(b *metadata.Broker) { b.Epoch++ }) // it restarted between two scans
		time.Sleep(maxLag - time.Second)
		f.wantResignations("[]")
		time.Sleep(maxLag / 2)
		f.wantResignations("[false]")
	})
}

func TestALeaderWaitsForAnEligibleReplicaThatFetches(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.leaveOnlyAnEligibleReplica()
		for range 10 {
			f.BeginRead(2, time.Now())
			f.EndRead(2, time.Now())
			f.wantErr(f.p.Writable(replica.AnyEpoch, replica.AcksAll), kerr.NotEnoughReplicas)
			time.Sleep(maxLag / 2)
		}
		f.wantResignations("[]")
		time.Sleep(maxLag)
		f.wantResignations("[false]")
	})
}

func TestALeaderThatIsCutOffKeepsAcknowledgedRecordsUntilItRefusesWrites(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.leaveOnlyAnEligibleReplica()
		_, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
		f.wantErr(err, nil)
		time.Sleep(5 * maxLag)
		f.wantResignations("[]")

		_, err = f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksAll, time.Now())
		f.wantErr(err, kerr.NotEnoughReplicas)
		time.Sleep(maxLag / 2)
		f.wantResignations("[false]")
	})
}
