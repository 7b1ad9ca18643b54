package acl

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// The rules that one node with the default settings can show are conformance cases, which also
// run on Kafka.

func alice() Client { return Client{Principal: "User:alice", Host: "2001:db8::1"} }

// rule is an ACL for alice to write to a topic. A name that ends in "..." is a prefix.
func rule(name string, change ...func(*metadata.ACL)) metadata.ACL {
	acl := metadata.ACL{
		ResourceType: kmsg.ACLResourceTypeTopic, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral,
		Principal: alice().Principal, Host: "*", Operation: Write, Permission: kmsg.ACLPermissionTypeAllow,
	}
	if n := len(name) - 3; n > 0 && name[n:] == "..." {
		acl.Name, acl.Pattern = name[:n], kmsg.ACLResourcePatternTypePrefixed
	}
	for _, f := range change {
		f(&acl)
	}
	return acl
}

func denied(acl *metadata.ACL) { acl.Permission = kmsg.ACLPermissionTypeDeny }
func forBob(acl *metadata.ACL) { acl.Principal = "User:bob" }

func from(host string) func(*metadata.ACL) { return func(acl *metadata.ACL) { acl.Host = host } }

func setOf(t testing.TB, acls ...metadata.ACL) metadata.ACLs {
	records := []metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: 1}}
	for _, acl := range acls {
		records = append(records, &metadata.AddACL{ACL: acl})
	}
	image, err := metadata.Empty().Apply(1, records)
	if err != nil {
		t.Fatal(err)
	}
	return image.ACLs()
}

func TestAllowIfNoACLEndsWithTheFirstACLThatAppliesToTheResource(t *testing.T) {
	open := Authorizer{AllowIfNoACL: true}
	for acl, want := range map[metadata.ACL]bool{
		rule("other", forBob):          true,
		rule("orders-eu...", forBob):   true,
		rule("orders", forBob):         false,
		rule("ord...", forBob):         false,
		rule("*", forBob):              false,
		rule("orders", forBob, denied): false,
		rule("orders"):                 false, // it lets her write, not read
	} {
		if got := open.Allows(setOf(t, acl), alice(), Read, Topic("orders")); got != want {
			t.Errorf("with %v: %v", acl, got)
		}
	}
}

func TestNothingIsDeniedToASuperUser(t *testing.T) {
	a, acls := Authorizer{SuperUsers: []string{alice().Principal}}, setOf(t, rule("*", denied))
	if !a.Allows(acls, alice(), Write, Topic("t")) || a.Allows(acls, Client{Principal: "User:Alice"}, Write, Topic("t")) {
		t.Error("the super user is not exactly User:alice")
	}
}

func TestAnIPv6HostMatchesHoweverItIsSpelt(t *testing.T) {
	for host, want := range map[string]bool{
		"2001:db8::1": true, "2001:db8:0:0:0:0:0:1": true, "2001:DB8::/32": true,
		"2001:db8::2": false, "2001:db9::/32": false, "0.0.0.0/0": false, "localhost": false, "a:b": false,
	} {
		if got := new(Authorizer).Allows(setOf(t, rule("t", from(host))), alice(), Write, Topic("t")); got != want {
			t.Errorf("%s: %v", host, got)
		}
	}
}

func TestSomeNameIsAllowedUnlessDenialsCoverEveryPermission(t *testing.T) {
	for _, c := range []struct {
		acls []metadata.ACL
		want bool
	}{
		{nil, false},
		{[]metadata.ACL{rule("t", forBob)}, false},
		{[]metadata.ACL{rule("t")}, true},
		{[]metadata.ACL{rule("t"), rule("t", denied)}, false},
		{[]metadata.ACL{rule("t..."), rule("t", denied)}, true},
		{[]metadata.ACL{rule("tt..."), rule("t...", denied)}, false},
		{[]metadata.ACL{rule("t..."), rule("tt...", denied)}, true},
		{[]metadata.ACL{rule("*"), rule("t...", denied)}, true},
		{[]metadata.ACL{rule("t"), rule("*", denied)}, false},
	} {
		if got := new(Authorizer).AllowsSome(setOf(t, c.acls...), alice(), Write, kmsg.ACLResourceTypeTopic); got != c.want {
			t.Errorf("with %v: %v", c.acls, got)
		}
	}
}

func crowded(t testing.TB) metadata.ACLs {
	acls := []metadata.ACL{rule("*", forBob), rule("team-7...", from("2001:db8::/32")), rule("t...", denied, from("::2"))}
	for i := range 5000 {
		acls = append(acls, rule(fmt.Sprintf("team-%d-orders", i), forBob), rule(fmt.Sprintf("team-%d-...", i), forBob))
	}
	return setOf(t, acls...)
}

func TestADecisionAllocatesNothing(t *testing.T) {
	a, acls := Authorizer{SuperUsers: []string{"User:admin"}}, crowded(t)
	if n := testing.AllocsPerRun(100, func() {
		if !a.Allows(acls, alice(), Write, Topic("team-77-orders")) || a.Allows(acls, alice(), Read, Topic("other")) {
			t.Fatal("wrong decision")
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkDecisionAmong10000ACLs(b *testing.B) {
	acls, bob := crowded(b), Client{Principal: "User:bob", Host: "192.0.2.1"}
	for b.Loop() {
		new(Authorizer).Allows(acls, bob, Write, Topic("team-2345-orders"))
	}
}
