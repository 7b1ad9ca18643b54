package controller

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

func (c *cluster) addVoter(via, id int32) error {
	req := &kmsg.AddRaftVoterRequest{
		TimeoutMillis: 5000, VoterID: id, VoterDirectoryID: c.hosts[id].directory,
		Listeners: []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: c.hosts[id].name, Port: 9093}},
	}
	return kerr.ErrorForCode(c.admin(via, req).(*kmsg.AddRaftVoterResponse).ErrorCode)
}

func (c *cluster) removeVoter(via, id int32) error {
	req := &kmsg.RemoveRaftVoterRequest{VoterID: id, VoterDirectoryID: c.hosts[id].directory}
	return kerr.ErrorForCode(c.admin(via, req).(*kmsg.RemoveRaftVoterResponse).ErrorCode)
}

func (c *cluster) describeQuorum(via int32, topic string) *kmsg.DescribeQuorumResponse {
	return c.admin(via, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}).(*kmsg.DescribeQuorumResponse)
}

func (c *cluster) expect(got error, want *kerr.Error) {
	c.t.Helper()
	if !errors.Is(got, want) {
		c.t.Errorf("got %v, want %s", got, want.Message)
	}
}

func TestEachDiskInTurnCanBeWiped(t *testing.T) {
	inTrio(t, func(c *cluster) {
		for _, id := range []int32{c.leader(), 1, 2, 3} {
			c.kill(id)
			c.wipe(id)
			c.start(id)
			c.awaitVoters(1, 2, 3)
			c.awaitServing(1, 2, 3)
			c.awaitFullISRs()
		}
		c.logged("replacing a voter's lost disk")
		c.kill(1, 2, 3)
		c.start(2, 3)
		c.awaitServing(2, 3)
	})
}

func TestControllerThatIsWipedFasterThanItIsMissedRejoins(t *testing.T) {
	inTrio(t, func(c *cluster) {
		id := c.leader()
		c.isolate(id) // nobody must see its connections close
		c.kill(id)
		c.wipe(id)
		c.start(id)
		c.reconnect(id)
		c.within(2*time.Second, "it registers", func() bool { return c.hosts[id].epoch.Load() != 0 })
		c.awaitVoters(1, 2, 3)
	})
}

// The wiped node acknowledged the entry, and must not now help a node without it to lead.
func TestWipedVoterCannotVoteAnEntryAway(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader := c.leader()
		behind, wiped := c.others(leader)[0], c.others(leader)[1]
		c.kill(behind)
		c.create(leader, "precious", 1, 1)
		c.kill(leader, wiped)
		c.wipe(wiped)
		c.start(behind, wiped)
		time.Sleep(20 * time.Second)
		if id := c.hosts[behind].Status().LeaderID; id >= 0 {
			t.Fatalf("node %d leads without the entry", id)
		}
		c.start(leader)
		c.awaitVoters(1, 2, 3)
		c.within(time.Second, "the topic is everywhere",
			c.everywhere(c.running(), func(m *metadata.Image) bool { return m.Topic("precious") != nil }))
	})
}

func TestReplacedDiskThatComesBackRejoins(t *testing.T) {
	inTrio(t, func(c *cluster) {
		h := c.hosts[c.follower()]
		old := h.disk
		c.kill(h.id)
		c.wipe(h.id)
		c.start(h.id)
		c.awaitVoters(1, 2, 3)
		c.kill(h.id)
		h.disk = old
		c.start(h.id)
		c.awaitVoters(1, 2, 3)
		c.awaitServing(1, 2, 3)
	})
}

func TestRunningVoterIsNotDisplacedByASecondProcessWithItsID(t *testing.T) {
	inTrio(t, func(c *cluster) {
		term := c.hosts[1].Status().Term
		for i, id := range []string{"1", "2"} {
			c.configure(int32(4+i), "controller", bootstrap(1, 2, 3)).settings["node.id"] = id
			c.start(int32(4 + i))
		}
		time.Sleep(10 * time.Second)
		c.awaitVoters(1, 2, 3)
		if now := c.hosts[1].Status().Term; now != term {
			t.Errorf("the term went from %d to %d", term, now)
		}
	})
}

