package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A Client is the sender of a request.
type Client struct {
	ID, Host string // the client id and the IP address
	// MayDescribe reports whether the ACLs let the client describe a topic. A regular expression
	// subscribes it only to such topics. Nil allows every topic.
	MayDescribe func(topic string) bool
}

// javaHost returns the address as Java's InetAddress prints it, which is how Kafka stores it and how
// Kafka's tools show it.
func (c Client) javaHost() string { return "/" + c.Host }

// JoinGroup serves key 11, v0-9.
func (c *Coordinator) JoinGroup(
	ctx context.Context, client Client, req *kmsg.JoinGroupRequest,
) *kmsg.JoinGroupResponse {
	resp := c.join(ctx, client, req)
	resp.Version = req.Version
	const nullableProtocolVersion = 7
	if req.Version < nullableProtocolVersion {
		resp.Protocol = cmp.Or(resp.Protocol, new(""))
	} else if resp.Protocol != nil && *resp.Protocol == "" {
		resp.Protocol = nil
	}
	return resp
}

func (c *Coordinator) join(
	ctx context.Context, client Client, req *kmsg.JoinGroupRequest,
) *kmsg.JoinGroupResponse {
	if err := c.checkJoin(req); err != nil {
		return classic.JoinRefusal(req.MemberID, err)
	}
	join := classic.Join{JoinGroupRequest: req, ClientID: client.ID, ClientHost: client.javaHost()}
	if req.MemberID == "" {
		join.NewMemberID = c.newMemberID(*cmp.Or(req.InstanceID, &client.ID))
	}
	resp, err := shard.Park(ctx, c.shardOf(req.Group),
		func(s *machine.Groups, reply func(*kmsg.JoinGroupResponse)) {
			join.Reply = reply
			s.Classic.Join(join)
		})
	if err != nil {
		return classic.JoinRefusal(req.MemberID, err)
	}
	return resp
}

func (c *Coordinator) checkJoin(req *kmsg.JoinGroupRequest) error {
	session := time.Duration(req.SessionTimeoutMillis) * time.Millisecond
	longName := func(p kmsg.JoinGroupRequestProtocol) bool { return !storable(p.Name) }
	switch {
	case req.Group == "" || !storable(req.Group):
		return kerr.InvalidGroupID
	case session < c.config.GroupMinSessionTimeout || session > c.config.GroupMaxSessionTimeout:
		return kerr.InvalidSessionTimeout
	case !storable(req.ProtocolType), slices.ContainsFunc(req.Protocols, longName),
		!storable(req.MemberID), req.InstanceID != nil && !storable(*req.InstanceID):
		return kerr.InvalidRequest
	}
	return nil
}

// newMemberID returns a member id in Kafka's form: the instance id or client id, a hyphen and a random
// UUID. Some assignors rely on the prefix.
func (c *Coordinator) newMemberID(prefix string) string {
	const maxPrefix = 512
	if len(prefix) > maxPrefix {
		prefix = strings.ToValidUTF8(prefix[:maxPrefix], "")
	}
	return prefix + "-" + c.random.UUID().String()
}

// SyncGroup serves key 14, v0-5.
func (c *Coordinator) SyncGroup(
	ctx context.Context, req *kmsg.SyncGroupRequest,
) *kmsg.SyncGroupResponse {
	var resp *kmsg.SyncGroupResponse
	var err error
	switch {
	case req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil): // KIP-559
		err = kerr.InconsistentGroupProtocol
	case req.Group == "":
		err = kerr.InvalidGroupID
	default:
		resp, err = shard.Park(ctx, c.shardOf(req.Group),
			func(s *machine.Groups, reply func(*kmsg.SyncGroupResponse)) { s.Classic.Sync(req, reply) })
	}
	if err != nil {
		resp = classic.SyncRefusal(err)
	}
	resp.Version = req.Version
	return resp
}

// Heartbeat serves key 12, v0-4.
func (c *Coordinator) Heartbeat(
	ctx context.Context, req *kmsg.HeartbeatRequest,
) *kmsg.HeartbeatResponse {
	resp := &kmsg.HeartbeatResponse{Version: req.Version}
	if req.Group == "" {
		resp.ErrorCode = kerr.InvalidGroupID.Code
		return resp
	}
	refused, err := shard.Do(ctx, c.shardOf(req.Group),
		func(s *machine.Groups) error { return s.Classic.Heartbeat(req) })
	// As in Kafka, a heartbeat succeeds while the partition is loading. Older clients do not expect
	// COORDINATOR_LOAD_IN_PROGRESS here, and every session timeout starts again after the load.
	if !errors.Is(err, kerr.CoordinatorLoadInProgress) {
		resp.ErrorCode = shard.Code(cmp.Or(err, refused))
	}
	return resp
}

// LeaveGroup serves key 13, v0-5.
func (c *Coordinator) LeaveGroup(
	ctx context.Context, req *kmsg.LeaveGroupRequest,
) *kmsg.LeaveGroupResponse {
	resp := &kmsg.LeaveGroupResponse{Version: req.Version}
	if req.Group == "" {
		resp.ErrorCode = kerr.InvalidGroupID.Code
		return resp
	}
	batched, leavers := req.Version >= 3, req.Members
	if !batched {
		leavers = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	answers, err := shard.Do(ctx, c.shardOf(req.Group),
		func(s *machine.Groups) []kmsg.LeaveGroupResponseMember { return s.Classic.Leave(req.Group, leavers) })
	switch {
	case err != nil:
		resp.ErrorCode = shard.Code(err)
	case batched:
		resp.Members = answers
	default:
		resp.ErrorCode = answers[0].ErrorCode
	}
	return resp
}
