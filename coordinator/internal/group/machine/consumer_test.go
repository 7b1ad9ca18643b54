package machine

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/consumer"
	"github.com/ottla-dev/ottla/protocol"
)

func TestNoPartitionHasTwoReadersAndAllEndUpWithOne(t *testing.T) {
	mixed, downgrades := 0, 0
	for seed := range uint64(25) {
		f := newFleet(t, seed)
		for step := range 250 {
			before := f.state.Consumer.Live("g")
			f.step()
			f.checkReaders()
			f.checkInvariants()
			if after := f.state.Consumer.Live("g"); after != nil && f.hasClassicMembers() {
				mixed++
			} else if after == nil && before != nil {
				downgrades++
			}
			if step%10 == 0 {
				f.checkReplay()
			}
			if t.Failed() {
				t.Fatalf("seed %d, step %d", seed, step)
			}
		}
		f.converge()
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
		f.advance(2 * f.settings.Retention)
		f.failover()
		if len(f.state.List()) > 0 {
			t.Fatalf("seed %d: with every client gone, the log still has %v", seed, f.state.List())
		}
	}
	if mixed < 1000 || downgrades < 5 {
		t.Errorf("only %d steps had both protocols, with %d downgrades", mixed, downgrades)
	}
}

func TestSameHeartbeatsWriteSameLog(t *testing.T) {
	for seed := range uint64(5) {
		a, b := newFleet(t, seed), newFleet(t, seed)
		for range 250 {
			a.step()
			b.step()
		}
		if !reflect.DeepEqual(a.log, b.log) {
			t.Fatalf("seed %d: logs of %d and %d records differ", seed, len(a.log), len(b.log))
		}
	}
}

// BenchmarkLargeGroup has 1,000 members on 10,000 partitions, and includes building the batches.
func BenchmarkLargeGroup(b *testing.B) {
	d := newDriver(b, quiet)
	d.settings.Consumer.AssignmentInterval = time.Second
	for i := range 2500 {
		d.topics[fmt.Sprint("orders-", i)] = protocol.TopicID{byte(i), byte(i >> 8), 1}
	}
	match := &consumer.Match{Regex: "orders-.*", Version: d.version, Visible: sortedKeys(d.topics)[:2500]}
	heartbeat := func(id string, epoch int32) (next int32) {
		req := &kmsg.ConsumerGroupHeartbeatRequest{
			Group: "g", MemberID: id, MemberEpoch: epoch, RebalanceTimeoutMillis: -1,
		}
		hb := consumer.Heartbeat{ConsumerGroupHeartbeatRequest: req}
		if epoch == 0 {
			req.SubscribedTopicRegex, req.Topics, req.RebalanceTimeoutMillis = &match.Regex, ownedTopics(nil), 60_000
			hb.Match = match
		}
		d.round(func() { next = d.state.Consumer.Heartbeat(hb).Response.MemberEpoch })
		d.log = nil
		return next
	}
	d.settings.Consumer.SessionTimeout = year
	for i := range 1000 {
		heartbeat(fmt.Sprint(i), 0)
	}
	d.advance(time.Second)
	for i := range 2000 {
		heartbeat(fmt.Sprint(i%1000), 0)
	}
	b.Run("heartbeat", func(b *testing.B) {
		for epoch := heartbeat("0", 0); b.Loop(); {
			heartbeat("0", epoch)
		}
	})
	b.Run("join-and-leave", func(b *testing.B) {
		for b.Loop() {
			d.advance(time.Second)
			heartbeat("newcomer", 0)
			heartbeat("newcomer", leaveEpoch)
		}
	})
}

// A fleet is consumers of both protocols in one group. They follow their protocol, but they are
// slow, miss answers, crash, and come back speaking the other one.
type fleet struct {
	*workload
	readers    []*reader
	styles     []style // what a reader may restart as
	answerLost bool    // the answer to the current request is lost
}

