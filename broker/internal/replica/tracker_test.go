package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

func TestAnAdditionCountsWhenProposedAndARemovalWhenConfirmed(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.SetISR(1, 2)
		f.fetch(0, 2, 3)
		f.wantProposals("[[1 2 3]]")
		f.Append(0)
		f.fetch(1, 2)
		time.Sleep(2 * maxLag)
		f.wantHighWatermark(0) // the controller may have added 3, and could elect it

		f.SetISR(1, 2, 3)
		time.Sleep(2 * maxLag)
		f.wantProposals("[[1 2]]")
		f.wantHighWatermark(0)
		f.SetISR(1, 2)
		f.wantHighWatermark(1)
	})
}

func TestAProposalIsRepeatedUntilAnsweredAndNeverCancelled(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.SetISR(1, 2)
		f.Answer(kerr.RequestTimedOut)
		f.fetch(0, 2, 3)
		f.wantProposals("[[1 2 3]]")
		f.changeBroker(3, func(b *metadata.Broker) { b.Fenced = true })
		f.Answer(kerr.IneligibleReplica)
		time.Sleep(time.Second)
		f.wantProposals("[[1 2 3] [1 2]]")

		f.Append(0)
		f.fetch(1, 2)
		f.wantHighWatermark(0) // the attempt that timed out may yet arrive
		f.SetISR(1, 2)
		f.wantHighWatermark(1)
	})
}

func TestANewLeaderTrustsNoFetchFromAnEarlierLeaderEpoch(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.fetch(1, 2)
		f.Elect(1)
		f.fetch(1, 3)
		f.wantHighWatermark(0)
		time.Sleep(maxLag / 2)
		f.wantProposals("[]") // its lag counts from the election
		f.fetch(1, 2)
		f.wantHighWatermark(1)
	})
}

func TestJoiningTakesAllThatTheLeaderHeldWhenElected(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.SetISR(1, 2)
		f.Elect(1)
		f.fetch(0, 3) // at the high watermark, which the last leader may have passed
		f.wantProposals("[]")
		f.fetch(1, 3)
		f.wantProposals("[[1 2 3]]")
	})
}

func TestJoiningTakesDroppingWhatWasDeleted(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.SetISR(1, 2)
		f.Append(0)
		f.fetch(1, 2)
		_, err := f.p.DeleteBefore(1)
		f.wantErr(err, nil)
		f.fetch(1, 3)
		f.wantProposals("[]")

		at := f.at(1)
		at.LogStart = 1
		_, err = f.read(follower(3), at)
		f.wantErr(err, nil)
		f.wantProposals("[[1 2 3]]")
	})
}

func TestDeletingRecordsWaitsForADeadReplicaThatCouldBeElected(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.fetch(1, 2, 3)
		for _, id := range []int32{2, 3} {
			f.changeBroker(id, func(b *metadata.Broker) { b.Fenced = true })
		}
		f.Change(func(p *metadata.Partition) { p.ISR, p.ELR = []int32{1}, []int32{2} })
		pending, err := f.p.DeleteBefore(1)
		f.wantErr(err, nil)
		done := later(func() error { _, err := f.p.AwaitDeleted(f.t.Context(), pending); return err })
		if len(done) > 0 {
			f.t.Fatal("answered while electing broker 2 would bring the records back")
		}
		f.Change(func(p *metadata.Partition) { p.ELR = nil })
		f.wantErr(<-done, nil)
	})
}

func TestAFollowerThatLeftTheISRMustFetchAgainToRejoin(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.fetch(0, 2, 3)
		f.SetISR(1, 2)
		f.Append(0)
		f.fetch(1, 2)
		f.wantHighWatermark(1)
		time.Sleep(maxLag)
		f.wantProposals("[]")
	})
}

func TestOnlyTheCurrentProcessOfAServingBrokerJoins(t *testing.T) {
	for name, change := range map[string]func(*metadata.Broker){
		"fenced":        func(b *metadata.Broker) { b.Fenced = true },
		"shutting down": func(b *metadata.Broker) { b.ShuttingDown = true },
		"restarted":     func(b *metadata.Broker) { b.Epoch = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			with(t, nil, func(f *fixture) {
				f.SetISR(1, 2)
				f.changeBroker(3, change)
				if _, err := f.read(follower(3), f.at(0)); name == "restarted" {
					f.wantErr(err, kerr.NotLeaderForPartition)
				}
				f.wantProposals("[]")
				f.Append(0)
				f.fetch(1, 2)
				f.wantHighWatermark(1) // nor does it hold anyone up
			})
		})
	}
}

