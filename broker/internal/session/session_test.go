package session

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/log"
)

const pollTime = 500 * time.Millisecond

// A client is a consumer, or a follower, with its side of a session.
type client struct {
	t           *testing.T
	cache       *Cache
	replica     int32
	leaderEpoch int32
	lastEpoch   int32 // of its last batch
	maxBytes    int32
	isolation   int8
	id, epoch   int32
	queued      chan struct{}
	last        *session
	rights      Rights
}

// A scenario gets a broker, and a way to connect to it with a replica id.
type scenario func(t *testing.T, b *replicatest.Broker, connect func(replica int32) *client)

func with(t *testing.T, partitions int32, settings map[string]string, test scenario) {
	testkit.Bubble(t, func(t *testing.T) {
		b := replicatest.Start(t, partitions, settings)
		cache := NewCache(b.Cache, b.Manager, nil)
		test(t, b, func(replica int32) *client {
			return &client{t: t, cache: cache, replica: replica, lastEpoch: -1, maxBytes: 1 << 20, queued: make(chan struct{}, 1)}
		})
	})
}

// fetch sends the offsets of the partitions that it names, and describes the reply: the time that
// it took, and each partition with its number of bytes or its error.
func (c *client) fetch(offsets map[int32]int64) string {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionID, req.SessionEpoch = 16, c.id, c.epoch
	req.IsolationLevel = c.isolation
	req.ReplicaState.ID, req.ReplicaState.Epoch = c.replica, 1
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, c.maxBytes, int32(pollTime.Milliseconds())
	topic := kmsg.FetchRequestTopic{TopicID: replicatest.TopicID()}
	for index := range int32(1000) {
		if offset, ok := offsets[index]; ok {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes, p.CurrentLeaderEpoch = index, offset, 1<<20, c.leaderEpoch
			p.LastFetchedEpoch = c.lastEpoch
			topic.Partitions = append(topic.Partitions, p)
		}
	}
	req.Topics = append(req.Topics, topic)

	start := time.Now()
	var f Fetch
	if err := c.cache.Begin(&f, req, c.rights, start); err != nil {
		return err.Message
	}
	if !f.Read(start) {
		f.Wait(c.t.Context(), c.queued)
	}
	reply := []string{time.Since(start).String()}
	c.id = f.Finish(time.Now(), func(entries []*Entry) {
		for _, e := range entries {
			e.Records.Release()
			if e.Err != nil {
				reply = append(reply, fmt.Sprintf("%d:%.20s", e.Partition, e.Err))
			} else {
				reply = append(reply, fmt.Sprintf("%d:%d", e.Partition, e.Records.Length))
			}
			for _, a := range e.Aborted {
				reply = append(reply, fmt.Sprintf("aborted=%d@%d", a.ProducerID, a.First))
			}
		}
	})
	c.epoch, c.last = c.epoch+1, f.session
	return strings.Join(reply, " ")
}

func (c *client) expect(offsets map[int32]int64, want string) {
	c.t.Helper()
	if got := c.fetch(offsets); got != want {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func after(d time.Duration, action func()) { time.AfterFunc(d, action) }

func TestAFollowerIsWokenByAnAppendAndAConsumerByItsCommit(t *testing.T) {
	with(t, 1, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		b.SetISR(1, 2)
		after(100*time.Millisecond, func() { b.Append(0) })
		follower := connect(2)
		go func() {
			follower.expect(map[int32]int64{0: 0}, "100ms 0:173")
			time.Sleep(100 * time.Millisecond)
			follower.expect(map[int32]int64{0: 1}, "500ms 0:0") // only the high watermark is news
		}()
		connect(-1).expect(map[int32]int64{0: 0}, "200ms 0:173")
		time.Sleep(time.Second)
	})
}

func TestOneReplyCarriesAllOfABurst(t *testing.T) {
	for name, test := range map[string]struct {
		end  time.Duration
		want string
	}{
		"at its end":                         {30 * time.Millisecond, "30ms 0:173 1:173"},
		"when the wait ends, if it is stuck": {time.Minute, "500ms 0:173 1:173"},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, 2, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
				c := connect(2)
				c.fetch(map[int32]int64{0: 0, 1: 0})
				var burst replica.Burst
				began := time.Now()
				go func() {
					for index := range int32(2) {
						time.Sleep(10 * time.Millisecond)
						if _, err := burst.Append(b.Replica(index), replicatest.Batch(100), log.VerificationGuard{}, replica.AcksAll, time.Now()); err != nil {
							t.Error(err)
						}
					}
					time.Sleep(test.end - time.Since(began))
					burst.End()
				}()
				c.expect(nil, test.want)
				time.Sleep(test.end)
			})
		})
	}
}

func TestACommitWakesOnlyAFollowerThatServesConsumers(t *testing.T) {
	for selector, wakes := range map[string]int{"": 0, "org.apache.kafka.common.replica.RackAwareReplicaSelector": 1} {
		with(t, 1, map[string]string{"replica.selector.class": selector}, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
			b.Append(0)
			first := connect(2)
			first.fetch(map[int32]int64{0: 1})
			connect(3).fetch(map[int32]int64{0: 1})
			if got := len(first.last.wake); got != wakes {
				t.Errorf("with selector %q there are %d wake-ups", selector, got)
			}
			first.expect(nil, []string{"500ms 0:0", "0s 0:0"}[wakes])
		})
	}
}

func TestAFollowerThatHasTruncatedIsToldTheHighWatermarkAgain(t *testing.T) {
	with(t, 1, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		b.Append(0)
		b.SetISR(1, 3)
		connect(3).fetch(map[int32]int64{0: 1})
		diverged := connect(2)
		diverged.lastEpoch = 0
		diverged.expect(map[int32]int64{0: 5}, "0s 0:0")
		diverged.expect(map[int32]int64{0: 1}, "500ms 0:0")
		diverged.expect(nil, "500ms")
	})
}