type style int

const (
	heartbeating style = iota
	eager
	cooperative
)

type reader struct {
	*client
	style  style
	topics []string
	regex  string
	named  map[string]bool // the topics that it has ever asked for by name

	mustResend bool                    // it must send a full heartbeat, or join again
	outdated   bool                    // its topics have changed since it sent its join
	parked     bool                    // in a classic request
	joined     *kmsg.JoinGroupResponse // until it syncs
}

func newFleet(t testing.TB, seed uint64) *fleet {
	f := &fleet{workload: &workload{driver: newDriver(t, quiet), random: rand.New(rand.NewPCG(seed, 1))}}
	f.settings.Consumer.AssignmentInterval = pick(f.workload, 0, time.Second)
	f.maxBatchBytes = pick(f.workload, 800, 1<<20)
	f.changeStyles()
	f.failover()
	for i := range 3 + int(seed%2) {
		f.readers = append(f.readers, &reader{client: &client{name: string(rune('a' + i)), group: "g"}})
		f.restart(f.readers[i])
	}
	return f
}

func (f *fleet) changeStyles() {
	f.styles = pick(f.workload, []style{cooperative}, []style{eager, cooperative}, []style{
		heartbeating, heartbeating, cooperative,
	},
		[]style{heartbeating})
}

func (f *fleet) restart(r *reader) {
	*r = reader{
		client: &client{name: r.name, group: "g", joins: r.joins},
		style:  pick(f.workload, f.styles...),
		topics: pick(f.workload, []string{"t"},
			[]string{"t", "u"}), mustResend: true, named: map[string]bool{},
	}
	if r.style == heartbeating {
		r.instanceID = pick(f.workload, nil, &r.name)
		r.regex, r.denied = pick(f.workload, "", "."), pick(f.workload, nil, []string{"u"})
	}
}

func (f *fleet) step() {
	r := pick(f.workload, f.readers...)
	switch n := f.random.IntN(100); {
	case n < 25 && !slices.Contains(f.styles, r.style), n < 3:
		f.stop(r)
		f.restart(r)
	case n < 60:
		f.answerLost = f.random.IntN(12) == 0
		f.act(r)
		f.answerLost = false
	case n < 77:
		r.revoke()
	case n < 80:
		f.changeStyles()
	case n < 82:
		r.topics, r.mustResend, r.outdated = pick(f.workload, []string{"t"}, []string{"u"}), true, true
	case n < 91:
		f.advance(pick(f.workload, 300*time.Millisecond, time.Second, time.Second, 4*time.Second))
	case n < 93:
		f.refusal = pick[error](f.workload, nil, nil, kerr.NotEnoughReplicas)
	case n < 95:
		f.commitsPaused = pick(f.workload, false, false, true)
		f.release(nil)
	case n < 96:
		f.deleteTopic("u")
		f.createTopic("u")
		for _, r := range f.readers {
			r.mustResend, r.outdated = true, true // a classic leader notices by itself
		}
	default:
		f.crashDuring(r)
	}
}

// crashDuring fails over with only some of the batches that a request wrote.
func (f *fleet) crashDuring(r *reader) {
	f.batchEnds, f.answerLost = []int{len(f.log)}, true
	f.act(r)
	f.log, f.answerLost = f.compact(f.log[:pick(f.workload, f.batchEnds...)]), false
	for _, r := range f.readers {
		if r.parked {
			r.parked, r.mustResend = false, true
		}
	}
	f.failover()
}

func (f *fleet) stop(r *reader) {
	switch {
	case r.memberID == "" || f.random.IntN(8) == 0: // it crashes
	case r.style != heartbeating:
		f.leave(r.client)
	default:
		req := r.consumerHeartbeatRequest()
		req.MemberEpoch = leaveEpoch
		if r.instanceID != nil && slices.Contains(f.styles, heartbeating) {
			req.MemberEpoch = staticLeaveEpoch
		}
		f.consumerHeartbeat(r.client, req)
	}
}

