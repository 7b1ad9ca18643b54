package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

func authorizeAlterConfigs(
	c *call, req *kmsg.AlterConfigsRequest, serve func() *kmsg.AlterConfigsResponse,
) *kmsg.AlterConfigsResponse {
	refused := removeRefused(&req.Resources, func(r kmsg.AlterConfigsRequestResource) *kmsg.AlterConfigsResponseResource {
		return c.refuseConfigs(acl.AlterConfigs, r.ResourceType, r.ResourceName)
	})
	resp := serveUnlessEmpty(req, req.Resources, serve)
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

func authorizeIncrementalAlterConfigs(
	c *call, req *kmsg.IncrementalAlterConfigsRequest, serve func() *kmsg.IncrementalAlterConfigsResponse,
) *kmsg.IncrementalAlterConfigsResponse {
	type answer = kmsg.IncrementalAlterConfigsResponseResource
	refused := removeRefused(&req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) *answer {
		return (*answer)(c.refuseConfigs(acl.AlterConfigs, r.ResourceType, r.ResourceName))
	})
	resp := serveUnlessEmpty(req, req.Resources, serve)
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

// refuseConfigs returns nil if the client may do op on those configs.
func (c *call) refuseConfigs(
	op acl.Operation, kind kmsg.ConfigResourceType, name string,
) *kmsg.AlterConfigsResponseResource {
	owner, cause := ownerOfConfigs(kind, name)
	if c.may(op, owner) {
		return nil
	}
	return &kmsg.AlterConfigsResponseResource{
		ResourceType: kind, ResourceName: name, ErrorCode: cause.Code, ErrorMessage: new(denialMessage(cause)),
	}
}

// ownerOfConfigs returns the resource whose ACLs apply to a set of configs, and the error for a client
// that lacks the right.
func ownerOfConfigs(kind kmsg.ConfigResourceType, name string) (acl.Resource, *kerr.Error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return acl.Topic(name), kerr.TopicAuthorizationFailed
	case kmsg.ConfigResourceTypeGroupConfig:
		return acl.Group(name), kerr.GroupAuthorizationFailed
	}
	return acl.Cluster(), kerr.ClusterAuthorizationFailed
}
