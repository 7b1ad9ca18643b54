package replica_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

func (f *fixture) setBalancingRate(bytesPerSecond int) {
	f.Commit(&metadata.SetBrokerSettings{ID: metadata.AllBrokers, Settings: map[string]string{
		"ottla.balance.bytes.per.second": strconv.Itoa(bytesPerSecond),
	}})
}

// rebuildOn makes a broker's replica one that the controller has just added.
func (f *fixture) rebuildOn(id int32, isr ...int32) {
	f.Change(func(p *metadata.Partition) { p.ISR, p.Adding, p.Move = isr, []int32{id}, metadata.MoveRebuild })
}

// copyOne reports whether the leader sends broker 3 the batch at offset.
func (f *fixture) copyOne(offset int64) bool {
	reader := follower(3)
	fetched, err := f.p.Fetch(&reader, replica.Read{FetchState: f.at(offset), MaxBytes: 1, SizeRule: log.AtLeastOneBatch, First: true}, time.Now())
	f.wantErr(err, nil)
	defer fetched.Records.Release()
	return fetched.Records.Length > 0
}

// served returns how many bytes a follower gets from the start of the log.
func (f *fixture) served(id int32) int {
	fetched, _ := f.read(follower(id), f.at(0))
	return fetched.Records.Length
}

// wantOnlyThirdThrottled checks that follower 3 is held to 100 bytes a second, and follower 2 is not.
func (f *fixture) wantOnlyThirdThrottled() {
	f.t.Helper()
	size := f.served(3)
	time.Sleep(time.Duration(size/100-2) * time.Second)
	if size == 0 || f.served(3) > 0 || f.served(2) == 0 {
		f.t.Fatalf("after %d bytes, the wrong follower is held back", size)
	}
	time.Sleep(2 * time.Second)
	if f.served(3) == 0 {
		f.t.Fatal("it is held back for longer than the rate demands")
	}
}

func TestOnlyAFollowerThatIsCatchingUpIsThrottled(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.configure(map[string]string{"leader.replication.throttled.replicas": "0:1"})
		f.Commit(&metadata.SetBrokerSettings{ID: 1, Settings: map[string]string{"leader.replication.throttled.rate": "100"}})
		f.SetISR(1, 2)
		for range 10 {
			f.Append(0)
		}
		f.fetch(10, 2)
		f.wantOnlyThirdThrottled()
	})
}

func TestOnlyAReplicaThatTheControllerAddsHasTheBalancingThrottle(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.setBalancingRate(100)
		f.SetISR(1, 2)
		for range 10 {
			f.Append(0)
		}
		f.fetch(10, 2)
		f.Change(func(p *metadata.Partition) { p.Adding = []int32{3} })
		f.served(3)
		if f.served(3) == 0 {
			f.t.Fatal("a manual move is held back")
		}
		f.Change(func(p *metadata.Partition) { p.Move = metadata.MoveDrain })
		f.wantOnlyThirdThrottled()

		f.Elect(2)
		f.Change(func(p *metadata.Partition) { p.ISR, p.Adding = []int32{2, 3}, []int32{1} })
		f.p.FollowerThrottle().Charge(500, time.Now())
		if delay := f.p.FollowerThrottle().Delay(time.Now()); delay != 4*time.Second {
			f.t.Errorf("after fetching 500 bytes, of which 100 were saved up, it waits for %v", delay)
		}
	})
}

// wantCopyAtTheRate runs a copy that starts 20 records behind, at a rate of one a second, while five
// a second are written. step copies the record at offset, unless a throttle forbids that.
func (f *fixture) wantCopyAtTheRate(write func(), step func(offset, end int64) bool) {
	f.t.Helper()
	var offset, end int64
	seconds := 0
	for records := 20; seconds < 100; records, seconds = 5, seconds+1 {
		for range records {
			write()
			end++
		}
		for offset < end && step(offset, end) {
			offset++
		}
		if offset == end {
			break
		}
		time.Sleep(time.Second)
	}
	if seconds < 17 || seconds > 20 {
		f.t.Errorf("after %d s the copy is at %d of %d", seconds, offset, end)
	}
}

func TestALeaderSendsNewWritesOnTopOfTheBalancingRate(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.setBalancingRate(len(replicatest.Batch(100)))
		f.rebuildOn(3, 1, 2)
		f.wantCopyAtTheRate(func() { f.Append(0) }, func(offset, _ int64) bool { return f.copyOne(offset) })
	})
}

func TestAFollowerFetchesNewWritesOnTopOfTheBalancingRate(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.setBalancingRate(len(replicatest.Batch(1)))
		f.Elect(2)
		f.rebuildOn(1, 2, 3)
		f.wantCopyAtTheRate(func() {}, func(offset, end int64) bool {
			throttle, answer := f.p.FollowerThrottle(), reply(offset, 1, end)
			if throttle.Delay(time.Now()) > 0 {
				return false
			}
			throttle.Charge(len(answer.RecordBatches), time.Now())
			f.wantErr(f.p.Replicate(f.fetchState(), answer), nil)
			return true
		})
		if f.p.FollowerThrottle() != nil {
			f.t.Error("it is still throttled, though the leader's high watermark may now wait for it")
		}
	})
}

func TestACopyThatHoldsBackTheHighWatermarkIsNotThrottled(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.setBalancingRate(1)
		f.rebuildOn(3, 1, 2)
		commit := func(records int) {
			for range records {
				f.Append(0)
			}
			f.fetch(f.p.Status().End, 2)
		}
		commit(2)
		f.copyOne(0) // this uses up minutes of the rate
		commit(3)
		f.fetch(1, 3)
		commit(1)
		if !f.copyOne(5) { // it has all that there was at its last fetch
			f.t.Fatal("the copy is held back")
		}
		commit(1)
		f.wantHighWatermark(6)
	})
}
