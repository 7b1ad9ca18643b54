package machine

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
)

// The bounds that docs/internals/groups.md states.
const maxPending, minGroupBytes = 10_000, 32 << 20

func TestOldestPendingMemberMakesRoom(t *testing.T) {
	d := newDriver(t, quiet)
	join := func(c *client) (code int16) {
		req := c.joinRequest([]string{"range"}, nil)
		req.Version = classic.MemberIDRequiredVersion
		d.join(c, req, func(resp *kmsg.JoinGroupResponse) { code = resp.ErrorCode })
		return code
	}
	first, retrying := &client{name: "a", group: "g"}, &client{name: "b", group: "h"}
	join(first)
	for range maxPending {
		retrying.memberID = ""
		join(retrying)
	}
	d.checkInvariants()
	if got := d.classicGroup("h").Status().Pending; got != maxPending {
		t.Errorf("%d members are pending, want %d", got, maxPending)
	}
	if code := join(first); code != kerr.UnknownMemberID.Code {
		t.Errorf("the oldest got %s, want to be told to start again", codeName(code))
	}
	if code := join(retrying); code != 0 || retrying.generation != 1 {
		t.Errorf("the newest got %s in generation %d", codeName(code), retrying.generation)
	}
}

func TestGroupMetadataIsBounded(t *testing.T) {
	d := newDriver(t, quiet)
	join := func(c *client) (code int16) {
		req := c.joinRequest([]string{"range"}, nil)
		req.Protocols[0].Metadata = make([]byte, minGroupBytes*2/3)
		d.join(c, req, func(resp *kmsg.JoinGroupResponse) { code = resp.ErrorCode })
		return code
	}
	a, b := &client{name: "a", group: "g"}, &client{name: "b", group: "g"}
	if first, again := join(a), join(a); first != 0 || again != 0 {
		t.Errorf("a member within the limit got %s, then %s", codeName(first), codeName(again))
	}
	if code := join(b); code != kerr.GroupMaxSizeReached.Code {
		t.Errorf("a member over the limit got %s", codeName(code))
	}
}
