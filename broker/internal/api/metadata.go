package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// electionWait is how long after losing a leader this broker holds back its metadata. A client
// that asks just before the election commits would otherwise back off, for up to seconds.
const electionWait = 300 * time.Millisecond

// describeMetadata serves key 3. A topic that it creates can be used as soon as it answers.
func describeMetadata(c *call, req *kmsg.MetadataRequest) kmsg.Response {
	c.awaitElection()
	var refused map[string]int16
	if c.Config.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < 4) {
		refused = c.createTopics(missingTopics(c.image(), req))
	}

	image := c.image()
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = new(image.ClusterID()), c.adminBroker(image)
	for _, broker := range image.Brokers() {
		if a, ok := c.addressOf(broker); ok && isLive(broker) {
			resp.Brokers = append(resp.Brokers, a)
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for topic := range image.Topics() {
			resp.Topics = append(resp.Topics, c.describeTopic(image, topic, req))
		}
		return resp
	}
	type identity struct {
		name string
		id   [16]byte
	}
	seen := make(map[identity]bool, len(req.Topics)) // or a short request could ask for a huge reply
	for _, named := range req.Topics {
		id := identity{id: named.TopicID}
		if named.Topic != nil && named.TopicID == [16]byte{} {
			id.name = *named.Topic
		}
		if !seen[id] {
			seen[id] = true
			resp.Topics = append(resp.Topics, c.describeNamed(image, id.name, id.id, req, refused))
		}
	}
	return resp
}

func (c *call) awaitElection() {
	lost := c.Fetchers.LastLoss(c.image())
	if time.Since(lost) >= electionWait {
		return
	}
	ctx, cancel := context.WithDeadline(c.ctx, lost.Add(electionWait))
	defer cancel()
	// If no election comes, the metadata that we have is right.
	_ = c.Replicas.AwaitImage(ctx, func(image *metadata.Image) bool {
		return c.Fetchers.LastLoss(image).Before(lost)
	})
}

func missingTopics(image *metadata.Image, req *kmsg.MetadataRequest) []string {
	var names []string
	for _, named := range req.Topics {
		if named.Topic != nil && named.TopicID == [16]byte{} && image.Topic(*named.Topic) == nil &&
			metadata.CheckTopicName(*named.Topic) == nil {
			names = append(names, *named.Topic)
		}
	}
	return names
}

func (c *call) describeNamed(image *metadata.Image, name string, id [16]byte, req *kmsg.MetadataRequest,
	refused map[string]int16,
) kmsg.MetadataResponseTopic {
	byID := id != [16]byte{}
	topic := image.Topic(name)
	if byID {
		topic = image.TopicByID(id)
	}
	if topic != nil && (!byID || req.Version >= 12) {
		return c.describeTopic(image, topic, req)
	}
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &name, id, metadata.IsInternal(name)
	switch {
	case byID && req.Version < 12: // the field is there, but was never served
		answer.ErrorCode = kerr.InvalidRequest.Code
	case byID:
		answer.Topic, answer.ErrorCode = nil, kerr.UnknownTopicID.Code
	case metadata.CheckTopicName(name) != nil:
		answer.ErrorCode = kerr.InvalidTopicException.Code
	case refused[name] != 0:
		answer.ErrorCode = refused[name]
	default:
		answer.ErrorCode = kerr.UnknownTopicOrPartition.Code
	}
	if req.IncludeTopicAuthorizedOperations && !byID {
		answer.AuthorizedOperations = topicOperations
	}
	return answer
}

func (c *call) describeTopic(image *metadata.Image, topic *metadata.Topic, req *kmsg.MetadataRequest) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &topic.Name, topic.ID, metadata.IsInternal(topic.Name)
	if req.IncludeTopicAuthorizedOperations {
		answer.AuthorizedOperations = topicOperations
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
