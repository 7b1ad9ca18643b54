package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// A balanced is a cluster with a balancer. Each broker has been in its current state for an hour, unless
// since gives another time.
type balanced struct {
	script
	since map[int32]time.Duration
}

func newBalanced(t *testing.T, brokers int32, settings map[string]string) *balanced {
	b := &balanced{script: script{cluster: newCluster(t, settings)}, since: map[int32]time.Duration{}}
	for id := range brokers {
		b.join(b.process(id + 1))
	}
	return b
}

func (b *balanced) lasted(id int32, d time.Duration) bool {
	since, ok := b.since[id]
	return ok && since >= d || !ok && time.Hour >= d
}

func (b *balanced) HealthyFor(id int32, d time.Duration) bool {
	return b.Image.Broker(id).Active() && b.lasted(id, d)
}

func (b *balanced) AbsentFor(id int32, d time.Duration) bool {
	return b.Image.Broker(id).Fenced && b.lasted(id, d)
}

func (b *balanced) round() []Change {
	d, _ := b.Balance(b.Conditions(b))
	b.commit(d)
	b.completeHandovers(d)
	return d.Changes
}

func (b *balanced) completeHandovers(d Decision) {
	for _, h := range d.Handovers {
		b.commit(b.handOver(h))
	}
}

func (b *balanced) serveBalance(req protocol.BalanceRequest) error {
	d, _, err := b.ServeBalance(req, b.Conditions(b))
	b.commit(d)
	return err
}

func (b *balanced) mustServeBalance(req protocol.BalanceRequest) {
	b.t.Helper()
	if err := b.serveBalance(req); err != nil {
		b.t.Fatal(err)
	}
}

func drainOf(id int32) protocol.BalanceRequest {
	return protocol.BalanceRequest{Action: protocol.BalanceDrain, Brokers: []int32{id}}
}

// catchUp brings the running replicas of some partitions into their ISRs.
func (b *balanced) catchUp(some func() bool) (changed bool) {
	for t := range b.Image.Topics() {
		for i, p := range t.Partitions() {
			if isr := b.draft().active(p.Replicas); b.Image.Broker(p.Leader).Active() && len(isr) > len(p.ISR) && some() {
				d, _, err := b.AlterPartition(b.member(p.Leader), []ISRChange{b.proposal(t, i, isr)})
				b.must(d, err)
				b.completeHandovers(d)
				changed = true
			}
		}
	}
	return changed
}

func (b *balanced) balanceUntilDone() {
	b.t.Helper()
	for range 200 {
		if started := b.round(); !b.catchUp(func() bool { return true }) && len(started) == 0 {
			return
		}
	}
	b.t.Fatal("the moves do not end")
}

func (b *balanced) wantReplicas(topic, want string) {
	b.t.Helper()
	var all [][]int32
	for _, p := range b.Image.Topic(topic).Partitions() {
		all = append(all, p.Replicas)
	}
	if got := fmt.Sprint(all); got != want {
		b.t.Fatalf("%s has the replicas %s, want %s", topic, got, want)
	}
}

func (b *balanced) held(id int32) (n int) {
	for t := range b.Image.Topics() {
		for _, p := range t.Partitions() {
			n += len(p.Replicas) - len(without(p.Replicas, id))
		}
	}
	return n
}

func (b *balanced) wantNoMove(when string) {
	b.t.Helper()
	if started := b.round(); len(started) > 0 {
		b.t.Fatalf("%s: %s-%d moves, because %s", when, started[0].Topic, started[0].Partition, started[0].Reason)
	}
}

func TestEveningOutWaitsUntilEveryBrokerHasBeenHealthyForAWhile(t *testing.T) {
	b := newBalanced(t, 3, map[string]string{"ottla.balance.max.moves": "2"})
	b.line("create", "t partitions=12 factor=2")
	b.join(b.process(4))
	b.since[4] = 59 * time.Second
	b.wantNoMove("just after a broker has joined")

	b.since[4], b.since[1] = time.Minute, 14*time.Minute
	b.line("fence 1", "")
	b.wantNoMove("while a broker is away")

	b.line("restart 1 clean", "")
	b.catchUp(func() bool { return true })
	if started := b.round(); len(started) != 2 {
		t.Fatalf("%d moves start at once", len(started))
	}
	b.wantNoMove("while the new broker is copying")
	b.balanceUntilDone()
	if b.held(4) != 6 {
		t.Errorf("the new broker has %d replicas of 24", b.held(4))
	}
}

