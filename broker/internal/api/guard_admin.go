package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// An admin request is checked by the node that receives it. That node forwards what is left under
// its own principal, and the controller trusts it for holding ClusterAction.

// mayCreate reports whether the client may create a topic, by request or by asking for it.
func (c *call) mayCreate(topic string) bool {
	return c.holds(acl.Create, acl.Cluster()) || c.may(acl.Create, acl.Topic(topic))
}

func guardCreateTopics(
	c *call, req *kmsg.CreateTopicsRequest, serve func() *kmsg.CreateTopicsResponse,
) *kmsg.CreateTopicsResponse {
	refused := sift(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsResponseTopic {
		if c.mayCreate(t.Topic) {
			return nil
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode = t.Topic, kerr.TopicAuthorizationFailed.Code
		answer.ErrorMessage, answer.Configs = new("Authorization failed."), []kmsg.CreateTopicsResponseTopicConfig{}
		return &answer
	})
	resp := serveAny(req, req.Topics, serve)
	for i := range resp.Topics {
		if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.holds(acl.DescribeConfigs, acl.Topic(t.Topic)) {
			t.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
			t.Configs, t.NumPartitions, t.ReplicationFactor = []kmsg.CreateTopicsResponseTopicConfig{}, -1, -1
		}
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func guardDeleteTopics(
	c *call, req *kmsg.DeleteTopicsRequest, serve func() *kmsg.DeleteTopicsResponse,
) *kmsg.DeleteTopicsResponse {
	if c.holds(acl.Delete, acl.Cluster()) {
		return serve()
	}
	refused := append(sift(&req.TopicNames, c.refuseDeletion), sift(&req.Topics,
		func(t kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsResponseTopic {
			switch hasID := t.TopicID != (protocol.TopicID{}); {
			case t.Topic != nil && !hasID:
				return c.refuseDeletion(*t.Topic)
			case t.Topic == nil && hasID:
				return c.refuseDeletionByID(t.TopicID)
			}
			return &kmsg.DeleteTopicsResponseTopic{
				Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerr.InvalidRequest.Code,
				ErrorMessage: new("Give either the name of a topic or its id."),
			}
		})...)
	resp := kmsg.NewPtrDeleteTopicsResponse()
	if len(req.TopicNames)+len(req.Topics) > 0 {
		resp = serve()
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func (c *call) refuseDeletion(name string) *kmsg.DeleteTopicsResponseTopic {
	visible := c.holds(acl.Describe, acl.Topic(name))
	switch {
	case c.may(acl.Delete, acl.Topic(name)) && c.may(acl.Describe, acl.Topic(name)):
		return nil
	case visible && c.image().Topic(name) == nil:
		return &kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: kerr.UnknownTopicOrPartition.Code}
	}
	cause := kerr.TopicAuthorizationFailed
	return &kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: cause.Code, ErrorMessage: new(refusalMessage(cause))}
}

func (c *call) refuseDeletionByID(id protocol.TopicID) *kmsg.DeleteTopicsResponseTopic {
	code := c.topicRefusal(acl.Delete, "", id)
	if code == 0 {
		return nil
	}
	answer := &kmsg.DeleteTopicsResponseTopic{TopicID: id, ErrorCode: code}
	if topic := c.image().TopicByID(id); topic != nil && c.holds(acl.Describe, acl.Topic(topic.Name)) {
		answer.Topic = &topic.Name
	}
	return answer
}

func guardCreatePartitions(
	c *call, req *kmsg.CreatePartitionsRequest, serve func() *kmsg.CreatePartitionsResponse,
) *kmsg.CreatePartitionsResponse {
	refused := sift(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) *kmsg.CreatePartitionsResponseTopic {
		if c.may(acl.Alter, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: kerr.TopicAuthorizationFailed.Code}
	})
	resp := serveAny(req, req.Topics, serve)
	resp.Topics = append(refused, resp.Topics...)
	return resp
}

// ownerOfConfigs returns the resource whose rights govern a set of configs, and its refusal.
func ownerOfConfigs(kind kmsg.ConfigResourceType, name string) (acl.Resource, *kerr.Error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return acl.Topic(name), kerr.TopicAuthorizationFailed
	case kmsg.ConfigResourceTypeGroupConfig:
		return acl.Group(name), kerr.GroupAuthorizationFailed
	}
	return acl.Cluster(), kerr.ClusterAuthorizationFailed
}

// refuseConfigs returns nil if the client may do op on those configs.
func (c *call) refuseConfigs(op acl.Operation, kind kmsg.ConfigResourceType, name string) *kmsg.AlterConfigsResponseResource {
	owner, cause := ownerOfConfigs(kind, name)
	if c.may(op, owner) {
		return nil
	}
	return &kmsg.AlterConfigsResponseResource{
		ResourceType: kind, ResourceName: name, ErrorCode: cause.Code, ErrorMessage: new(refusalMessage(cause)),
	}
}

func guardDescribeConfigs(
	c *call, req *kmsg.DescribeConfigsRequest, serve func() *kmsg.DescribeConfigsResponse,
) *kmsg.DescribeConfigsResponse {
	refused := sift(&req.Resources, func(r kmsg.DescribeConfigsRequestResource) *kmsg.DescribeConfigsResponseResource {
		answer := c.refuseConfigs(acl.DescribeConfigs, r.ResourceType, r.ResourceName)
		if answer == nil {
			return nil
		}
		return &kmsg.DescribeConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName,
			ErrorCode: answer.ErrorCode, ErrorMessage: answer.ErrorMessage,
		}
	})
	resp := serve()
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

func guardAlterConfigs(
	c *call, req *kmsg.AlterConfigsRequest, serve func() *kmsg.AlterConfigsResponse,
) *kmsg.AlterConfigsResponse {
	refused := sift(&req.Resources, func(r kmsg.AlterConfigsRequestResource) *kmsg.AlterConfigsResponseResource {
		return c.refuseConfigs(acl.AlterConfigs, r.ResourceType, r.ResourceName)
	})
	resp := serveAny(req, req.Resources, serve)
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

func guardIncrementalAlterConfigs(
	c *call, req *kmsg.IncrementalAlterConfigsRequest, serve func() *kmsg.IncrementalAlterConfigsResponse,
) *kmsg.IncrementalAlterConfigsResponse {
	type answer = kmsg.IncrementalAlterConfigsResponseResource
	refused := sift(&req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) *answer {
		return (*answer)(c.refuseConfigs(acl.AlterConfigs, r.ResourceType, r.ResourceName))
	})
	resp := serveAny(req, req.Resources, serve)
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

func refuseMoves(req *kmsg.AlterReplicaLogDirsRequest, cause *kerr.Error) kmsg.Response {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
				func(partition int32) kmsg.AlterReplicaLogDirsResponseTopicPartition {
					return kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: partition, ErrorCode: cause.Code}
				})})
		}
	}
	return resp
}

// guardDescribeCluster lets anyone list the brokers, as Metadata does, but only administrators the
// controllers.
func guardDescribeCluster(
	c *call, req *kmsg.DescribeClusterRequest, serve func() *kmsg.DescribeClusterResponse,
) *kmsg.DescribeClusterResponse {
	if !c.isBroker() && !c.may(acl.Alter, acl.Cluster()) {
		return refusal(req, kerr.ClusterAuthorizationFailed).(*kmsg.DescribeClusterResponse)
	}
	resp := serve()
	if req.IncludeClusterAuthorizedOperations && resp.ErrorCode == 0 {
		resp.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return resp
}

// clusterOperations tells a client nothing unless it may describe the cluster.
func (c *call) clusterOperations() int32 {
	if !c.holds(acl.Describe, acl.Cluster()) {
		return 0
	}
	return c.permitted(clusterOperations, acl.Cluster())
}
