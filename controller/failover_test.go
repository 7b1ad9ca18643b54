package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// The limits in these tests are on fake time, so they bound the timers and not the machine.
func TestFailover(t *testing.T) {
	kill := func(c *cluster, id int32) { c.kill(id) }
	pause := func(c *cluster, id int32) { c.isolate(id) }
	for _, tt := range []struct {
		name   string
		victim func(*cluster) int32
		fault  func(*cluster, int32)
		limit  time.Duration
		reason string
	}{
		{"a broker dies", (*cluster).follower, kill, 20 * time.Millisecond, "its process is gone"},
		{"the controller dies", (*cluster).leader, kill, 100 * time.Millisecond, "the leader's process is gone"},
		{"a broker freezes", (*cluster).follower, pause, 800 * time.Millisecond, "and its peers"},
		{"the controller freezes", (*cluster).leader, pause, 1200 * time.Millisecond, "leader stopped answering"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			inTrio(t, func(c *cluster) {
				c.configure(4, "broker", bootstrap(1, 2, 3))
				c.start(4)
				c.awaitServing(1, 2, 3, 4)
				time.Sleep(1234 * time.Millisecond)
				victim := tt.victim(c)
				tt.fault(c, victim)
				c.within(tt.limit, "all know the new leaders", c.everywhere(c.others(victim), ledWithout(victim)))
				c.logged(tt.reason)
				c.logged("changed partition leaders", fmt.Sprintf("broker %d failed", victim))
				c.logged("changed in-sync replicas", fmt.Sprintf("broker %d failed", victim))
			})
		})
	}
}

// Between the reply to one heartbeat and the arrival of the next, none is parked.
func TestADeathIsNoticedAtOnceWhereverItFallsBetweenHeartbeats(t *testing.T) {
	for delay := time.Duration(0); delay <= 3*latency; delay += latency / 2 {
		inTrio(t, func(c *cluster) {
			time.Sleep(time.Second)
			victim := c.hosts[c.follower()]
			for last := victim.LastContact(); victim.LastContact().Equal(last); {
				time.Sleep(latency / 2)
			}
			time.Sleep(victim.cfg.BrokerHeartbeatInterval + delay) // around the next reply
			c.kill(victim.id)
			c.within(20*time.Millisecond, fmt.Sprint("its partitions move, with a delay of ", delay),
				c.everywhere(c.running(), ledWithout(victim.id)))
		})
	}
}

func TestBrokerRejoinsAndTakesItsPartitionsBackOnlyAfterAWhile(t *testing.T) {
	inTrio(t, func(c *cluster) {
		victim := c.follower()
		c.kill(victim)
		c.start(victim)
		c.awaitServing(1, 2, 3)
		c.awaitFullISRs()
		preferred := c.everywhere(c.running(),
			allPartitions(func(p *metadata.Partition) bool { return p.Leader == p.Replicas[0] }))
		time.Sleep(4 * time.Second)
		if preferred() {
			t.Error("it leads again at once")
		}
		c.within(3*time.Second, "the preferred replicas lead", preferred)
	})
}

// A leader that its followers cannot reach still follows them well, and sends its heartbeats.
func TestLeaderThatGaveUpIsNotPutBackAtOnce(t *testing.T) {
	inTrio(t, func(c *cluster) {
		time.Sleep(10 * time.Second) // in good health
		topic := c.hosts[1].image().Topic("t")
		old := topic.Partition(0).Leader
		leads := c.everywhere(c.running(), func(m *metadata.Image) bool { return m.Topic("t").Partition(0).Leader == old })
		_, err := c.hosts[old].Withdraw(c.t.Context(), []PartitionID{{TopicID: topic.ID}})
		c.must(err)
		time.Sleep(5 * time.Second)
		c.awaitFullISRs()
		if leads() {
			c.t.Error("it leads again at once")
		}
	})
}

// undisturbed fails the test if a partition changes while f runs or in the seconds after it.
func (c *cluster) undisturbed(f func()) {
	c.t.Helper()
	f()
	time.Sleep(3 * time.Second)
	if !c.everywhere(c.running(), allPartitions(func(p *metadata.Partition) bool { return p.Epoch == 0 }))() {
		c.t.Error("a leader or an ISR changed")
	}
}

func TestHiccupsChangeNothing(t *testing.T) {
	inTrio(t, func(c *cluster) {
		term := c.hosts[1].Status().Term
		c.undisturbed(func() {
			for i := range int32(30) {
				c.isolate(1 + i%3)
				time.Sleep(250 * time.Millisecond)
				c.reconnect(1 + i%3)
				time.Sleep(330 * time.Millisecond)
			}
		})
		if now := c.hosts[1].Status().Term; now != term {
			t.Errorf("the term went from %d to %d", term, now)
		}
	})
}