// revoke stops reading what the reader was told to give up.
func (r *reader) revoke() {
	if !slices.Equal(r.owned, r.told) {
		r.owned, r.mustResend = r.told, true
	}
}

func (r *reader) forget() { r.owned, r.told, r.joined, r.mustResend = nil, nil, nil, true }

// act sends the reader's next request.
func (f *fleet) act(r *reader) {
	switch {
	case r.style == heartbeating:
		f.actHeartbeat(r)
	case r.parked:
	case r.joined != nil:
		f.actSync(r)
	case r.mustResend:
		f.actJoin(r)
	default:
		r.mustResend = f.heartbeat(r.client) != nil
	}
}

func (f *fleet) actHeartbeat(r *reader) {
	req := r.consumerHeartbeatRequest()
	if r.mustResend {
		req.Topics, req.RebalanceTimeoutMillis = ownedTopics(r.owned), 20_000
		req.SubscribedTopicNames, req.SubscribedTopicRegex = r.topics, &r.regex
	}
	for _, name := range req.SubscribedTopicNames {
		r.named[name] = true
	}
	resp := f.consumerHeartbeat(r.client, req)
	switch code := kerr.TypedErrorForCode(resp.ErrorCode); {
	case f.answerLost || code == kerr.CoordinatorNotAvailable:
		r.mustResend = true
	case code != nil:
		r.forget()
		r.generation = 0
	default:
		r.hear(resp)
		r.owned, r.mustResend = r.owned.With(r.told), false
		for _, t := range f.describeSet(r.told).TopicPartitions {
			if slices.Contains(r.denied, t.Topic) && !r.named[t.Topic] {
				f.t.Errorf("%s got topic %s through its regular expression", r.name, t.Topic)
			}
		}
	}
}

func (f *fleet) actJoin(r *reader) {
	r.revoke()
	if r.style == eager {
		r.forget()
	}
	req, self := r.joinRequest([]string{"p"}, nil), r.client
	req.RebalanceTimeoutMillis, req.Protocols[0].Metadata = 20_000, f.subscription(r.topics, r.owned)
	r.parked, r.outdated = true, false
	f.join(self, req, func(resp *kmsg.JoinGroupResponse) {
		if r.client != self {
			return // it has restarted
		}
		r.parked = false
		switch {
		case resp.ErrorCode == kerr.UnknownMemberID.Code:
			r.forget()
			r.memberID = ""
		case resp.ErrorCode != 0:
			r.memberID = req.MemberID
		case !f.answerLost:
			r.joined = resp
		}
	})
}

func (f *fleet) actSync(r *reader) {
	req, self := &kmsg.SyncGroupRequest{
		Group: "g", MemberID: r.memberID, Generation: r.generation,
	}, r.client
	req.GroupAssignment = f.lead(r.joined.Members)
	r.joined, r.parked = nil, true
	f.round(func() {
		f.state.Classic.Sync(req, func(resp *kmsg.SyncGroupResponse) {
			if r.client != self {
				return
			}
			r.parked = false
			if resp.ErrorCode == 0 && !f.answerLost {
				r.told, _ = f.decodeAssignment(resp.MemberAssignment)
				r.owned, r.mustResend = r.owned.With(r.told), r.outdated
			}
		})
	})
}

