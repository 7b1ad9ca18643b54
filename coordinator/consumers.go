package coordinator

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// ConsumerGroupHeartbeat serves key 68, v0-1 (KIP-848).
func (c *Coordinator) ConsumerGroupHeartbeat(
	ctx context.Context, client Client, req *kmsg.ConsumerGroupHeartbeatRequest,
) *kmsg.ConsumerGroupHeartbeatResponse {
	resp, err := c.beat(ctx, client, *req)
	if err != nil {
		resp = group.BeatRefusal(err)
	}
	resp.Version = req.Version
	return resp
}

func (c *Coordinator) beat(
	ctx context.Context, client Client, req kmsg.ConsumerGroupHeartbeatRequest,
) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if err := c.checkBeat(&req); err != nil {
		return nil, err
	}
	if req.MemberID == "" { // from v1 the client chooses it (KIP-1082)
		var id [16]byte
		rand.Read(id[:])
		req.MemberID = protocol.FormatUUID(id)
	}
	beat := group.Beat{ConsumerGroupHeartbeatRequest: &req, ClientID: client.ID, ClientHost: client.javaHost()}
	// A third attempt is needed only if another request changes the member's subscription meanwhile.
	for range 3 {
		attempt := beat
		answer, err := shard.Do(ctx, c.shardOf(req.Group),
			func(s *group.State) group.BeatAnswer { return s.ConsumerHeartbeat(attempt) })
		if err != nil || answer.Response != nil {
			return answer.Response, err
		}
		if beat.Match, err = c.match(answer.Regex, client); err != nil {
			return nil, err
		}
	}
	return nil, kerr.CoordinatorLoadInProgress
}

func (c *Coordinator) checkBeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	blank := func(text *string) bool { return text != nil && strings.TrimSpace(*text) == "" }
	tooLong := func(text *string) bool { return text != nil && !storable(*text) }
	joining, problem := req.MemberEpoch == 0, ""
	switch {
	case blank(&req.MemberID) && (req.Version >= 1 || !joining):
		problem = "MemberId can't be empty."
	case blank(&req.Group):
		problem = "GroupId can't be empty."
	case blank(req.InstanceID):
		problem = "InstanceId can't be empty."
	case blank(req.RackID):
		problem = "RackId can't be empty."
	case slices.ContainsFunc([]*string{&req.MemberID, &req.Group, req.InstanceID, req.RackID}, tooLong):
		problem = "An id can't be longer than 32767 bytes."
	case joining && req.RebalanceTimeoutMillis == -1:
		problem = "RebalanceTimeoutMs must be provided in first request."
	case joining && (req.Topics == nil || len(req.Topics) > 0):
		problem = "TopicPartitions must be empty when (re-)joining."
	case joining && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		problem = "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining."
	case req.MemberEpoch == -2 && req.InstanceID == nil:
		problem = "InstanceId can't be null."
	case req.MemberEpoch < -2:
		problem = "MemberEpoch must be greater than or equal to -2."
	}
	switch assignors := c.config.Consumers.Assignors; {
	case problem != "":
		return group.Refuse(kerr.InvalidRequest, "%s", problem)
	case req.ServerAssignor != nil && !slices.Contains(assignors, *req.ServerAssignor):
		return group.Refuse(kerr.UnsupportedAssignor, "ServerAssignor %.200s is not supported. Supported assignors: %s.",
			*req.ServerAssignor, strings.Join(assignors, ", "))
	}
	return nil
}

// ConsumerGroupDescribe serves key 69, v0-1. Authorized operations are left for the caller to fill in.
func (c *Coordinator) ConsumerGroupDescribe(
	ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest,
) *kmsg.ConsumerGroupDescribeResponse {
	ids := distinct(req.Groups, func(id string) string { return id })
	groups := scatter(ctx, c, ids,
		func(s *group.State, i int) kmsg.ConsumerGroupDescribeResponseGroup {
			return s.DescribeConsumers(ids[i])
		},
		func(i int, code int16) kmsg.ConsumerGroupDescribeResponseGroup {
			return group.DescribeRefusal(ids[i], kerr.ErrorForCode(code))
		})
	if i := slices.Index(ids, ""); i >= 0 {
		groups[i] = group.DescribeRefusal("", kerr.InvalidGroupID)
	}
	return &kmsg.ConsumerGroupDescribeResponse{Version: req.Version, Groups: groups}
}
