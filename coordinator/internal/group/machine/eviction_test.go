package machine

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
)

const day = 24 * time.Hour

func newLimitedDriver(t *testing.T, retention time.Duration, maxGroups, maxOffsets int) *driver {
	d := newDriver(t, quiet)
	d.settings.Retention, d.settings.MaxGroups, d.settings.MaxOffsets = retention, maxGroups, maxOffsets
	d.settings.Consumer.SessionTimeout = 100 * day
	d.failover()
	return d
}

func (d *driver) commitTo(group, topic string, partition int32) error {
	return d.commit(&client{group: group, generation: -1}, 0, offsets.Offset{Topic: topic, Partition: partition})
}

func (d *driver) wantGroups(want string) {
	d.t.Helper()
	var ids []string
	for _, g := range d.state.List() {
		ids = append(ids, g.Group)
	}
	if got := strings.Join(ids, " "); got != want {
		d.t.Fatalf("the groups are %q, want %q", got, want)
	}
}

func TestWithoutARetentionOnlyOffsetsWithTheirOwnExpire(t *testing.T) {
	d := newLimitedDriver(t, 0, 10, 10)
	wantRefusal(t, d.commitTo("kept", "t", 0), nil)
	wantRefusal(t, d.commit(&client{group: "own", generation: -1}, day, offsets.Offset{Topic: "t"}), nil)
	d.advance(400 * day)
	d.failover()
	d.advance(400 * day)
	d.wantGroups("kept")
}

func TestAFullShardEvictsTheGroupThatHasBeenIdleTheLongest(t *testing.T) {
	for name, limits := range map[string][2]int{"groups": {3, 100}, "offsets": {100, 3}} {
		t.Run(name, func(t *testing.T) {
			d := newLimitedDriver(t, 0, limits[0], limits[1])
			for _, group := range []string{"c", "b", "a"} {
				wantRefusal(t, d.commitTo(group, "t", 0), nil)
				d.advance(day)
			}
			d.advance(4*day - time.Hour)
			wantRefusal(t, d.commitTo("x", "t", 0), kerr.PolicyViolation)
			d.advance(30 * day)
			d.failover()
			wantRefusal(t, d.commitTo("x", "t", 0), nil)
			d.wantGroups("a b x")

			wantRefusal(t, d.commitTo("b", "t", 0), nil) // after the search has found it idle
			wantRefusal(t, d.commitTo("y", "t", 0), nil)
			wantRefusal(t, d.commitTo("z", "t", 0), kerr.PolicyViolation)
			d.failover()
			d.wantGroups("b x y")
		})
	}
}

func TestEvictionSparesAGroupThatIsInUse(t *testing.T) {
	for name, use := range map[string]func(*driver){
		"another partition": func(d *driver) { wantRefusal(t, d.commitTo("g", "t", 1), nil) },
		"a transaction": func(d *driver) {
			wantRefusal(t, d.stage(&client{group: "g", generation: -1}, 1, offsets.Offset{Topic: "u"}), nil)
		},
		"a member": func(d *driver) {
			d.consumerHeartbeat(&client{}, &kmsg.ConsumerGroupHeartbeatRequest{Group: "g", MemberID: "m", SubscribedTopicNames: []string{"u"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newLimitedDriver(t, 0, 1, 100)
			wantRefusal(t, d.commitTo("g", "t", 0), nil)
			d.advance(30 * day)
			use(d)
			wantRefusal(t, d.commitTo("new", "t", 0), kerr.PolicyViolation)
			if !d.state.Offsets().Has(offsets.Key{Group: "g", Topic: "t"}) {
				t.Error("its offset is gone")
			}
		})
	}
}

func TestNothingIsEvictedWithinARetentionThatWasSet(t *testing.T) {
	d := newLimitedDriver(t, 30*day, 1, 100)
	wantRefusal(t, d.commitTo("g", "t", 0), nil)
	d.advance(29 * day)
	wantRefusal(t, d.commitTo("new", "t", 0), kerr.PolicyViolation)
}

func TestTopicsThatARunningGroupHasLeftMakeRoomLast(t *testing.T) {
	d := newLimitedDriver(t, 0, 100, 3)
	left, read := offsets.Key{Group: "running", Topic: "u"}, offsets.Key{Group: "running", Topic: "t"}
	wantRefusal(t, d.commitTo("running", "t", 0), nil)
	wantRefusal(t, d.commitTo("running", "u", 0), nil)
	d.consumerHeartbeat(&client{}, &kmsg.ConsumerGroupHeartbeatRequest{Group: "running", MemberID: "m", SubscribedTopicNames: []string{"t"}})
	d.advance(day)
	wantRefusal(t, d.commitTo("empty", "t", 0), nil)
	d.advance(8 * day)

	wantRefusal(t, d.commitTo("x", "t", 0), nil)
	d.wantGroups("running x")
	wantRefusal(t, d.commitTo("y", "t", 0), nil)
	wantRefusal(t, d.commitTo("z", "t", 0), kerr.PolicyViolation)
	if store := d.state.Offsets(); store.Has(left) || !store.Has(read) {
		t.Errorf("the running group has %v", store.Keys("running"))
	}
}