func TestAFollowerThatHasCaughtUpIsWaitedForUntilItCanBeProposedOrLagsAgain(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Change(func(p *metadata.Partition) { p.ISR, p.MinISR = []int32{1}, 1 })
		f.fetch(0, 2, 3)
		f.wantProposals("[[1 2]]") // one at a time
		f.Append(0)
		f.fetch(1, 2)
		f.wantHighWatermark(0)
		time.Sleep(maxLag + 10*time.Second)
		f.wantHighWatermark(1)
	})
}

func TestAChangeOfTheISRAloneKeepsWhatTheLeaderKnows(t *testing.T) {
	with(t, nil, func(f *fixture) {
		pending := f.Append(0)
		f.Append(0)
		f.fetch(1, 2)
		f.SetISR(1, 2)
		f.wantAcksSatisfied(pending) // the fetch before the change still counts
		if offsets, err := f.p.LeaderOffsets(replica.AnyEpoch); err != nil || !offsets.HighWatermarkCurrent {
			f.t.Errorf("the leader is at %+v, %v, as if it had just been elected", offsets, err)
		}
	})
}

func TestAFollowerThatKeepsUpUnderLoadNeverLags(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		for offset := range int64(100) {
			f.fetch(offset, 2, 3) // always one behind
			f.Append(0)
			time.Sleep(time.Second)
		}
		f.wantProposals("[]")
	})
}

func TestLagCountsFromTheAppendThatAFollowerMissed(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.fetch(0, 2, 3)
		time.Sleep(10 * maxLag) // an idle partition drops out of the fetches
		f.Append(0)
		time.Sleep(maxLag - time.Second)
		f.fetch(1, 2)
		f.wantProposals("[]")
		time.Sleep(maxLag / 2)
		f.wantProposals("[[1 2]]")
	})
}

func TestIdleFollowersDoNotLagBehindAnAppendThatIsJustEnding(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.fetch(0, 2, 3)
		time.Sleep(10 * maxLag)
		if _, err := f.Replica(0).Log().AppendGuarded(replicatest.Batch(1), log.VerificationGuard{}, 0); err != nil {
			t.Fatal(err)
		}
		time.Sleep(maxLag / 2)
		f.wantProposals("[]")
	})
}

func TestTimeSpentWaitingForTheLeaderIsNotLag(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		began := time.Now()
		f.BeginRead(2, began)
		f.BeginRead(3, began)
		time.Sleep(maxLag)
		f.BeginRead(2, time.Now()) // for another of its log directories
		f.EndRead(2, time.Now())
		time.Sleep(maxLag * 3 / 4)
		f.EndRead(2, began)
		f.EndRead(3, began)
		time.Sleep(maxLag / 2)
		f.wantProposals("[]")
	})
}

func TestAReadThatHangsKeepsAFollowerInTheISRHoweverShortTheLagTimeIs(t *testing.T) {
	with(t, map[string]string{"replica.lag.time.max.ms": "1000"}, func(f *fixture) {
		for range 4 { // a broker that has just started removes no follower
			time.Sleep(500 * time.Millisecond)
			f.fetch(0, 2)
			f.fetch(0, 3)
		}
		f.Append(0)
		time.Sleep(400 * time.Millisecond)
		f.BeginRead(2, time.Now())
		f.BeginRead(3, time.Now())
		time.Sleep(time.Second)
		f.wantProposals("[]")
	})
}

func TestAReadThatNeverEndsKeepsAFollowerInTheISROnlyForAWhile(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.fetch(1, 3)
		f.BeginRead(2, time.Now())
		time.Sleep(2*maxLag + 10*time.Second)
		f.wantProposals("[[1 3]]")
	})
}

func TestAFrozenHighWatermarkDoesNotLetASlowFollowerIn(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.SetISR(1)
		f.fetch(0, 2)
		f.wantProposals("[]")
		f.fetch(1, 2)
		f.wantProposals("[[1 2]]")
	})
}

func TestALeaderWithoutFollowersWithdrawsForAnEligibleReplica(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Change(func(p *metadata.Partition) { p.ISR, p.ELR = []int32{1}, []int32{2} })
		time.Sleep(maxLag / 2)
		f.wantResignations("[]")
		time.Sleep(maxLag)
		f.wantResignations("[false]")
		f.changeBroker(2, func(b *metadata.Broker) { b.Fenced = true })
		time.Sleep(maxLag)
		f.wantResignations("[]")
	})
}

func TestAnUncleanlyElectedLeaderReportsThatItServes(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Change(func(p *metadata.Partition) { p.LeaderEpoch, p.ISR, p.Recovering = 1, []int32{1}, true })
		f.wantProposals("[[1]]")
	})
}
