package coordinator

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/consumer"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

// ConsumerGroupHeartbeat serves key 68, v0-1 (KIP-848).
func (c *Coordinator) ConsumerGroupHeartbeat(
	ctx context.Context, client Client, req *kmsg.ConsumerGroupHeartbeatRequest,
) *kmsg.ConsumerGroupHeartbeatResponse {
	resp, err := c.consumerHeartbeat(ctx, client, *req)
	if err != nil {
		resp = consumer.HeartbeatRefusal(err)
	}
	resp.Version = req.Version
	return resp
}

func (c *Coordinator) consumerHeartbeat(
	ctx context.Context, client Client, req kmsg.ConsumerGroupHeartbeatRequest,
) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if err := c.checkConsumerHeartbeat(&req); err != nil {
		return nil, err
	}
	if req.MemberID == "" { // only in v0; from v1 the client generates the id (KIP-1082)
		req.MemberID = protocol.FormatUUID(c.random.UUID())
	}
	heartbeat := consumer.Heartbeat{
		ConsumerGroupHeartbeatRequest: &req, ClientID: client.ID, ClientHost: client.javaHost(),
	}
	// The shard may ask for the member's regular expression to be matched against the topics. That is
	// done here, outside the shard, and the heartbeat is then sent again. A third attempt is needed
	// only if another request changes the member's subscription in between.
	for range 3 {
		attempt := heartbeat
		answer, err := shard.Do(ctx, c.shardOf(req.Group),
			func(s *machine.Groups) consumer.HeartbeatAnswer { return s.Consumer.Heartbeat(attempt) })
		if err != nil || answer.Response != nil {
			return answer.Response, err
		}
		heartbeat.Match, err = c.match(answer.Regex, client)
		if err != nil {
			return nil, err
		}
	}
	return nil, kerr.CoordinatorLoadInProgress
}

func (c *Coordinator) checkConsumerHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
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
		return refusal.New(kerr.InvalidRequest, "%s", problem)
	case req.ServerAssignor != nil && !slices.Contains(assignors, *req.ServerAssignor):
		return refusal.New(kerr.UnsupportedAssignor, "ServerAssignor %.200s is not supported. Supported assignors: %s.",
			*req.ServerAssignor, strings.Join(assignors, ", "))
	}
	return nil
}

// ConsumerGroupDescribe serves key 69, v0-1. Authorized operations are left for the caller to fill in.
func (c *Coordinator) ConsumerGroupDescribe(
	ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest,
) *kmsg.ConsumerGroupDescribeResponse {
	ids := distinct(req.Groups, func(id string) string { return id })
	groups := serveGroups(ctx, c, ids,
		func(s *machine.Groups, i int) kmsg.ConsumerGroupDescribeResponseGroup {
			return s.Consumer.Describe(ids[i])
		},
		func(i int, code int16) kmsg.ConsumerGroupDescribeResponseGroup {
			return consumer.DescribeRefusal(ids[i], kerr.ErrorForCode(code))
		})
	if i := slices.Index(ids, ""); i >= 0 {
		groups[i] = consumer.DescribeRefusal("", kerr.InvalidGroupID)
	}
	return &kmsg.ConsumerGroupDescribeResponse{Version: req.Version, Groups: groups}
}