// lead assigns as a cooperative leader does: a partition that must move goes to nobody at first.
func (f *fleet) lead(
	joined []kmsg.JoinGroupResponseMember,
) (assignments []kmsg.SyncGroupRequestGroupAssignment) {
	var members []assign.Member
	var claimed assign.Set
	for _, m := range joined {
		var embedded kmsg.ConsumerMemberMetadata
		if err := embedded.ReadFrom(m.ProtocolMetadata); err != nil {
			f.t.Fatal(err)
		}
		var partitions []assign.Partition
		for _, t := range embedded.OwnedPartitions {
			partitions = f.appendPartitions(partitions, t.Topic, t.Partitions)
		}
		owned := assign.NewSet(partitions)
		members = append(members, assign.Member{ID: m.MemberID, Topics: embedded.Topics, Current: owned})
		claimed = claimed.With(owned)
	}
	topics := map[string]assign.Topic{
		"t": {ID: f.topics["t"], Partitions: 4}, "u": {ID: f.topics["u"], Partitions: 4},
	}
	for i, target := range assign.Uniform(members, topics) {
		assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{
			MemberID:         members[i].ID,
			MemberAssignment: f.encodeAssignment(target.Without(claimed.Without(members[i].Current))),
		})
	}
	return assignments
}

// checkReaders returns who reads each partition. A reader that the group has removed has stopped,
// as it does when its own timers run out.
func (f *fleet) checkReaders() map[assign.Partition]string {
	readers, members := map[assign.Partition]string{}, map[string]bool{}
	for _, m := range f.state.Classic.Describe("g").Members {
		members[m.MemberID] = true
	}
	for _, m := range f.state.Consumer.Describe("g").Members {
		members[m.MemberID] = true
	}
	for _, r := range f.readers {
		if !members[r.memberID] {
			r.owned, r.told, r.mustResend = nil, nil, true
		}
		for _, p := range r.owned {
			name, exists := f.state.Topics.Name(p.Topic)
			if other := readers[p]; exists && other != "" {
				f.t.Errorf("%s and %s both read %s-%d", other, r.name, name, p.Index)
			} else if exists {
				readers[p] = r.name
			}
		}
	}
	return readers
}

// converge ends the faults, and expects each reader to end up with only its own topics, and each of
// their partitions with a reader.
func (f *fleet) converge() {
	f.refusal, f.commitsPaused = nil, false
	f.release(nil)
	for range 100 {
		for _, r := range f.readers {
			r.revoke()
			f.act(r)
			f.checkReaders()
		}
		f.advance(500 * time.Millisecond)
	}
	readers, wanted := f.checkReaders(), map[string]bool{}
	for _, r := range f.readers {
		topics := slices.Clone(r.topics)
		if r.regex != "" {
			topics = append(topics, slices.DeleteFunc([]string{"t", "u"}, func(t string) bool {
				return slices.Contains(r.denied, t)
			})...)
		}
		for _, name := range topics {
			wanted[name] = true
		}
		for _, t := range f.describeSet(r.owned).TopicPartitions {
			if !slices.Contains(topics, t.Topic) {
				f.t.Errorf("%s still reads %s", r.name, t.Topic)
			}
		}
	}
	anyHeartbeating := slices.ContainsFunc(f.readers, func(r *reader) bool {
		return r.style == heartbeating
	})
	kind := f.state.Find("g").Membership().Status().Kind
	if len(readers) != 4*len(wanted) || kind.State != "Stable" || (kind.Type == "consumer") != anyHeartbeating {
		f.t.Errorf("the group is %v, and %d partitions of %v are read:\n%s", kind, len(readers),
			wanted, f.consumerState())
	}
}

func (f *fleet) checkReplay() {
	replayer := *f.driver
	replayer.log, replayer.refusal = f.compact(f.log), kerr.NotEnoughReplicas
	replayer.failover()
	if live, replayed := f.consumerState(), replayer.consumerState(); live != replayed {
		f.t.Errorf("in memory:\n%s\nreplayed:\n%s", live, replayed)
	}
}

func (d *driver) consumerState() string {
	if c := d.state.Consumer.Live("g"); c != nil {
		return c.String()
	}
	return "no consumer group"
}

func (d *driver) hasClassicMembers() bool {
	return slices.ContainsFunc(d.state.Consumer.Describe("g").Members,
		func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool { return m.MemberType == 0 })
}
