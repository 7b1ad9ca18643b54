package machine

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
)

// The join that changes an empty group's protocol may come to nothing.
func TestRetentionCountsFromTheLastMemberAcrossAChangeOfProtocol(t *testing.T) {
	joinAsClassic := func(d *driver, c *client, version int16) {
		req := c.joinRequest([]string{"range"}, []string{"t"})
		req.Version, req.SessionTimeoutMillis = version, 1_800_000
		d.join(c, req, func(*kmsg.JoinGroupResponse) {})
	}
	joinAsConsumer := func(d *driver, c *client, topics ...string) {
		d.consumerHeartbeat(c, &kmsg.ConsumerGroupHeartbeatRequest{
			Group: c.group, MemberID: "m", SubscribedTopicNames: topics,
		})
	}
	var tooManyToStore []string
	for i := range 10_000 {
		tooManyToStore = append(tooManyToStore, fmt.Sprintf("%0200d", i))
	}
	for name, steps := range map[string][2]func(*driver, *client){
		"to classic": {
			func(d *driver, c *client) { joinAsConsumer(d, c, "t") },
			func(d *driver, c *client) { joinAsClassic(d, c, 5) }, // gets an id, and never comes back
		},
		"to consumer": {
			func(d *driver, c *client) { joinAsClassic(d, c, 3) },
			func(d *driver, c *client) { joinAsConsumer(d, c, tooManyToStore...) },
		},
	} {
		for _, reload := range []bool{false, true} {
			d := newDriver(t, quiet)
			wantRefusal(t,
				d.commit(&client{group: "g", generation: -1}, 0, offsets.Offset{Topic: "t"}), nil)
			d.advance(20 * time.Hour)
			steps[0](d, &client{name: "a", group: "g"})
			d.advance(time.Hour) // its session ends
			steps[1](d, &client{name: "b", group: "g"})
			d.advance(time.Hour)
			if reload {
				d.failover()
			}
			d.advance(20 * time.Hour)
			if d.state.Find("g") == nil {
				t.Errorf("%s, reloaded %t: the offset expired within 22 hours of the last member",
					name, reload)
			}
			d.advance(4 * time.Hour)
			if d.state.Find("g") != nil {
				t.Errorf("%s, reloaded %t: the offset outlived its retention", name, reload)
			}
		}
	}
}
