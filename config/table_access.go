package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const standardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"

// Access holds the settings of ACLs and quotas.
type Access struct {
	Authorize       bool
	SuperUsers      []string
	AllowWithoutACL bool
	QuotaBurst      time.Duration
	MutationWindow  time.Duration
	MutationWindows int

	MaxConnectionsPerIP       int
	MaxConnectionsOverrides   map[netip.Addr]int
	MaxConnectionCreationRate int // 0 is unlimited
}

var accessRows = []*setting{
	{name: "authorizer.class.name", kind: text, valid: oneOf(standardAuthorizer), defDoc: "no ACLs",
		set: func(c *Config, v value) { c.Authorize = v != "" },
		doc: "Set it on every node to enforce ACLs and to keep the audit log."},
	{name: "super.users", kind: text, hidden: true,
		valid: rule{text: "principals, separated by ;", check: checkPrincipals},
		set:   func(c *Config, v value) { c.SuperUsers = v.principals() },
		doc: "The principals that may do everything, whatever the ACLs say. The principals of the " +
			"cluster's nodes must be among them."},
	{name: "allow.everyone.if.no.acl.found", kind: boolean, def: "false", hidden: true,
		set: func(c *Config, v value) { c.AllowWithoutACL = v.bool() },
		doc: "Whether a resource that no ACL applies to is open to everyone."},
	{name: "quota.window.size.seconds", kind: integer, def: "1", valid: between(1, 3600),
		set: func(c *Config, v value) { c.QuotaBurst = v.times(1000).millis() },
		doc: "How many seconds' worth of its quota a client may use in one burst."},
	{name: "controller.quota.window.size.seconds", kind: integer, def: "1", valid: between(1, 3600),
		set: func(c *Config, v value) { c.MutationWindow = v.times(1000).millis() },
		doc: "The length of one window of the controller_mutation_rate quota."},
	{name: "controller.quota.window.num", kind: integer, def: "11", valid: between(1, 100_000),
		set: func(c *Config, v value) { c.MutationWindows = v.int() },
		doc: "How many windows' worth of its controller_mutation_rate quota a client may use in one " +
			"burst."},
	{name: "max.connections.per.ip", kind: integer, def: maxInt, valid: atLeast(0), dynamic: true,
		set: func(c *Config, v value) { c.MaxConnectionsPerIP = v.int() },
		doc: "The maximum number of connections to the broker from one IP address."},
	{name: "max.connections.per.ip.overrides", kind: text, dynamic: true,
		valid: rule{text: "address:count, separated by commas", check: func(v value) error {
			_, err := v.countsByAddress()
			return err
		}},
		set: func(c *Config, v value) { c.MaxConnectionsOverrides, _ = v.countsByAddress() },
		doc: "Limits for particular IP addresses, which override max.connections.per.ip."},
	{name: "max.connection.creation.rate", kind: integer, def: maxInt, valid: atLeast(1), dynamic: true,
		set: func(c *Config, v value) { c.MaxConnectionCreationRate = v.int() % math.MaxInt32 },
		doc: "The maximum number of new connections that the broker serves per second."},
}

// principals splits the value at semicolons, because a certificate's distinguished name contains
// commas.
func (v value) principals() (principals []string) {
	for principal := range strings.SplitSeq(string(v), ";") {
		principal = strings.TrimSpace(principal)
		if principal != "" {
			principals = append(principals, principal)
		}
	}
	return principals
}

func checkPrincipals(v value) error {
	for _, principal := range v.principals() {
		kind, name, _ := strings.Cut(principal, ":")
		if kind != "User" || name == "" || strings.Contains(strings.ReplaceAll(name, " ", ""), ",User:") {
			return errors.New("must be principals separated by semicolons, such as User:admin;User:CN=broker,O=example")
		}
	}
	return nil
}

func (v value) countsByAddress() (map[netip.Addr]int, error) {
	counts := map[netip.Addr]int{}
	for _, item := range v.list() {
		colon := strings.LastIndex(item, ":")
		address, badAddress := netip.ParseAddr(strings.Trim(item[:max(colon, 0)], "[] "))
		count, badCount := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		if badAddress != nil || badCount != nil {
			return nil, fmt.Errorf("must pair IP addresses, not host names, with counts, as in 192.0.2.7:100, "+
				"which %q does not", truncate(item))
		}
		counts[address.Unmap().WithZone("")] = int(count)
	}
	return counts, nil
}

// checkAccess refuses ACL settings that have no effect without an authorizer, and connection limits
// that would let nobody connect.
func (c *Config) checkAccess() error {
	if allow, given := c.get("allow.everyone.if.no.acl.found"); given && !allow.bool() && !c.Authorize {
		return invalid("allow.everyone.if.no.acl.found", "is false, but without an authorizer everyone is "+
			"allowed everything: set authorizer.class.name=%s", standardAuthorizer)
	}
	if len(c.SuperUsers) > 0 && !c.Authorize {
		return invalid("super.users", "is set, but without an authorizer everyone is allowed everything: "+
			"set authorizer.class.name=%s", standardAuthorizer)
	}
	if c.MaxConnectionsPerIP == 0 && len(c.MaxConnectionsOverrides) == 0 {
		return invalid("max.connections.per.ip", "is 0, which lets nobody connect: "+
			"name those who may in max.connections.per.ip.overrides, in the same place")
	}
	return nil
}
