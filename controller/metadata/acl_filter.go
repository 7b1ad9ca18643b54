package metadata

import (
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// LastOperation is the highest ACL operation that Kafka 4.4 has: TWO_PHASE_COMMIT.
const LastOperation kmsg.ACLOperation = 15

// CheckACLFilter refuses a DescribeAcls or DeleteAcls filter that has an unknown enum value.
func CheckACLFilter(f kmsg.DeleteACLsRequestFilter) error {
	if f.ResourceType < kmsg.ACLResourceTypeAny || f.ResourceType > kmsg.ACLResourceTypeUser ||
		f.ResourcePatternType < kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType > kmsg.ACLResourcePatternTypePrefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > LastOperation ||
		f.PermissionType < kmsg.ACLPermissionTypeAny || f.PermissionType > kmsg.ACLPermissionTypeAllow {
		return errors.New("the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

// ofOnePattern returns the only ACLs that f can match, if f names a single resource pattern. Otherwise it
// reports false.
func (s ACLs) ofOnePattern(f kmsg.DeleteACLsRequestFilter) (iter.Seq[ACL], bool) {
	if f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceName == nil ||
		f.ResourcePatternType < kmsg.ACLResourcePatternTypeLiteral {
		return nil, false
	}
	trees := s.of(f.ResourceType)
	grants := (*trees.with(f.ResourcePatternType)).get(*f.ResourceName)
	if f.Principal != nil {
		return slices.Values(grants.Of(*f.Principal)), true
	}
	return func(yield func(ACL) bool) { grants.walk(yield) }, true
}

// Candidates counts the ACLs that [Image.ACLsMatching] reads for a filter.
func (s ACLs) Candidates(f kmsg.DeleteACLsRequestFilter) (n int) {
	some, ok := s.ofOnePattern(f)
	if !ok {
		return s.Len()
	}
	for range some {
		n++
	}
	return n
}

// ACLsMatching yields the ACLs that a filter of DescribeAcls or DeleteAcls selects.
func (m *Image) ACLsMatching(f kmsg.DeleteACLsRequestFilter) iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		candidates, ok := m.acls.ofOnePattern(f)
		if !ok {
			candidates = m.acls.All()
		}
		for acl := range candidates {
			if acl.matches(&f) && !yield(acl) {
				return
			}
		}
	}
}

func (acl ACL) matches(f *kmsg.DeleteACLsRequestFilter) bool {
	return (f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == acl.ResourceType) &&
		(f.Principal == nil || *f.Principal == acl.Principal) &&
		(f.Host == nil || *f.Host == acl.Host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == acl.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == acl.Permission) &&
		acl.matchesName(f.ResourcePatternType, f.ResourceName)
}

func (acl ACL) matchesName(pattern kmsg.ACLResourcePatternType, name *string) bool {
	switch {
	case pattern != kmsg.ACLResourcePatternTypeMatch:
		return (pattern == kmsg.ACLResourcePatternTypeAny || pattern == acl.Pattern) &&
			(name == nil || *name == acl.Name)
	case name == nil:
		return true
	case acl.Pattern == kmsg.ACLResourcePatternTypePrefixed:
		return strings.HasPrefix(*name, acl.Name)
	}
	return acl.Name == *name || acl.Name == Wildcard
}
