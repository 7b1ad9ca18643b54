// Package acl decides what a principal may do, by the rules of Kafka's StandardAuthorizer, and writes the
// audit log. Start at [Authorizer.Allows]. Package auth establishes who the principal is, and package api
// knows which rights each request needs.
//
// A decision reads only the immutable ACLs of a metadata image. It takes no lock, allocates nothing, and
// is not cached, so a right ends as soon as the node has applied its removal.
package acl

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// An Operation is something that can be done to a resource.
type Operation = kmsg.ACLOperation

// The operations that requests need.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// A Resource is a topic, group, transactional id or the cluster, as ACLs name it. It need not exist.
type Resource struct {
	Type kmsg.ACLResourceType
	Name string
}

// Topic returns the resource of a topic.
func Topic(name string) Resource { return Resource{kmsg.ACLResourceTypeTopic, name} }

// Group returns the resource of a group.
func Group(id string) Resource { return Resource{kmsg.ACLResourceTypeGroup, id} }

// TransactionalID returns the resource of a transactional id.
func TransactionalID(id string) Resource { return Resource{kmsg.ACLResourceTypeTransactionalId, id} }

// Cluster returns the one resource that stands for the cluster.
func Cluster() Resource { return Resource{kmsg.ACLResourceTypeCluster, metadata.ClusterResource} }

// A Client is the principal that sent a request, and the IP address that it came from.
type Client struct{ Principal, Host string }

// everyUser is the wildcard principal.
const everyUser = "User:*"

// An Authorizer applies ACLs together with the node's own settings. It holds no ACLs: each call is given
// them.
type Authorizer struct {
	SuperUsers []string // super.users
	// AllowIfNoACL is allow.everyone.if.no.acl.found. It allows everything on a resource that no ACL
	// applies to.
	AllowIfNoACL bool
}

// IsSuperUser reports whether the client may do everything, whatever the ACLs say.
func (a *Authorizer) IsSuperUser(client Client) bool {
	return slices.Contains(a.SuperUsers, client.Principal)
}

// Allows reports whether the client may do op on r. An ACL that denies it overrides all that allow it.
func (a *Authorizer) Allows(acls metadata.ACLs, client Client, op Operation, r Resource) bool {
	if a.IsSuperUser(client) {
		return true
	}
	allowed, hasACLs := false, false
	for grants := range acls.Applying(r.Type, r.Name) {
		allow, deny := client.find(grants, op)
		if deny != nil {
			return false
		}
		allowed = allowed || allow != nil
		hasACLs = true
	}
	return allowed || !hasACLs && a.AllowIfNoACL
}

// AllowsSome reports whether the client may do op on at least one resource of that type. It is Kafka's
// authorizeByResourceType.
func (a *Authorizer) AllowsSome(acls metadata.ACLs, client Client, op Operation, kind kmsg.ACLResourceType) bool {
	// No ACL has this name, so it represents all the names for which only the wildcard and the default
	// decide. Appended to a prefix, it likewise represents the names that have that prefix.
	const unnamed = "\x00"
	if a.Allows(acls, client, op, Resource{kind, unnamed}) {
		return true
	}
	for grants := range acls.Patterns(kind) {
		if allow, _ := client.find(grants, op); allow != nil {
			name := allow.Name
			if allow.Pattern == kmsg.ACLResourcePatternTypePrefixed {
				name += unnamed
			}
			if a.Allows(acls, client, op, Resource{kind, name}) {
				return true
			}
		}
	}
	return false
}

// find looks among grants for the ACLs that apply to this client and op. It returns one that denies, if
// there is any, and otherwise one that allows. Both are nil if none applies.
func (c Client) find(grants metadata.Grants, op Operation) (allow, deny *metadata.ACL) {
	for _, acls := range [...][]metadata.ACL{grants.Of(c.Principal), grants.Of(everyUser)} {
		for i := range acls {
			switch acl := &acls[i]; {
			case !covers(acl, op) || !c.matchesHost(acl.Host):
			case acl.Permission == kmsg.ACLPermissionTypeAllow:
				allow = acl
			default:
				return nil, acl
			}
		}
	}
	return allow, nil
}

// covers reports whether the ACL applies to op. As in Kafka, allowing Read, Write, Delete or Alter also
// allows Describe, and allowing AlterConfigs also allows DescribeConfigs. Denying implies nothing
// further.
func covers(acl *metadata.ACL, op Operation) bool {
	switch {
	case acl.Operation == op || acl.Operation == kmsg.ACLOperationAll:
		return true
	case acl.Permission != kmsg.ACLPermissionTypeAllow:
		return false
	case op == Describe:
		return acl.Operation == Read || acl.Operation == Write || acl.Operation == Delete || acl.Operation == Alter
	}
	return op == DescribeConfigs && acl.Operation == AlterConfigs
}

// matchesHost reports whether the client's address is host, or lies within host if that is a CIDR range.
// IPv6 addresses are compared by value, since Java and Go spell them differently.
func (c Client) matchesHost(host string) bool {
	if host == metadata.Wildcard || host == c.Host {
		return true
	}
	if !strings.ContainsAny(host, ":/") {
		return false
	}
	address, err := netip.ParseAddr(c.Host)
	if err != nil {
		return false
	}
	if strings.Contains(host, "/") {
		network, err := netip.ParsePrefix(host)
		return err == nil && network.Contains(address)
	}
	other, err := netip.ParseAddr(host)
	return err == nil && other.Unmap().WithZone("") == address
}
