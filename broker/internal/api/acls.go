package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const noAuthorizer = "No Authorizer is configured: set authorizer.class.name to use ACLs."

// alterACLs serves keys 30 and 31, CreateAcls and DeleteAcls. Without an authorizer it refuses them, so
// that nobody relies on ACLs that are not enforced.
func alterACLs[Req kmsg.Request](c *call, req Req) kmsg.Response {
	if c.Authorizer == nil {
		return controller.Refuse(req, kerr.SecurityDisabled, noAuthorizer)
	}
	return forward(c, req)
}

// describeACLs serves key 29.
func describeACLs(c *call, req *kmsg.DescribeACLsRequest) kmsg.Response {
	if c.Authorizer == nil {
		return &kmsg.DescribeACLsResponse{
			ErrorCode: kerr.SecurityDisabled.Code, ErrorMessage: new(noAuthorizer),
		}
	}
	filter := kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	if err := metadata.CheckACLFilter(filter); err != nil {
		return &kmsg.DescribeACLsResponse{
			ErrorCode: kerr.InvalidRequest.Code, ErrorMessage: new(err.Error()),
		}
	}
	resp := kmsg.NewPtrDescribeACLsResponse()
	var last *kmsg.DescribeACLsResponseResource
	for acl := range c.image().ACLsMatching(filter) {
		if last == nil || last.ResourceType != acl.ResourceType || last.ResourceName != acl.Name ||
			last.ResourcePatternType != acl.Pattern {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: acl.ResourceType, ResourceName: acl.Name, ResourcePatternType: acl.Pattern,
			})
			last = &resp.Resources[len(resp.Resources)-1]
		}
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	return resp
}

func refuseDescribeACLs(_ *kmsg.DescribeACLsRequest, cause *kerr.Error) kmsg.Response {
	return &kmsg.DescribeACLsResponse{
		ErrorCode: cause.Code, ErrorMessage: new(denialMessage(cause)),
	}
}
