package config

import (
	"slices"
	"testing"
)

func TestSuperUsersAreSplitAtSemicolons(t *testing.T) {
	c := mustNew(t, "authorizer.class.name="+standardAuthorizer+" super.users=User:a;User:CN=b,O=c;")
	if want := []string{"User:a", "User:CN=b,O=c"}; !c.Authorize || !slices.Equal(c.SuperUsers, want) {
		t.Errorf("got %q", c.SuperUsers)
	}
}

func TestAccessRulesThatWouldNotHoldAreRefused(t *testing.T) {
	const authorizer = "authorizer.class.name=" + standardAuthorizer
	wantRefused(t, map[string]string{
		"authorizer.class.name=com.example.Mine":           "must be one of: " + standardAuthorizer,
		"super.users=User:a":                               "without an authorizer",
		"allow.everyone.if.no.acl.found=false":             "without an authorizer",
		authorizer + " super.users=admin":                  "separated by semicolons",
		authorizer + " super.users=User:a,User:b":          "separated by semicolons",
		"max.connections.per.ip=0":                         "lets nobody connect",
		"max.connections.per.ip.overrides=app.example:5":   "not host names",
		"max.connections.per.ip.overrides=192.0.2.7":       "with counts",
		"max.connections.per.ip.overrides=192.0.2.7:-1":    "with counts",
		"client.quota.callback.class=com.example.MyQuotas": "would not be honoured",
	})
}