func TestNothingMovesUnaskedOnceTurnedOff(t *testing.T) {
	b := newBalanced(t, 3, map[string]string{"ottla.balance.enable": "false"})
	b.line("create", "t partitions=6 factor=2")
	b.join(b.process(4))
	b.wantNoMove("with an empty broker")
	b.line("fence 1", "")
	b.wantNoMove("with a dead broker")
	b.mustServeBalance(drainOf(1))
	b.balanceUntilDone()
	if b.held(1) > 0 {
		t.Error("the drain did not go ahead")
	}
}

func TestPinnedPartitionsMoveOnlyWhenTheyMust(t *testing.T) {
	b := newBalanced(t, 4, nil)
	b.line("create", "t assign=(1:2,1:2,1:2)")
	b.line("create", "u partitions=1 factor=2")
	b.line("reassign", "u-0 to=(1,2)")
	b.balanceUntilDone()
	b.wantReplicas("t", "[[1 2] [1 2] [1 2]]")
	b.wantReplicas("u", "[[1 2]]")

	b.mustServeBalance(drainOf(2))
	b.balanceUntilDone()
	b.wantReplicas("t", "[[1 3] [1 4] [1 3]]")
	b.line("fence 3", "")
	b.balanceUntilDone()
	b.wantReplicas("t", "[[1 4] [1 4] [1 4]]")

	b.mustServeBalance(protocol.BalanceRequest{Action: protocol.BalanceUnpin, Topic: "t"})
	if started := b.round(); len(started) != 2 || b.Image.Topic("t").Partition(started[0].Partition).Leader != 4 {
		t.Errorf("unpinned, the changes are %+v", started)
	}
}

func TestACancelledMoveIsNotRepeated(t *testing.T) {
	b := newBalanced(t, 2, nil)
	b.line("create", "t partitions=1 factor=1")
	b.mustServeBalance(protocol.BalanceRequest{Action: protocol.BalanceSetFactor, Topic: "t", Factor: 2})
	b.round()
	b.wantReplicas("t", "[[1 2]]")
	b.line("reassign", "t-0 cancel")
	b.balanceUntilDone()
	b.wantReplicas("t", "[[1]]")
}

func TestADrainingBrokerGetsNoReplicasEvenAfterARestart(t *testing.T) {
	b := newBalanced(t, 3, nil)
	b.Voters = []int32{1, 2, 3}
	b.mustServeBalance(drainOf(3))
	b.line("restart 3", "")
	b.line("create", "t partitions=6\n__consumer_offsets\nu assign=1:3")
	b.line("add-partitions", "t count=9")
	b.line("reassign", "t-0 to=(3,1)")
	b.line("grow", "")
	b.balanceUntilDone()
	if refused := strings.Count(b.out.String(), "which is being drained"); b.held(3) > 0 || b.held(1) != 59 || refused != 2 {
		t.Errorf("the brokers hold %d and %d replicas after:\n%s", b.held(1), b.held(3), &b.out)
	}
	b.checkSnapshot()
}

func TestAMoveToABrokerThatDiesGoesElsewhere(t *testing.T) {
	b := newBalanced(t, 5, nil)
	b.line("create", "t assign=1:2:3")
	b.mustServeBalance(drainOf(3))
	b.round()
	b.wantReplicas("t", "[[1 2 4 3]]")
	b.line("fence 4", "")
	b.balanceUntilDone()
	b.wantReplicas("t", "[[1 2 5]]")
}

func TestNothingIsRebuiltWhileMostBrokersAreDownOrWithoutALeader(t *testing.T) {
	b := newBalanced(t, 5, nil)
	b.line("create", "t assign=1:2\nlone assign=2")
	b.line("fence 2 3 4", "")
	b.wantNoMove("with three of five down")
	b.line("unfence 4", "")
	b.balanceUntilDone()
	b.wantReplicas("t", "[[1 4]]")
	b.wantReplicas("lone", "[[2]]")
}

