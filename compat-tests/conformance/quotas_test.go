package conformance

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	produceRate    = "producer_byte_rate"
	fetchRate      = "consumer_byte_rate"
	requestShare   = "request_percentage"
	mutationRate   = "controller_mutation_rate"
	connectionRate = "connection_creation_rate"
)

type (
	// An entity has a name, or nil for the default, for each of its types.
	entity    map[string]*string
	quotaOp   = kmsg.AlterClientQuotasRequestEntryOp
	quotaPart = kmsg.DescribeClientQuotasRequestComponent
)

func setQuota(name string, value float64) quotaOp { return quotaOp{Key: name, Value: value} }

func alterQuotasRequest(e entity, ops ...quotaOp) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for _, kind := range slices.Sorted(maps.Keys(e)) {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind, Name: e[kind]})
	}
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

func (c *client) alterQuotas(e entity, ops ...quotaOp) int16 {
	c.Helper()
	result := only(c, call[*kmsg.AlterClientQuotasResponse](c, alterQuotasRequest(e, ops...)).Entries)
	equal(c, "parts of the entity", len(result.Entity), len(e))
	return result.ErrorCode
}

func exactly(kind, name string) quotaPart { return quotaPart{EntityType: kind, Match: &name} }

// The values of Strict in DescribeClientQuotas. A strict filter leaves out entities that have further parts.
const strictMatch, looseMatch = true, false

// quotas describes each entity that matches on a line of its own.
func (c *client) quotas(strict bool, parts ...quotaPart) (lines []string) {
	c.Helper()
	response := call[*kmsg.DescribeClientQuotasResponse](c, &kmsg.DescribeClientQuotasRequest{Components: parts, Strict: strict})
	c.ok("describe quotas", response.ErrorCode)
	for _, entry := range response.Entries {
		var words []string
		for _, part := range entry.Entity {
			words = append(words, part.Type+":"+text(part.Name))
		}
		for _, v := range entry.Values {
			words = append(words, fmt.Sprintf("%s=%v", v.Key, v.Value))
		}
		slices.Sort(words)
		lines = append(lines, strings.Join(words, " "))
	}
	slices.Sort(lines)
	return lines
}

func TestQuotasAreStoredAndFiltered(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.DescribeClientQuotas, kmsg.AlterClientQuotas} {
		t.Run(key.Name(), func(t *testing.T) {
			all(key).each(t, func(c *client) {
				name, id := uniqueName(), uniqueName()
				alone, both, anyID := entity{"user": &name}, entity{"user": &name, "client-id": &id}, entity{"user": &name, "client-id": nil}
				tried := alterQuotasRequest(alone, setQuota(mutationRate, 1))
				tried.ValidateOnly = true
				c.ok("validate", only(c, call[*kmsg.AlterClientQuotasResponse](c, tried).Entries).ErrorCode)
				c.ok("set", c.alterQuotas(alone, setQuota(produceRate, 1), setQuota(fetchRate, 2)))
				c.ok("change", c.alterQuotas(alone, quotaOp{Key: fetchRate, Remove: true}, setQuota(requestShare, 0.5)))
				c.ok("set for both", c.alterQuotas(both, setQuota(fetchRate, 3)))
				c.ok("set on the controller", c.at(target.controller).alterQuotas(anyID, setQuota(fetchRate, 4)))

				user := exactly("user", name)
				ofAlone := "producer_byte_rate=1 request_percentage=0.5 user:" + name
				ofBoth := "client-id:" + id + " consumer_byte_rate=3 user:" + name
				ofAnyID := "client-id:<null> consumer_byte_rate=4 user:" + name
				c.applied("the quotas show", func() bool { return len(c.quotas(looseMatch, user)) == 3 })
				equal(c, "the user", c.quotas(looseMatch, user), []string{ofAnyID, ofBoth, ofAlone})
				equal(c, "the user alone", c.quotas(strictMatch, user), []string{ofAlone})
				equal(c, "the id", c.quotas(looseMatch, exactly("client-id", id)), []string{ofBoth})
				equal(c, "the id alone", c.quotas(strictMatch, exactly("client-id", id)), nil)
				equal(c, "the default id", c.quotas(strictMatch, user, quotaPart{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}),
					[]string{ofAnyID})
				equal(c, "any id", c.quotas(strictMatch, user, quotaPart{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeAny}),
					[]string{ofAnyID, ofBoth})
				c.check(slices.Contains(c.quotas(looseMatch), ofAlone), "a filter without parts does not match everything")

				c.ok("remove", c.alterQuotas(both, quotaOp{Key: fetchRate, Remove: true}))
				c.applied("the entity is gone", func() bool { return len(c.quotas(looseMatch, user)) == 2 })
			})
		})
	}
}

