package machine

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
)

func TestAFullShardRefusesOnlyNewGroups(t *testing.T) {
	for name, found := range map[string]func(*driver, *client) error{
		"commit": func(d *driver, c *client) error {
			return d.commit(c, 0, offsets.Offset{Topic: "t"})
		},
		"transaction": func(d *driver, c *client) error {
			return d.stage(c, 1, offsets.Offset{Topic: "t"})
		},
		"join": func(d *driver, c *client) (err error) {
			d.join(c, c.joinRequest([]string{"range"},
				[]string{"t"}), func(resp *kmsg.JoinGroupResponse) {
				if resp.ErrorCode != kerr.MemberIDRequired.Code {
					err = kerr.ErrorForCode(resp.ErrorCode)
				}
			})
			return err
		},
		"heartbeat": func(d *driver, c *client) error {
			req := c.consumerHeartbeatRequest()
			req.SubscribedTopicNames = []string{"t"}
			return kerr.ErrorForCode(d.consumerHeartbeat(c, req).ErrorCode)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var logged strings.Builder
			d := newDriver(t, slog.New(slog.NewTextHandler(&logged, nil)))
			d.settings.MaxGroups = 1
			member := func(group string) *client {
				return &client{name: "a", group: group, generation: -1}
			}
			wantRefusal(t, d.commit(member("old"), 0, offsets.Offset{Topic: "t"}), nil)
			d.failover()
			wantRefusal(t, found(d, member("new")), kerr.PolicyViolation)
			wantRefusal(t, found(d, member("new")), kerr.PolicyViolation)
			if n := strings.Count(logged.String(), "ottla.max.groups.per.partition"); n != 1 || len(d.state.List()) != 1 {
				t.Errorf("%d warnings, and %d groups", n, len(d.state.List()))
			}
			d.round(func() { wantRefusal(t, d.state.Delete("old"), nil) })
			wantRefusal(t, found(d, member("new")), nil)
			wantRefusal(t, found(d, member("new")), nil)
		})
	}
}

func TestAFullShardRefusesOnlyNewOffsets(t *testing.T) {
	d := newDriver(t, slog.New(slog.DiscardHandler))
	c := &client{group: "g", generation: -1}
	first, second, third := offsets.Offset{Topic: "t"}, offsets.Offset{Topic: "t", Partition: 1}, offsets.Offset{Topic: "u"}
	wantRefusal(t, d.commit(c, 0, first, second), nil)
	d.settings.MaxOffsets = 1
	d.failover()
	wantRefusal(t, d.commit(c, 0, first, second), nil)
	wantRefusal(t, d.commit(c, 0, first, third), kerr.PolicyViolation)
	wantRefusal(t, d.stage(c, 1, third), kerr.PolicyViolation)
	d.deleteOffset("g", "t", 0)
	d.deleteOffset("g", "t", 1)
	wantRefusal(t, d.commit(c, 0, third), nil)
}

func wantRefusal(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestASubscriptionThatCouldNeverBeStoredIsRefusedUnread(t *testing.T) {
	d := newDriver(t, quiet)
	d.consumerHeartbeat(&client{}, &kmsg.ConsumerGroupHeartbeatRequest{Group: "consumer", MemberID: "first"})
	names := make([]string, 2<<20)
	join := func(group string) (code int16) {
		c := &client{name: "a", group: group}
		d.join(c, c.joinRequest([]string{"range"}, names),
			func(resp *kmsg.JoinGroupResponse) { code = resp.ErrorCode })
		return code
	}
	if code := join("consumer"); code != kerr.GroupMaxSizeReached.Code {
		t.Errorf("the join gave %s", codeName(code))
	}
	join("classic") // a classic group keeps the subscription until the rebalance ends
	resp := d.consumerHeartbeat(&client{}, &kmsg.ConsumerGroupHeartbeatRequest{Group: "classic", MemberID: "second"})
	if resp.ErrorCode != kerr.GroupIDNotFound.Code || !strings.Contains(*resp.ErrorMessage, "larger than a batch") {
		t.Errorf("the upgrade gave %s", codeName(resp.ErrorCode))
	}
}