func TestImpossibleRequestsAreRefused(t *testing.T) {
	b := newBalanced(t, 2, nil)
	b.line("create", "t partitions=1 factor=2")
	for _, c := range []struct {
		req  protocol.BalanceRequest
		want error
	}{
		{drainOf(1), kerr.InvalidReplicationFactor},
		{drainOf(7), kerr.BrokerIDNotRegistered},
		{protocol.BalanceRequest{Action: protocol.BalanceDrain, Brokers: []int32{1, 2}}, kerr.InvalidRequest},
		{protocol.BalanceRequest{Action: protocol.BalanceSetFactor, Topic: "t"}, kerr.InvalidReplicationFactor},
		{protocol.BalanceRequest{Action: protocol.BalanceSetFactor, Factor: 1}, kerr.UnknownTopicOrPartition},
		{protocol.BalanceRequest{Action: protocol.BalanceUnpin}, kerr.UnknownTopicOrPartition},
		{protocol.BalanceRequest{Action: "shuffle"}, kerr.InvalidRequest},
	} {
		before := b.Image
		if err := b.serveBalance(c.req); !errors.Is(err, c.want) || b.Image != before {
			t.Errorf("%+v gave %v, want %v", c.req, err, c.want)
		}
	}
}

// Every round is made from the metadata alone, as by a controller that has just taken over.
func TestMovesAmidFailuresNeverWeakenAPartitionAndComeToAnEnd(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			b := newBalanced(t, 3, map[string]string{"ottla.balance.max.moves": "2"})
			b.line("create", "t partitions=9 factor=3\nu partitions=5 factor=2")
			for id := int32(4); id <= 6; id++ {
				b.join(b.process(id))
			}
			for range 60 {
				b.disturb(random)
				for _, c := range b.round() {
					if len(c.After.ISR) < min(len(c.Before.ISR), c.After.MinISR) || c.Unclean || c.After.Leader < 0 {
						t.Fatalf("%s-%d went from %+v to %+v", c.Topic, c.Partition, c.Before, c.After)
					}
				}
				b.catchUp(func() bool { return random.IntN(3) == 0 })
			}
			for _, broker := range b.Image.Brokers() {
				b.must(b.Unfence(b.member(broker.ID)))
			}
			clear(b.since)
			b.balanceUntilDone()
			b.wantAllDone()
		})
	}
}

func (b *balanced) disturb(random *rand.Rand) {
	switch id := 1 + random.Int32N(6); random.IntN(8) {
	case 0:
		b.since[id] = time.Duration(random.IntN(2)) * time.Hour
		b.commit(b.Fence("it died", id))
	case 1, 2, 3:
		b.must(b.Unfence(b.member(id)))
		delete(b.since, id)
	case 4:
		_ = b.serveBalance(drainOf(id)) // refused if too few would be left
	case 5:
		b.mustServeBalance(protocol.BalanceRequest{Action: protocol.BalanceUndrain, Brokers: []int32{id}})
	case 6:
		_ = b.serveBalance(protocol.BalanceRequest{Action: protocol.BalanceSetFactor, Topic: "u", Factor: 1 + random.IntN(4)})
	}
}

func (b *balanced) wantAllDone() {
	for t := range b.Image.Topics() {
		for i, p := range t.Partitions() {
			if p.Reassigning() || p.Factor != 0 || p.Move != 0 || len(p.ISR) != len(t.Partition(0).Replicas) {
				b.t.Fatalf("%s-%d is left as %+v", t.Name, i, p)
			}
		}
	}
	var counts []int
	for _, broker := range b.nonDrainingBrokers() {
		counts = append(counts, b.held(broker.ID))
	}
	undrained := slices.ContainsFunc(b.Image.Brokers(), func(d *metadata.Broker) bool { return d.Draining && b.held(d.ID) > 0 })
	if slices.Max(counts)-slices.Min(counts) > 1 || undrained {
		b.t.Fatalf("the brokers that stay hold %v; one is not drained: %v", counts, undrained)
	}
}

func FuzzServeBalance(f *testing.F) {
	f.Add(`{"action":"drain","brokers":[3,3]}`)
	f.Add(`{"action":"set_factor","topic":"t","factor":3,"dry_run":true}`)
	f.Add(`{"action":"step","brokers":[1],"topic":"t"}`)
	f.Fuzz(func(t *testing.T, body string) {
		var req protocol.BalanceRequest
		if json.Unmarshal([]byte(body), &req) != nil {
			return
		}
		b := newBalanced(t, 3, nil)
		b.line("create", "t partitions=4 factor=2")
		if d, reply, err := b.ServeBalance(req, b.Conditions(b)); err == nil {
			reply()
			b.commit(d)
		}
		b.balanceUntilDone()
		b.wantAllDone()
	})
}
