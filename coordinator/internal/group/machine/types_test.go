package machine

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// queues is a third type of group, as a package of its own would add one. Its one record, with the
// key type 100, holds the number of the group's members.
type queues struct{ *group.State }

// A queue needs only the methods that the test reaches.
type queue struct {
	group.Membership
	members int
}

func queueRecord(id string, value []byte) shard.Record {
	return shard.Record{Key: append([]byte{0, 100}, id...), Value: value}
}

func (q queues) Owns(keyType uint16) bool { return keyType == 100 }

func (q queues) Replay(r shard.Record) error {
	g := q.Ensure(string(r.Key[2:]))
	if r.Value == nil {
		g.Set(q, nil)
	} else {
		g.Set(q, queue{members: int(r.Value[0])})
	}
	return nil
}

func (q queues) Erase(g *group.Group) error { return q.WriteAndReplay(g.ID, queueRecord(g.ID, nil)) }

func (queue) Live() bool   { return true }
func (queue) Stored() bool { return true }

func (q queue) Status() group.Status {
	if q.members == 0 {
		return group.Status{Kind: group.Kind{Type: "queue", State: group.Empty}}
	}
	return group.Status{Kind: group.Kind{Type: "queue", State: "Stable"}, Members: q.members}
}

func TestATypeThatTheOthersDoNotKnowKeepsItsGroupIDs(t *testing.T) {
	d := newDriver(t, quiet)
	d.state.Register(queues{d.state.State}, d.state.Consumer, d.state.Classic)
	for members, deletion := range []error{nil, kerr.NonEmptyGroup} {
		c := &client{name: "a", group: "g"}
		d.round(func() { wantRefusal(t, d.state.WriteAndReplay("g", queueRecord("g", []byte{byte(members)})), nil) })
		var joined int16
		d.join(c, c.joinRequest([]string{"range"}, nil),
			func(resp *kmsg.JoinGroupResponse) { joined = resp.ErrorCode })
		wantRefusal(t, kerr.ErrorForCode(joined), kerr.InconsistentGroupProtocol)
		wantRefusal(t, d.heartbeat(c), kerr.UnknownMemberID)
		wantRefusal(t, kerr.ErrorForCode(d.consumerHeartbeat(c, c.consumerHeartbeatRequest()).ErrorCode), kerr.GroupIDNotFound)
		wantRefusal(t, kerr.ErrorForCode(d.state.Classic.Describe("g").ErrorCode), kerr.GroupIDNotFound)
		if listed := d.state.List(); len(listed) != 1 || listed[0].GroupType != "queue" {
			t.Errorf("listed %v", listed)
		}
		d.round(func() { wantRefusal(t, d.state.Delete("g"), deletion) })
		if deleted := d.state.Find("g") == nil; deleted != (deletion == nil) {
			t.Errorf("with %d members, deleted is %t", members, deleted)
		}
	}
}
