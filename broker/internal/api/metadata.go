package api

import (
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// electionWait is the longest that awaitElection delays a request, counted from when the connection was
// lost.
const electionWait = 300 * time.Millisecond

// describeMetadata serves key 3, Metadata. A topic that it creates can be used as soon as it answers.
func (b *BrokerHandler) describeMetadata(c *call, req *kmsg.MetadataRequest) kmsg.Response {
	b.awaitElection(c)
	var refused map[string]int16
	if c.Config.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < 4) {
		refused = b.createMissing(c, req)
	}
	if c.socket.ChargeBuild(metadataCost(c.image(), req)) != nil {
		return nil
	}

	c.resumeRequestTimer()
	image := c.image()
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = new(image.ClusterID()), c.adminBroker(image)
	for _, broker := range image.Brokers() {
		if a, ok := c.addressOf(broker); ok && (isLive(broker) || c.rdkafka && b.fencedBrokers.recentlyFenced(broker.ID)) {
			resp.Brokers = append(resp.Brokers, a)
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = c.clusterOperations()
	}
	if asksForAllTopics(req) {
		for topic := range image.Topics() {
			if c.mayWithoutAudit(acl.Describe, acl.Topic(topic.Name)) {
				resp.Topics = append(resp.Topics, c.describeTopic(image, topic, req))
			}
		}
		return resp
	}
	type identity struct {
		name string
		id   protocol.TopicID
	}
	// Describe each topic only once, so that a short request cannot ask for a huge reply.
	seen := make(map[identity]bool, len(req.Topics))
	for _, named := range req.Topics {
		id := identity{id: named.TopicID}
		if named.Topic != nil && named.TopicID == (protocol.TopicID{}) {
			id.name = *named.Topic
		}
		if !seen[id] {
			seen[id] = true
			resp.Topics = append(resp.Topics, c.describeNamed(image, id.name, id.id, req, refused))
		}
	}
	return resp
}

func asksForAllTopics(req *kmsg.MetadataRequest) bool {
	return req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
}

// awaitElection delays a request briefly if this broker's replica fetcher has just lost its connection to
// a leader that the metadata still shows as live. New leaders are then probably about to be elected. A
// client that was given the old leader now would fail and back off, for up to several seconds.
func (b *BrokerHandler) awaitElection(c *call) {
	lost := b.Fetchers.LastLoss(c.image())
	if time.Since(lost) >= electionWait {
		return
	}
	ctx, cancel := context.WithDeadline(c.ctx, lost.Add(electionWait))
	defer cancel()
	// If no election comes, the metadata that we have is right.
	_ = b.Metadata.Await(ctx, func(image *metadata.Image) bool {
		return b.Fetchers.LastLoss(image).Before(lost)
	})
}

// createMissing auto-creates the topics that the request names and the client may create. It returns the
// error code to give for each topic if it still does not exist.
func (b *BrokerHandler) createMissing(c *call, req *kmsg.MetadataRequest) map[string]int16 {
	image, codes := c.image(), make(map[string]int16)
	var names []string
	for _, named := range req.Topics {
		switch name := named.Topic; {
		case name == nil || named.TopicID != protocol.TopicID{} || image.Topic(*name) != nil:
		case metadata.CheckTopicName(*name) != nil || !c.mayWithoutAudit(acl.Describe, acl.Topic(*name)):
		case c.mayCreate(*name):
			names = append(names, *name)
		default:
			codes[*name] = kerr.TopicAuthorizationFailed.Code
		}
	}
	maps.Copy(codes, b.createTopics(c, names))
	return codes
}

// describeNamed describes a topic that the request names, by name or by id. refused is the result of
// createMissing.
func (c *call) describeNamed(image *metadata.Image, name string, id protocol.TopicID, req *kmsg.MetadataRequest,
	refused map[string]int16,
) kmsg.MetadataResponseTopic {
	byID := id != protocol.TopicID{}
	topic := image.Topic(name)
	if byID {
		topic = image.TopicByID(id)
	}
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &name, id, config.IsInternalTopic(name)
	switch {
	case byID && req.Version < 12: // versions 10 and 11 have the id field, but Kafka never served it
		answer.ErrorCode = kerr.InvalidRequest.Code
	case byID && topic == nil:
		answer.Topic, answer.ErrorCode = nil, kerr.UnknownTopicID.Code
	case byID && !c.may(acl.Describe, acl.Topic(topic.Name)):
		answer.Topic, answer.ErrorCode = nil, kerr.TopicAuthorizationFailed.Code
	case !byID && !c.may(acl.Describe, acl.Topic(name)):
		answer.IsInternal, answer.ErrorCode = false, kerr.TopicAuthorizationFailed.Code
	case topic != nil:
		return c.describeTopic(image, topic, req)
	case metadata.CheckTopicName(name) != nil:
		answer.ErrorCode = kerr.InvalidTopicException.Code
	case refused[name] != 0:
		answer.ErrorCode = refused[name]
	default:
		answer.ErrorCode = kerr.UnknownTopicOrPartition.Code
	}
	if req.IncludeTopicAuthorizedOperations && !byID && answer.ErrorCode != kerr.TopicAuthorizationFailed.Code {
		answer.AuthorizedOperations = c.authorizedOperations(topicOperations, acl.Topic(name))
	}
	return answer
}

func (c *call) describeTopic(image *metadata.Image, topic *metadata.Topic, req *kmsg.MetadataRequest) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &topic.Name, topic.ID, config.IsInternalTopic(topic.Name)
	if req.IncludeTopicAuthorizedOperations {
		answer.AuthorizedOperations = c.authorizedOperations(topicOperations, acl.Topic(topic.Name))
	}
	answer.Partitions = make([]kmsg.MetadataResponseTopicPartition, 0, topic.PartitionCount())
	for index, state := range topic.Partitions() {
		p := kmsg.MetadataResponseTopicPartition{
			Partition:       index,
			Leader:          state.Leader,
			LeaderEpoch:     state.LeaderEpoch,
			Replicas:        state.Replicas,
			ISR:             state.ISR,
			OfflineReplicas: c.offlineReplicas(image, state),
		}
		if _, ok := c.leaderOf(image, state); !ok {
			p.Leader, p.ErrorCode = metadata.NoLeader, kerr.LeaderNotAvailable.Code
			if isLive(image.Broker(state.Leader)) && req.Version >= 6 {
				p.ErrorCode = kerr.ListenerNotFound.Code
			}
		}
		answer.Partitions = append(answer.Partitions, p)
	}
	return answer
}