func TestSingleNodeWithDataGrowsToThreeVoters(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.startAlone()
		c.create(1, "t", 1, 1)
		c.create(1, config.OffsetsTopic, -1, -1)
		c.stop(1)
		for _, id := range []int32{1, 2, 3} {
			c.configure(id, both, voters(1, 2, 3))
		}
		c.start(2, 3)
		c.expectNoCluster(2, 3)
		c.start(1)
		c.awaitVoters(1, 2, 3)
		c.within(5*time.Second, "the offsets have three replicas", func() bool {
			return len(c.hosts[2].image().Topic(config.OffsetsTopic).Partition(0).ISR) == 3
		})
		c.kill(1)
		c.create(2, "after", 1, 2)
		c.expect(c.tryCreate(3, "t", 1, 1), kerr.TopicAlreadyExists)
	})
}

func TestVoterWhoseSettingsNameOnlyItselfWarns(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.form(1)
		settings := bootstrap(1)
		settings["controller.quorum.auto.join.enable"] = "true"
		c.configure(2, "controller", settings)
		c.start(2)
		c.awaitVoters(1, 2)
		c.logged("on=1", "would found a second cluster")
	})
}

func TestVotersAreAddedAndRemoved(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "controller", bootstrap(2))
		c.expect(c.addVoter(1, 4), kerr.RequestTimedOut)
		c.start(4)
		time.Sleep(3 * time.Second)
		c.awaitVoters(1, 2, 3)
		c.must(c.addVoter(2, 4))
		c.awaitVoters(1, 2, 3, 4)
		c.expect(c.addVoter(2, 4), kerr.DuplicateVoter)

		leader := c.leader()
		rest := c.others(leader)
		c.must(c.removeVoter(leader, leader))
		c.expect(c.removeVoter(leader, leader), kerr.VoterNotFound)
		// Its settings still ask for a vote. It goes on as a broker, also after losing its disk.
		for _, lose := range []func(){func() {}, func() { c.wipe(leader) }} {
			c.awaitVoters(rest...)
			c.kill(leader)
			lose()
			c.start(leader)
			c.awaitServing(1, 2, 3)
			time.Sleep(3 * time.Second)
		}
		c.awaitVoters(rest...)
		c.must(c.addVoter(leader, leader))
		c.awaitVoters(1, 2, 3, 4)
	})
}

func TestVoterRemovedWhileDownLearnsItAndCanBeAddedAgain(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(3)
		c.must(c.removeVoter(1, 3))
		c.start(3)
		c.awaitServing(1, 2, 3)
		c.awaitVoters(1, 2)
		c.must(c.addVoter(3, 3))
		c.awaitVoters(1, 2, 3)
		c.kill(1)
		c.create(3, "after", 1, 1)
	})
}

func TestVoterRemovedWhileItsWipedDiskCatchesUpStaysRemoved(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, wiped := c.leader(), c.follower()
		c.kill(wiped)
		c.wipe(wiped)
		c.hosts[wiped].store.delay.Store(int64(100 * time.Millisecond))
		c.start(wiped)
		c.within(10*time.Second, "it learns", func() bool { return c.logs.Count("adding a learner") > 0 })
		anyDisk := &kmsg.RemoveRaftVoterRequest{VoterID: wiped}
		c.must(kerr.ErrorForCode(c.admin(leader, anyDisk).(*kmsg.RemoveRaftVoterResponse).ErrorCode))
		time.Sleep(time.Minute)
		if c.logs.Count("replacing a voter's lost disk") > 0 {
			t.Fatal("the removal came too late to show anything")
		}
		c.awaitVoters(c.others(wiped)...)
	})
}

func TestRemovalThatWouldEndTheQuorumIsRefused(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(3)
		time.Sleep(2 * time.Second)
		c.expect(c.removeVoter(1, 2), kerr.InvalidRequest)
		c.must(c.removeVoter(1, 3))
		c.must(c.removeVoter(1, 1))
		c.expect(c.removeVoter(1, 2), kerr.InvalidRequest)
		c.kill(1)
		c.create(2, "alone", 1, 1)
	})
}

