package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	mayAll             = kmsg.ACLOperationAll
	mayRead            = kmsg.ACLOperationRead
	mayWrite           = kmsg.ACLOperationWrite
	mayCreate          = kmsg.ACLOperationCreate
	mayDelete          = kmsg.ACLOperationDelete
	mayAlter           = kmsg.ACLOperationAlter
	mayDescribe        = kmsg.ACLOperationDescribe
	mayActAsNode       = kmsg.ACLOperationClusterAction
	mayDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	mayAlterConfigs    = kmsg.ACLOperationAlterConfigs

	onTopic       = kmsg.ACLResourceTypeTopic
	onGroup       = kmsg.ACLResourceTypeGroup
	onCluster     = kmsg.ACLResourceTypeCluster
	onTransaction = kmsg.ACLResourceTypeTransactionalId

	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed

	clusterName = "kafka-cluster"
)

type (
	aclBinding kmsg.CreateACLsRequestCreation
	aclFilter  = kmsg.DeleteACLsRequestFilter
)

func allow(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) aclBinding {
	return aclBinding{
		ResourceType: kind, ResourceName: name, ResourcePatternType: literal,
		Principal: "User:nobody", Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func (a aclBinding) with(change func(*aclBinding)) aclBinding {
	change(&a)
	return a
}

func (a aclBinding) of(principal string) aclBinding {
	return a.with(func(a *aclBinding) { a.Principal = principal })
}

func (a aclBinding) from(host string) aclBinding {
	return a.with(func(a *aclBinding) { a.Host = host })
}

func (a aclBinding) asPrefix() aclBinding {
	return a.with(func(a *aclBinding) { a.ResourcePatternType = prefixed })
}

func (a aclBinding) denied() aclBinding {
	return a.with(func(a *aclBinding) { a.PermissionType = kmsg.ACLPermissionTypeDeny })
}

// filter matches exactly a.
func (a aclBinding) filter() aclFilter {
	return aclFilter{
		ResourceType: a.ResourceType, ResourceName: &a.ResourceName, ResourcePatternType: a.ResourcePatternType,
		Principal: &a.Principal, Host: &a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
	}
}

// aclsOf matches every ACL of a principal.
func aclsOf(principal string) aclFilter {
	return aclFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: &principal, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func createACLsRequest(acls ...aclBinding) *kmsg.CreateACLsRequest {
	return &kmsg.CreateACLsRequest{Creations: mapped(acls,
		func(a aclBinding) kmsg.CreateACLsRequestCreation { return kmsg.CreateACLsRequestCreation(a) })}
}

func (c *client) createACLs(acls ...aclBinding) []kmsg.CreateACLsResponseResult {
	c.Helper()
	results := call[*kmsg.CreateACLsResponse](c, createACLsRequest(acls...)).Results
	equal(c, "results", len(results), len(acls))
	return results
}

func describeACLsRequest(f aclFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func (c *client) describeACLs(f aclFilter) (acls []aclBinding) {
	c.Helper()
	response := call[*kmsg.DescribeACLsResponse](c, describeACLsRequest(f))
	c.ok("describe ACLs", response.ErrorCode)
	for _, r := range response.Resources {
		for _, a := range r.ACLs {
			acls = append(acls, aclBinding{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
			})
		}
	}
	return acls
}

func (c *client) deleteACLs(f aclFilter) kmsg.DeleteACLsResponseResult {
	c.Helper()
	return only(c, call[*kmsg.DeleteACLsResponse](c, &kmsg.DeleteACLsRequest{Filters: []aclFilter{f}}).Results)
}

func removedBy(result kmsg.DeleteACLsResponseResult) []aclBinding {
	return mapped(result.MatchingACLs, func(a kmsg.DeleteACLsResponseResultMatchingACL) aclBinding {
		return aclBinding{
			ResourceType: a.ResourceType, ResourceName: a.ResourceName, ResourcePatternType: a.ResourcePatternType,
			Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
		}
	})
}

func eachACLAPI(t *testing.T, body func(*testing.T, span)) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs} {
		t.Run(key.Name(), func(t *testing.T) { body(t, all(key)) })
	}
}

func TestACLsAreRefusedWithoutAnAuthorizer(t *testing.T) {
	eachACLAPI(t, func(t *testing.T, s span) {
		s.each(t, func(c *client) {
			a := allow(mayRead, onTopic, uniqueName())
			for _, c := range c.onBothListeners() {
				described := call[*kmsg.DescribeACLsResponse](c, describeACLsRequest(a.filter()))
				c.code("describe", described.ErrorCode, kerr.SecurityDisabled)
				c.explained("describe", described.ErrorMessage)
				c.code("create", only(c, c.createACLs(a)).ErrorCode, kerr.SecurityDisabled)
				c.code("delete", c.deleteACLs(a.filter()).ErrorCode, kerr.SecurityDisabled)
			}
		})
	})
}
