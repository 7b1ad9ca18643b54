package metadata

import (
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Wildcard matches every resource when it is a literal name, and every address when it is a host.
const Wildcard = "*"

// ClusterResource is the name under which ACLs refer to the cluster.
const ClusterResource = "kafka-cluster"

// An ACL allows or denies a principal one operation on the resources that its name matches.
type ACL struct {
	ResourceType kmsg.ACLResourceType
	Name         string
	Pattern      kmsg.ACLResourcePatternType
	Principal    string
	Host         string
	Operation    kmsg.ACLOperation
	Permission   kmsg.ACLPermissionType
}

// ACLs is the immutable set of a cluster's ACLs. If two values are ==, they hold the same ACLs. Reading
// one allocates nothing.
type ACLs struct {
	trees *[kmsg.ACLResourceTypeUser + 1]aclTrees
	count int
}

// aclTrees holds the ACLs of one type of resource, by name.
type aclTrees struct{ literal, prefixed *treeNode[Grants] }

// Grants are the ACLs that share a resource type, a name and a pattern.
type Grants struct{ byPrincipal *treeNode[[]ACL] }

// Of returns the ACLs that name exactly this principal.
func (g Grants) Of(principal string) []ACL { return g.byPrincipal.get(principal) }

func (g Grants) walk(yield func(ACL) bool) bool {
	return g.byPrincipal.walk(func(acls []ACL) bool {
		return !slices.ContainsFunc(acls, func(acl ACL) bool { return !yield(acl) })
	})
}

// ACLs returns the cluster's ACLs.
func (m *Image) ACLs() ACLs { return m.acls }

// Len is the number of ACLs.
func (s ACLs) Len() int { return s.count }

func (s ACLs) of(resourceType kmsg.ACLResourceType) aclTrees {
	if s.trees == nil || resourceType < 0 || int(resourceType) >= len(s.trees) {
		return aclTrees{}
	}
	return s.trees[resourceType]
}

// Contains reports whether the set holds exactly acl.
func (s ACLs) Contains(acl ACL) bool { return slices.Contains(s.WithSamePatternAndPrincipal(acl), acl) }

// WithSamePatternAndPrincipal returns the ACLs that have the same resource pattern and principal as acl.
func (s ACLs) WithSamePatternAndPrincipal(acl ACL) []ACL {
	trees := s.of(acl.ResourceType)
	return (*trees.with(acl.Pattern)).get(acl.Name).Of(acl.Principal)
}

func (t *aclTrees) with(pattern kmsg.ACLResourcePatternType) **treeNode[Grants] {
	if pattern == kmsg.ACLResourcePatternTypePrefixed {
		return &t.prefixed
	}
	return &t.literal
}

// Applying yields the grants that apply to a resource: those for its name, for the wildcard, and for each
// of its prefixes. None of them is empty.
func (s ACLs) Applying(resourceType kmsg.ACLResourceType, name string) iter.Seq[Grants] {
	return func(yield func(Grants) bool) {
		trees := s.of(resourceType)
		for _, literal := range [...]string{name, Wildcard} {
			if g := trees.literal.get(literal); g != (Grants{}) && !yield(g) {
				return
			}
		}
		trees.prefixed.walkPrefixes(name, yield)
	}
}

// All yields every ACL, grouped by resource pattern. The order depends only on the history of changes, so
// it is the same on every node.
func (s ACLs) All() iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		each := func(g Grants) bool { return g.walk(yield) }
		for resourceType := range kmsg.ACLResourceTypeUser + 1 {
			if trees := s.of(resourceType); !trees.literal.walk(each) || !trees.prefixed.walk(each) {
				return
			}
		}
	}
}

// Patterns yields the grants of every resource pattern of one resource type.
func (s ACLs) Patterns(resourceType kmsg.ACLResourceType) iter.Seq[Grants] {
	return func(yield func(Grants) bool) {
		trees := s.of(resourceType)
		_ = trees.literal.walk(yield) && trees.prefixed.walk(yield)
	}
}

// AddACL adds an ACL that the image does not hold.
type AddACL struct{ ACL ACL }

func (r *AddACL) apply(e *edit) error {
	if err := r.ACL.checkShape(); err != nil {
		return err
	}
	if e.acls.Contains(r.ACL) {
		return fmt.Errorf("the ACL %v exists", r.ACL)
	}
	e.changeACLs(r.ACL, func(acls []ACL) []ACL { return append(acls, r.ACL) })
	e.acls.count++
	return nil
}

// RemoveACL removes an ACL that the image holds.
type RemoveACL struct{ ACL ACL }

func (r *RemoveACL) apply(e *edit) error {
	if !e.acls.Contains(r.ACL) {
		return fmt.Errorf("there is no ACL %v", r.ACL)
	}
	e.changeACLs(r.ACL, func(acls []ACL) []ACL {
		return slices.DeleteFunc(acls, func(acl ACL) bool { return acl == r.ACL })
	})
	e.acls.count--
	return nil
}

// changeACLs replaces the ACLs that have the same resource pattern and principal as acl. It calls change
// with a copy of them, and stores the result.
func (e *edit) changeACLs(acl ACL, change func([]ACL) []ACL) {
	var trees [kmsg.ACLResourceTypeUser + 1]aclTrees
	if e.acls.trees != nil {
		trees = *e.acls.trees
	}
	e.acls.trees = &trees
	byName := trees[acl.ResourceType].with(acl.Pattern)
	g := (*byName).get(acl.Name)
	if acls := change(slices.Clone(g.Of(acl.Principal))); len(acls) > 0 {
		g.byPrincipal = g.byPrincipal.put(e.owner, acl.Principal, priorityOfName(acl.Principal), acls)
	} else {
		g.byPrincipal = g.byPrincipal.remove(e.owner, acl.Principal)
	}
	if g != (Grants{}) {
		*byName = (*byName).put(e.owner, acl.Name, priorityOfName(acl.Name), g)
	} else {
		*byName = (*byName).remove(e.owner, acl.Name)
	}
}

func (acl ACL) checkShape() error {
	if acl.ResourceType < kmsg.ACLResourceTypeTopic || acl.ResourceType > kmsg.ACLResourceTypeUser ||
		acl.Pattern != kmsg.ACLResourcePatternTypeLiteral && acl.Pattern != kmsg.ACLResourcePatternTypePrefixed ||
		acl.Name == "" {
		return fmt.Errorf("the ACL %v names no resource", acl)
	}
	return nil
}
