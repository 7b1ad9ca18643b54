package controller

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

var faultSeeds = flag.Uint64("seeds", 3, "how many schedules of faults to run")

// Whatever happens to a minority, no acknowledged change is lost and no two nodes disagree on an
// entry. Once the faults stop, every node votes and every replica is in sync again.
func TestRandomFaults(t *testing.T) {
	for seed := range *faultSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			inCluster(t, func(c *cluster) { c.runFaults(rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func (c *cluster) runFaults(random *rand.Rand) {
	members := []int32{1, 2, 3, 4, 5}[:3+2*random.IntN(2)]
	all := append(slices.Clone(members), 9)
	for _, id := range members {
		c.configure(id, both, voters(members...)).snapshotEvery = 5 + random.Uint64N(30)
	}
	c.configure(9, "broker", voters(members...))
	c.start(all...)
	c.awaitServing(all...)
	c.create(1, "t", 4, 3)

	var clients sync.WaitGroup
	created := make([]string, 40)
	pick := func(ids []int32) int32 { return ids[random.IntN(len(ids))] }
	heal := func() {
		for _, id := range all {
			c.reconnect(id)
			c.hosts[id].store.delay.Store(0)
			c.hosts[id].store.thaw()
			if !slices.Contains(c.running(), id) {
				c.start(id)
			}
		}
	}
	for step := range created {
		via := c.hosts[pick(c.running())].Node
		clients.Go(func() {
			name := fmt.Sprint("topic-", step)
			resp, _, err := via.Admin(context.Background(), createRequest(name, 1, 1))
			if err == nil && resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode == 0 {
				created[step] = name
			}
		})
		time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond)
		switch victim := pick(c.running()); random.IntN(11) {
		case 0, 1:
			c.kill(victim)
			if len(c.running()) == 0 || random.IntN(2) == 0 {
				c.start(victim)
			}
		case 2:
			c.isolate(victim)
		case 3:
			c.network.cutLink(victim, pick(all))
			c.network.restoreLink(victim, victim)
		case 4:
			c.hosts[victim].store.delay.Store(int64(random.IntN(300)) * int64(time.Millisecond))
		case 5:
			c.kill(c.running()...)
			c.start(all...)
		case 6: // a disk is lost only while all the others are good
			heal()
			c.awaitVoters(members...)
			c.kill(victim)
			c.wipe(victim)
			c.start(victim)
		case 7:
			c.hosts[victim].store.hang()
			time.Sleep(time.Duration(random.IntN(10_000)) * time.Millisecond)
		default:
			heal()
		}
		time.Sleep(time.Duration(random.IntN(1<<random.IntN(11))) * time.Millisecond)
	}
	heal()
	clients.Wait()
	c.awaitVoters(members...)
	c.awaitServing(all...)
	c.awaitFullISRs()
	created = slices.DeleteFunc(created, func(name string) bool { return name == "" })
	if len(created) == 0 {
		c.t.Error("no request succeeded")
	}
	c.within(time.Second, "every acknowledged topic exists", c.everywhere(all, func(m *metadata.Image) bool {
		return !slices.ContainsFunc(created, func(name string) bool { return m.Topic(name) == nil })
	}))
}