func TestSlowMetadataDisksCostNoHeartbeatAndNoElection(t *testing.T) {
	inTrio(t, func(c *cluster) {
		term := c.hosts[1].Status().Term
		for _, h := range c.hosts {
			h.store.delay.Store(int64(900 * time.Millisecond))
		}
		c.undisturbed(func() {
			for i := range 5 {
				c.create(c.follower(), fmt.Sprint("slow-", i), 1, 1)
			}
		})
		if now := c.hosts[1].Status().Term; now != term {
			t.Errorf("the term went from %d to %d", term, now)
		}
	})
}

func TestElectionFinishesOnSlowDisks(t *testing.T) {
	inTrio(t, func(c *cluster) {
		for _, h := range c.hosts {
			h.store.delay.Store(int64(400 * time.Millisecond))
		}
		old := c.leader()
		c.kill(old)
		c.within(8*time.Second, "new leaders", c.everywhere(c.running(), ledWithout(old)))
	})
}

func TestNewControllerFencesNobodyWhoLives(t *testing.T) {
	inCluster(t, func(c *cluster) {
		for id := range int32(3) {
			c.configure(id, "controller", voters(0, 1, 2))
			c.configure(10+id, "broker", voters(0, 1, 2))
			c.start(id, 10+id)
		}
		c.awaitServing(10, 11, 12)
		c.create(10, "t", 3, 3)
		c.undisturbed(func() {
			for range 3 {
				old := c.leader()
				c.kill(old)
				time.Sleep(time.Second)
				c.start(old)
				time.Sleep(time.Second)
				old = c.leader()
				c.isolate(old)
				time.Sleep(5 * time.Second)
				c.reconnect(old)
				time.Sleep(time.Second)
			}
		})
	})
}

func TestBrokerThatItsPeersReachKeepsItsPartitionsForTheWholeSession(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, victim := c.leader(), c.follower()
		c.undisturbed(func() {
			c.sever(leader, victim)
			time.Sleep(2 * time.Second)
		})
		c.within(1500*time.Millisecond, "the session ends", c.everywhere([]int32{leader}, ledWithout(victim)))
		c.logged("sent no heartbeat for 6s")
		if c.leader() != leader {
			t.Error("one voter that lost contact deposed the controller")
		}
	})
}

func TestControllerCutOffFromMostBrokersWaitsForTheSession(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.form(1)
		for _, id := range []int32{2, 3} {
			c.configure(id, "broker", voters(1))
			c.start(id)
		}
		c.awaitServing(1, 2, 3)
		c.create(1, "t", 3, 3)
		c.undisturbed(func() {
			c.isolate(1)
			time.Sleep(4 * time.Second)
			c.reconnect(1)
		})
	})
}

func TestSuspectKeepsThePartitionsThatNobodyElseCanLead(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.create(1, "single", 3, 1)
		h, victim := c.hosts[c.leader()], c.follower()
		leaderless := func() bool {
			return slices.ContainsFunc([]int32{0, 1, 2}, func(i int32) bool {
				return h.image().Topic("single").Partition(i).Leader < 0
			})
		}
		c.isolate(victim)
		c.within(time.Second, "the replicated partitions move", c.everywhere(c.others(victim), ledWithout(victim)))
		time.Sleep(4 * time.Second)
		if leaderless() {
			t.Error("a suspicion took a partition offline")
		}
		c.within(2*time.Second, "the session ends", leaderless)
		c.reconnect(victim)
		c.within(2*time.Second, "it leads again", func() bool { return !leaderless() })
	})
}

func TestTwoSuspectsDoNotHandALeadershipBackAndForth(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3))
		c.configure(5, "broker", voters(1, 2, 3))
		c.start(4, 5)
		c.awaitServing(4, 5)
		req := createRequest("shared", -1, -1)
		req.Topics[0].Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("2")}}
		req.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{4, 5}}}
		c.admin(1, req)
		c.create(1, "single", 5, 1)
		c.isolate(4)
		c.isolate(5)
		time.Sleep(4 * time.Second)
		c.logged("keeps only the partitions")
		if epoch := c.hosts[1].image().Topic("shared").Partition(0).LeaderEpoch; epoch > 2 {
			t.Errorf("the leader changed %d times", epoch)
		}
		back := 9 - c.hosts[1].image().Topic("shared").Partition(0).Leader
		c.reconnect(back)
		c.within(time.Second, "the one that is back takes over", func() bool {
			return c.hosts[1].image().Topic("shared").Partition(0).Leader == back
		})
	})
}

