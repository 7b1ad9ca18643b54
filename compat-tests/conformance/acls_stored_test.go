package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (g *aclNode) testACLsAreStoredAndFiltered(t *testing.T) {
	eachACLAPI(t, func(t *testing.T, s span) {
		g.each(t, s, func(c *client) {
			who, name := "User:"+uniqueName(), uniqueName()
			exact, anyTopic := allow(mayRead, onTopic, name).of(who), allow(mayWrite, onTopic, "*").of(who)
			denial := allow(mayAll, onGroup, name).of(who).from("192.0.2.7").denied()
			prefix := allow(mayRead, onTopic, name[:8]).of(who).asPrefix()
			for _, result := range c.createACLs(exact, anyTopic, exact, denial) {
				c.ok("create", result.ErrorCode)
			}
			g.grant(c, prefix)

			byName := func(pattern kmsg.ACLResourcePatternType, name string) func(*aclFilter) {
				return func(f *aclFilter) { f.ResourceType, f.ResourcePatternType, f.ResourceName = onTopic, pattern, &name }
			}
			expect := func(what string, narrow func(*aclFilter), want ...aclBinding) {
				c.Helper()
				f := aclsOf(who)
				narrow(&f)
				sameItems(c, what, c.describeACLs(f), want)
			}
			expect("literal", func(f *aclFilter) { f.ResourcePatternType = literal }, exact, anyTopic, denial)
			expect("by name", byName(literal, name), exact)
			expect("the wildcard", byName(literal, "*"), anyTopic)
			expect("by host", func(f *aclFilter) { f.Host = new("192.0.2.7") }, denial)
			expect("by operation", func(f *aclFilter) { f.Operation = mayAll }, denial)
			expect("by permission", func(f *aclFilter) { f.PermissionType = kmsg.ACLPermissionTypeDeny }, denial)
			expect("an implied operation", func(f *aclFilter) { f.Operation = mayDescribe })
			if c.versionOf(kmsg.DescribeACLs) >= 1 {
				expect("all", func(*aclFilter) {}, exact, anyTopic, denial, prefix)
				expect("by prefix", byName(prefixed, name[:8]), prefix)
				expect("any pattern", byName(kmsg.ACLResourcePatternTypeAny, name), exact)
				expect("all that apply", byName(kmsg.ACLResourcePatternTypeMatch, name), exact, anyTopic, prefix)
			}

			// Each filter sees the ACLs as they were before the request.
			literals := aclsOf(who)
			literals.ResourcePatternType = literal
			results := call[*kmsg.DeleteACLsResponse](c, &kmsg.DeleteACLsRequest{
				Filters: []aclFilter{exact.filter(), literals, aclsOf("User:" + uniqueName())},
			}).Results
			equal(c, "results", len(results), 3)
			for i, want := range [][]aclBinding{{exact}, {exact, anyTopic, denial}, nil} {
				c.ok("delete", results[i].ErrorCode)
				sameItems(c, "removed", removedBy(results[i]), want)
			}
			g.await(c, exact, 0)
			sameItems(c, "left", c.unpinned().describeACLs(aclsOf(who)), []aclBinding{prefix})
		})
	})
}

func (g *aclNode) testBadACLsAreRefused(t *testing.T) {
	g.each(t, all(kmsg.CreateACLs).since(1), func(c *client) {
		good := allow(mayRead, onTopic, uniqueName())
		for what, bad := range map[string]aclBinding{
			"no name":           allow(mayRead, onTopic, ""),
			"another cluster":   allow(mayAlter, onCluster, "mine"),
			"a bare user name":  good.of("alice"),
			"no host":           good.from(""),
			"a malformed range": good.from("192.0.2.0/33"),
		} {
			results := c.createACLs(bad, good)
			c.code(what, results[0].ErrorCode, kerr.InvalidRequest)
			c.explained(what, results[0].ErrorMessage)
			c.code("beside "+what, results[1].ErrorCode, nil)
		}
		for what, bad := range map[string]aclBinding{
			"any operation": allow(kmsg.ACLOperationAny, onTopic, "t"),
			"any resource":  allow(mayRead, kmsg.ACLResourceTypeAny, "t"),
			"a match":       good.with(func(a *aclBinding) { a.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch }),
		} {
			c.code(what, only(c, c.createACLs(bad)).ErrorCode, differs(kerr.UnknownServerError, kerr.InvalidRequest))
		}
		byName := good.from("intruder.example")
		c.code("a permission by host name", only(c, c.createACLs(byName)).ErrorCode, nil)
		c.code("a denial by host name", only(c, c.createACLs(byName.denied())).ErrorCode, differs(nil, kerr.InvalidRequest))
	})
}
