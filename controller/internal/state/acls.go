package state

import (
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

const (
	// maxACLChanges is Kafka's bound on what one request adds or removes.
	maxACLChanges = 10_000
	// maxACLs bounds the ACLs of a cluster.
	maxACLs = 500_000
	// maxACLsPerPrincipal bounds the ACLs of one principal on one resource pattern. Each change to that
	// list copies it.
	maxACLsPerPrincipal = 1000
	// maxACLComparisons bounds the work of one request, whose filters may each read every ACL.
	maxACLComparisons = 20_000_000
)

// createACLs serves key 30, v0-3. Creating an ACL that already exists succeeds.
func (d *draft) createACLs(req *kmsg.CreateACLsRequest) kmsg.Response {
	if len(req.Creations) > maxACLChanges {
		return errorResponse(req, refusal.New(kerr.PolicyViolation, "Create at most %d ACLs in one request.", maxACLChanges))
	}
	resp := req.ResponseKind().(*kmsg.CreateACLsResponse)
	for _, c := range req.Creations {
		acl := metadata.ACL{
			ResourceType: c.ResourceType, Name: c.ResourceName, Pattern: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		refused := checkACL(acl)
		switch acls := d.Image.ACLs(); {
		case refused != nil || acls.Contains(acl):
		case acls.Len() >= maxACLs:
			refused = refusal.New(kerr.PolicyViolation, "The cluster has %d ACLs, which is the limit. "+
				"Replace some by prefixed ones.", maxACLs)
		case len(acls.WithSamePatternAndPrincipal(acl)) >= maxACLsPerPrincipal:
			refused = refusal.New(kerr.PolicyViolation, "The principal has %d ACLs on this resource, which is the limit. "+
				"Replace hosts by ranges such as 192.0.2.0/24.", maxACLsPerPrincipal)
		default:
			d.add(&metadata.AddACL{ACL: acl})
		}
		var result kmsg.CreateACLsResponseResult
		result.ErrorCode, result.ErrorMessage = refused.Fields()
		resp.Results = append(resp.Results, result)
	}
	return resp
}

func checkACL(acl metadata.ACL) *refusal.Error {
	invalid := func(format string, args ...any) *refusal.Error {
		return refusal.New(kerr.InvalidRequest, format, args...)
	}
	switch {
	case acl.ResourceType < kmsg.ACLResourceTypeTopic || acl.ResourceType > kmsg.ACLResourceTypeUser:
		return invalid("Invalid resourceType %v", acl.ResourceType)
	case acl.Pattern != kmsg.ACLResourcePatternTypeLiteral && acl.Pattern != kmsg.ACLResourcePatternTypePrefixed:
		return invalid("Invalid patternType %v", acl.Pattern)
	case acl.Operation < kmsg.ACLOperationAll || acl.Operation > metadata.LastOperation:
		return invalid("Invalid operation %v", acl.Operation)
	case acl.Permission != kmsg.ACLPermissionTypeAllow && acl.Permission != kmsg.ACLPermissionTypeDeny:
		return invalid("Invalid permissionType %v", acl.Permission)
	case acl.ResourceType == kmsg.ACLResourceTypeCluster && acl.Name != metadata.ClusterResource:
		return invalid("The only valid name for the CLUSTER resource is %s", metadata.ClusterResource)
	case acl.Name == "":
		return invalid("Invalid empty resource name")
	case !strings.Contains(acl.Principal, ":"):
		return invalid("Could not parse principal from `%s` (no colon is present separating the "+
			"principal type from the principal name)", acl.Principal)
	case acl.Host == "":
		return invalid("Host pattern cannot be null or empty")
	}
	if strings.Contains(acl.Host, "/") {
		if network, err := netip.ParsePrefix(acl.Host); err != nil || network.Addr().Is4In6() {
			return invalid("Invalid CIDR notation '%s': write a range such as 192.0.2.0/24.", acl.Host)
		}
		return nil
	}
	// A host that is not an address matches no client. An Allow with that mistake is soon noticed, but a
	// Deny is not, so it is refused.
	_, err := netip.ParseAddr(acl.Host)
	if err != nil && acl.Host != metadata.Wildcard && acl.Permission == kmsg.ACLPermissionTypeDeny {
		return invalid("The host %.100q would deny nobody, since clients are known by their address: "+
			"write an IP address, a range such as 192.0.2.0/24, or *.", acl.Host)
	}
	return nil
}

// deleteACLs serves key 31, v0-3. An ACL that several filters match is reported under each.
func (d *draft) deleteACLs(req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteACLsResponse)
	before := d.Image
	changes, comparisons := 0, 0
	for _, filter := range req.Filters {
		if comparisons <= maxACLComparisons {
			comparisons += before.ACLs().Candidates(filter)
		}
		var matches []metadata.ACL
		var refused *refusal.Error
		if err := metadata.CheckACLFilter(filter); err != nil {
			refused = refusal.New(kerr.InvalidRequest, "%v", err)
		} else if comparisons > maxACLComparisons {
			refused = refusal.New(kerr.PolicyViolation, "Too many filters in one request; send the rest in another.")
		} else {
			matches, refused = matchingACLs(before, filter, maxACLChanges-changes)
		}
		changes += len(matches)
		var result kmsg.DeleteACLsResponseResult
		result.ErrorCode, result.ErrorMessage = refused.Fields()
		for _, acl := range matches {
			if d.Image.ACLs().Contains(acl) {
				d.add(&metadata.RemoveACL{ACL: acl})
			}
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: acl.ResourceType, ResourceName: acl.Name, ResourcePatternType: acl.Pattern,
				Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
			})
		}
		resp.Results = append(resp.Results, result)
	}
	return resp
}

func matchingACLs(image *metadata.Image, filter kmsg.DeleteACLsRequestFilter, limit int) ([]metadata.ACL, *refusal.Error) {
	var matches []metadata.ACL
	for acl := range image.ACLsMatching(filter) {
		if len(matches) == limit {
			return nil, refusal.New(kerr.InvalidRequest,
				"Cannot remove more than %d acls in a single delete operation.", maxACLChanges)
		}
		matches = append(matches, acl)
	}
	return matches, nil
}