func TestControlledShutdownMovesLeadersAndTheQuorumFirst(t *testing.T) {
	inTrio(t, func(c *cluster) {
		for range 3 {
			victim, began := c.leader(), time.Now()
			c.must(c.hosts[victim].leave(c.t.Context()))
			c.hosts[victim].TransferLeadership(c.t.Context())
			if took := time.Since(began); took > 50*time.Millisecond {
				t.Errorf("leaving took %v", took)
			}
			if !c.everywhere(c.running(), ledWithout(victim))() || c.hosts[victim].Status().LeaderID == victim {
				t.Fatalf("node %d still leads something", victim)
			}
			c.stop(victim)
			c.start(victim)
			c.awaitServing(1, 2, 3)
			c.awaitFullISRs()
		}
		if logs := c.logs.String(); strings.Contains(logs, "level=WARN") {
			t.Error("a rolling restart logged a warning")
		}
	})
}

func TestAfterEveryReplicaCrashedTheLongestLogLeads(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(1, 2, 3)
		c.hosts[1].logEnd, c.hosts[2].logEnd, c.hosts[3].logEnd = 10, 20, 30
		c.start(1, 2)
		c.awaitServing(1, 2)
		time.Sleep(10 * time.Second)
		if !allPartitions(func(p *metadata.Partition) bool { return p.Leader < 0 })(c.hosts[1].image()) {
			t.Fatal("a leader was chosen without the third log")
		}
		c.start(3)
		c.within(100*time.Millisecond, "the longest log leads", c.everywhere(c.running(),
			allPartitions(func(p *metadata.Partition) bool { return p.Leader == 3 })))
	})
}

func TestAReplicaThatCouldNotReadItsLogIsAskedAgain(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(1, 2, 3)
		c.hosts[1].logEnd, c.hosts[2].logEnd = 10, 20
		c.hosts[3].logState.Store(uint32(LogUnreadable))
		c.start(1, 2, 3)
		time.Sleep(10 * time.Second)
		if !allPartitions(func(p *metadata.Partition) bool { return p.Leader < 0 })(c.hosts[1].image()) {
			t.Fatal("a leader was chosen without the third log")
		}
		c.logged("logs that they can read", "brokers=[3]")
		c.hosts[3].logState.Store(uint32(LogLost))
		c.within(2*time.Second, "the longest log leads", c.everywhere(c.running(),
			allPartitions(func(p *metadata.Partition) bool { return p.Leader == 2 })))
	})
}

func TestAReplicaThatIsStillOpeningIsAskedAgainSoon(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(1, 2, 3)
		c.hosts[3].logEnd = 10
		c.hosts[3].logState.Store(uint32(LogUnreadable))
		c.start(1, 2, 3)
		c.awaitServing(1, 2, 3)
		time.Sleep(50 * time.Millisecond)
		c.hosts[3].logState.Store(uint32(LogReadable))
		c.within(150*time.Millisecond, "the longest log leads", c.everywhere(c.running(),
			allPartitions(func(p *metadata.Partition) bool { return p.Leader == 3 })))
	})
}

func TestBrokerIsFencedUntilItHasActedOnItsRegistration(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3)).applyDelay = 2 * time.Second
		c.start(4)
		time.Sleep(1900 * time.Millisecond)
		if b := c.hosts[1].image().Broker(4); b == nil || !b.Fenced {
			t.Fatalf("broker 4 is %+v", b)
		}
		c.awaitServing(4)
	})
}

func TestSecondProcessWithANodeIDWaitsForTheFirstToFail(t *testing.T) {
	inTrio(t, func(c *cluster) {
		first := c.configure(4, "broker", voters(1, 2, 3))
		c.start(4)
		c.awaitServing(4)
		second := c.configure(5, "broker", voters(1, 2, 3))
		second.settings["node.id"] = "4"
		c.start(5)
		time.Sleep(10 * time.Second)
		if second.epoch.Load() != 0 || first.Err() != nil {
			t.Fatalf("the second registered as %d; the first has %v", second.epoch.Load(), first.Err())
		}
		c.logged("another process running with this node.id")
		c.isolate(4)
		c.within(2*time.Second, "the second registers", func() bool { return second.epoch.Load() != 0 })
		c.reconnect(4)
		c.awaitFailure(4, "another process has taken node.id 4")
	})
}

func TestDelayedRegistrationOfADeadProcessIsRefused(t *testing.T) {
	inTrio(t, func(c *cluster) {
		h := c.hosts[c.follower()]
		delayed := registerBrokerCall{Broker: *h.image().Broker(h.id), PreviousEpoch: -1}
		c.kill(h.id)
		c.start(h.id)
		c.awaitServing(1, 2, 3)
		if epoch, err := forward(c.t.Context(), h.Node, callTimeout, delayed); err == nil {
			t.Errorf("it registered with epoch %d", epoch)
		}
	})
}

func TestUnregisteredBrokerStops(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3))
		c.start(4)
		c.awaitServing(4)
		c.admin(1, &kmsg.UnregisterBrokerRequest{BrokerID: 4})
		c.awaitFailure(4, "unregistered")
	})
}