func TestVoterRequestsAreChecked(t *testing.T) {
	inTrio(t, func(c *cluster) {
		for want, req := range map[*kerr.Error]*kmsg.RemoveRaftVoterRequest{
			kerr.InconsistentClusterID: {ClusterID: new("other"), VoterID: 1},
			kerr.InvalidRequest:        {VoterID: -1},
			kerr.VoterNotFound:         {VoterID: 1, VoterDirectoryID: [16]byte{1}},
		} {
			c.expect(kerr.ErrorForCode(c.admin(2, req).(*kmsg.RemoveRaftVoterResponse).ErrorCode), want)
		}
	})
}

func TestDescribeQuorumShowsVotersObserversAndLag(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3))
		c.start(4)
		c.awaitServing(4)
		leader, dead := c.leader(), c.follower()
		c.kill(dead)
		time.Sleep(time.Second)

		resp := c.describeQuorum(4, metadataTopic)
		p := resp.Topics[0].Partitions[0]
		if p.LeaderID != leader || p.HighWatermark != int64(c.hosts[leader].image().Index()) ||
			len(p.CurrentVoters) != 3 || len(p.Observers) != 1 || resp.Nodes[2].Listeners[0].Host != "node3" {
			t.Fatalf("got %+v", resp)
		}
		for _, r := range slices.Concat(p.CurrentVoters, p.Observers) {
			lags, stale := r.LogEndOffset < p.HighWatermark, time.Now().UnixMilli()-r.LastCaughtUpTimestamp >= 1000
			if isDead := r.ReplicaID == dead; lags != isDead || stale != isDead ||
				r.ReplicaDirectoryID != c.hosts[r.ReplicaID].directory {
				t.Errorf("with node %d dead: %+v", dead, r)
			}
		}
		other := c.describeQuorum(4, "t").Topics[0].Partitions[0]
		c.expect(kerr.ErrorForCode(other.ErrorCode), kerr.UnknownTopicOrPartition)
	})
}

// A refusal waits for a majority to confirm the leadership, and the voter that was asked may be gone by then.
func TestARefusalIsAnsweredWhileTheLastOtherVoterIsRemoved(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader := c.leader()
		for _, id := range c.others(leader) {
			removed := make(chan error, 1)
			go func() {
				time.Sleep(latency)
				removed <- c.removeVoter(leader, id)
			}()
			for len(removed) == 0 {
				c.expect(c.tryCreate(leader, "t", 1, 1), kerr.TopicAlreadyExists)
				time.Sleep(latency / 10)
			}
			c.must(<-removed)
		}
		c.create(leader, "after", 1, 1)
	})
}

func TestALeaderThatLosesPowerAsTheLastOtherVoterLeavesCanLeadAgain(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader := c.leader()
		others := c.others(leader)
		c.must(c.removeVoter(leader, others[0]))
		c.hosts[leader].store.delay.Store(int64(100 * time.Millisecond))
		var asking sync.WaitGroup
		asking.Go(func() { _ = c.removeVoter(leader, others[1]) })
		c.within(time.Second, "both have left", func() bool { return c.logs.Count("no longer a member") == 2 })
		c.kill(leader)
		asking.Wait()
		c.start(leader)
		c.awaitServing(1, 2, 3)
		c.create(leader, "after", 1, 1)
	})
}

// An operator who sees every voter running may take the next one down.
func TestAVoterThatRestartsWithANewDiskIsNotReportedAsRunningOnItsOldOne(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, wiped := c.leader(), c.follower()
		describe := func() kmsg.DescribeQuorumResponseTopicPartitionReplicaState {
			return c.describeQuorum(leader, metadataTopic).Topics[0].Partitions[0].CurrentVoters[wiped-1]
		}
		oldDisk := describe().ReplicaDirectoryID
		c.stop(wiped)
		c.wipe(wiped)
		c.start(wiped)
		c.awaitServing(wiped)
		if voter := describe(); voter.ReplicaDirectoryID == oldDisk && voter.LastFetchTimestamp >= 0 {
			t.Errorf("the lost disk is described as %+v", voter)
		}
	})
}