func TestARequestLooksOnlyAtThePartitionsThatChanged(t *testing.T) {
	with(t, 200, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		all := make(map[int32]int64)
		for index := range int32(200) {
			all[index] = 0
		}
		c := connect(2)
		c.fetch(all)
		c.expect(nil, "500ms")
		b.Append(7)
		c.expect(nil, "0s 7:173")
		if len(c.last.active) != 1 {
			t.Fatalf("%d partitions are active", len(c.last.active))
		}
		c.expect(nil, "0s 7:173") // until the client moves on
		c.expect(map[int32]int64{7: 1}, "500ms")
	})
}

func TestAByteLimitStarvesNoPartition(t *testing.T) {
	with(t, 3, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		for index := range int32(3) {
			b.Append(index)
			b.Append(index)
		}
		c := connect(2)
		c.maxBytes = 1 // less than a batch
		c.expect(map[int32]int64{0: 0, 1: 0, 2: 0}, "0s 0:173 1:0 2:0")
		c.expect(map[int32]int64{0: 1}, "0s 1:173")
		c.expect(map[int32]int64{1: 1}, "0s 2:173")
		c.expect(map[int32]int64{2: 1}, "0s 0:173")
	})
}

func TestAWaitingConsumerHearsOfAnElectionAndOfADeletion(t *testing.T) {
	with(t, 2, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		replies := make(chan string)
		for index := range int32(2) {
			go func() { replies <- connect(-1).fetch(map[int32]int64{index: 0}) }()
		}
		time.Sleep(time.Millisecond)
		b.Elect(2)
		if got := <-replies; got != "1ms 0:FENCED_LEADER_EPOCH:" {
			t.Fatalf("got %q", got)
		}
		b.Commit(&metadata.DeleteTopic{ID: replicatest.TopicID()})
		if got := <-replies; !strings.HasPrefix(got, "1ms 1:") || got == "1ms 1:0" {
			t.Fatalf("got %q", got)
		}
	})
}

func TestAFollowerThatHeardOfTheElectionFirstIsServedAsSoonAsWeDo(t *testing.T) {
	with(t, 1, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		b.Append(0)
		c, reply := connect(2), make(chan string)
		c.leaderEpoch = 1
		go func() { reply <- c.fetch(map[int32]int64{0: 0}) }()
		time.Sleep(5 * time.Millisecond)
		b.Elect(1)
		if got := <-reply; got != "5ms 0:173" {
			t.Fatalf("got %q", got)
		}
	})
}

func TestOnlyAFollowerCutsItsWaitShortWithAnotherRequest(t *testing.T) {
	with(t, 1, nil, func(t *testing.T, _ *replicatest.Broker, connect func(int32) *client) {
		for replica, want := range map[int32]string{2: "10ms 0:0", -1: "500ms 0:0"} {
			c := connect(replica)
			after(10*time.Millisecond, func() { c.queued <- struct{}{} })
			c.expect(map[int32]int64{0: 0}, want)
		}
	})
}

func TestAnOutOfSequenceRequestIsRefused(t *testing.T) {
	with(t, 1, nil, func(t *testing.T, _ *replicatest.Broker, connect func(int32) *client) {
		c := connect(-1)
		c.fetch(map[int32]int64{0: 0})
		c.epoch++
		c.expect(nil, kerr.InvalidFetchSessionEpoch.Message)
		c.id++
		c.expect(nil, kerr.FetchSessionIDNotFound.Message)
	})
}

func TestAFullCacheMakesRoomForFollowersAndDropsAbandonedSessions(t *testing.T) {
	settings := map[string]string{"max.incremental.fetch.session.cache.slots": "1"}
	with(t, 1, settings, func(t *testing.T, _ *replicatest.Broker, connect func(int32) *client) {
		opens := func(c *client) bool {
			c.expect(map[int32]int64{0: 0}, "500ms 0:0")
			return c.id != 0
		}
		first := connect(-1)
		if !opens(first) || opens(connect(-1)) || !opens(connect(2)) || opens(connect(3)) {
			t.Fatal("the slot went to the wrong client")
		}
		first.expect(nil, kerr.FetchSessionIDNotFound.Message)
		time.Sleep(idleExpiry)
		if !opens(connect(-1)) {
			t.Fatal("an abandoned session keeps its slot")
		}
	})
}

func TestAFollowersSessionCannotGrowWithoutBound(t *testing.T) {
	with(t, 2, nil, func(t *testing.T, _ *replicatest.Broker, connect func(int32) *client) {
		follower := connect(2)
		follower.fetch(map[int32]int64{0: 0})
		follower.cache.partitions = 2 * maxCachedPartitions // as if others had that many
		follower.fetch(nil)
		if follower.id == 0 {
			t.Fatal("the session was dropped within the bound")
		}
		follower.fetch(map[int32]int64{1: 0})
		if follower.id != 0 {
			t.Error("the session is kept")
		}
	})
}

func TestAReadCommittedPollWakesWithItsAbortsWhenATransactionEnds(t *testing.T) {
	with(t, 1, nil, func(_ *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		b.Change(func(p *metadata.Partition) { p.ISR, p.MinISR = []int32{1}, 1 })
		c := connect(-1)
		c.isolation = 1
		b.Transact(0, 7)
		c.expect(map[int32]int64{0: 0}, "500ms 0:0")
		after(100*time.Millisecond, func() { b.Abort(0, 7) })
		c.expect(nil, "100ms 0:146 aborted=7@0")
		c.expect(map[int32]int64{0: 2}, "500ms")
	})
}