func TestAlterClientQuotasRefusals(t *testing.T) {
	all(kmsg.AlterClientQuotas).each(t, func(c *client) {
		name, address := uniqueName(), fmt.Sprintf("192.0.2.%d", c.version)
		user, good := entity{"user": &name}, setQuota(produceRate, 1)
		for what, code := range map[string]int16{
			"no entity":             c.alterQuotas(entity{}, good),
			"an unknown type":       c.alterQuotas(entity{"group": &name}, good),
			"an empty name":         c.alterQuotas(entity{"user": new("")}, good),
			"an address and a user": c.alterQuotas(entity{"ip": &address, "user": &name}, good),
			"bytes for an address":  c.alterQuotas(entity{"ip": &address}, good),
			"an unknown quota":      c.alterQuotas(user, setQuota("speed", 1)),
			"connections of a user": c.alterQuotas(user, setQuota(connectionRate, 1)),
			"zero":                  c.alterQuotas(user, setQuota(fetchRate, 0)),
			"half a byte":           c.alterQuotas(user, setQuota(fetchRate, 1.5)),
			"not a number":          c.alterQuotas(user, setQuota(requestShare, math.NaN())),
			"one quota twice":       c.alterQuotas(user, good, good),
		} {
			c.code(what, code, kerr.InvalidRequest)
		}
		named := alterQuotasRequest(entity{"ip": new("localhost")}, setQuota(connectionRate, 5))
		named.ValidateOnly = true
		c.code("a host name", only(c, call[*kmsg.AlterClientQuotasResponse](c, named).Entries).ErrorCode,
			differs(nil, kerr.InvalidRequest))
		c.ok("an address", c.alterQuotas(entity{"ip": &address}, setQuota(connectionRate, 5)))
		c.applied("it shows", func() bool { return len(c.quotas(strictMatch, exactly("ip", address))) == 1 })
		equal(c, "stored for the user", c.quotas(looseMatch, exactly("user", name)), nil)
	})
}

func TestDescribeClientQuotasRefusals(t *testing.T) {
	all(kmsg.DescribeClientQuotas).each(t, func(c *client) {
		expect := func(what string, want *kerr.Error, parts ...quotaPart) {
			response := call[*kmsg.DescribeClientQuotasResponse](c, &kmsg.DescribeClientQuotasRequest{Components: parts})
			c.code(what, response.ErrorCode, want)
			c.explained(what, response.ErrorMessage)
		}
		expect("an unknown type", kerr.UnsupportedVersion, exactly("group", "a"))
		expect("no type", kerr.InvalidRequest, exactly("", "a"))
		expect("one type twice", kerr.InvalidRequest, exactly("user", "a"), exactly("user", "b"))
		expect("an address and a user", kerr.InvalidRequest, exactly("user", "a"), exactly("ip", "192.0.2.7"))
		expect("an exact match of nothing", kerr.InvalidRequest, quotaPart{EntityType: "user"})
		expect("an unknown match", kerr.InvalidRequest, quotaPart{EntityType: "user", MatchType: 9})
	})
}
