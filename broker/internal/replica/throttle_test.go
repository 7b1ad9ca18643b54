package replica_test

import (
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

func TestOnlyAReplicaThatTheControllerAddsHasTheBalancingThrottle(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Commit(&metadata.SetBrokerSettings{ID: metadata.AllBrokers, Settings: map[string]string{
			"ottla.balance.bytes.per.second": "100",
		}})
		f.SetISR(1, 2)
		for range 10 {
			f.Append(0)
		}
		f.fetch(10, 2)
		served := func(id int32) int {
			fetched, _ := f.read(follower(id), f.at(0))
			return fetched.Records.Length
		}
		f.Change(func(p *metadata.Partition) { p.Adding = []int32{3} })
		if served(3); served(3) == 0 {
			f.t.Fatal("a manual move is held back")
		}
		f.Change(func(p *metadata.Partition) { p.Move = metadata.MoveDrain })
		size := served(3)
		time.Sleep(time.Duration(size/100-2) * time.Second)
		if size == 0 || served(3) > 0 || served(2) == 0 {
			f.t.Fatalf("after %d bytes, the wrong follower is held back", size)
		}
		if time.Sleep(2 * time.Second); served(3) == 0 {
			f.t.Fatal("it is held back for longer than the rate demands")
		}

		f.Elect(2)
		f.Change(func(p *metadata.Partition) { p.ISR, p.Adding = []int32{2, 3}, []int32{1} })
		f.p.FollowerThrottle().Charge(500, time.Now())
		if delay := f.p.FollowerThrottle().Delay(time.Now()); delay != 4*time.Second {
			f.t.Errorf("after fetching 500 bytes, of which 100 were saved up, it waits for %v", delay)
		}
	})
}
