package api

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// describeClientQuotas serves key 48.
func describeClientQuotas(c *call, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	if cause, message := checkQuotaFilter(req.Components); cause != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: cause.Code, ErrorMessage: &message}
	}
	resp := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for entity, values := range c.image().Quotas().All() {
		var entry kmsg.DescribeClientQuotasResponseEntry
		for _, entityType := range []string{metadata.UserEntity, metadata.ClientIDEntity, metadata.IPEntity} {
			switch part := entity.Part(entityType); {
			case part.Default:
				entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
			case part.Present:
				entry.Entity = append(entry.Entity,
					kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &part.Name})
			}
		}
		misses := func(c kmsg.DescribeClientQuotasRequestComponent) bool { return !selects(c, *entity.Part(c.EntityType)) }
		if slices.ContainsFunc(req.Components, misses) || req.Strict && len(entry.Entity) != len(req.Components) {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: name, Value: values[name]})
		}
		resp.Entries = append(resp.Entries, entry)
	}
	return resp
}

func selects(c kmsg.DescribeClientQuotasRequestComponent, part metadata.EntityName) bool {
	switch c.MatchType {
	case kmsg.QuotasMatchTypeDefault:
		return part.Default
	case kmsg.QuotasMatchTypeAny:
		return part.Present
	}
	if address, err := netip.ParseAddr(*c.Match); err == nil && c.EntityType == metadata.IPEntity {
		return part == metadata.Named(address.Unmap().WithZone("").String()) // addresses are stored in this form
	}
	return part == metadata.Named(*c.Match)
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) (cause *kerr.Error, message string) {
	var named metadata.Entity
	for _, c := range components {
		switch part := named.Part(c.EntityType); {
		case c.EntityType == "":
			return kerr.InvalidRequest, "Invalid empty entity type."
		case part == nil:
			return kerr.UnsupportedVersion, fmt.Sprintf("Unsupported entity type %.100s", c.EntityType)
		case part.Present:
			return kerr.InvalidRequest, fmt.Sprintf("Entity type %s cannot appear more than once in the filter.", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return kerr.InvalidRequest, fmt.Sprintf("Unknown match type %d", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return kerr.InvalidRequest, "An exact match needs a name, and the other types of match take none."
		default:
			part.Present = true
		}
	}
	if named.IP.Present && len(components) > 1 {
		return kerr.InvalidRequest, "An address cannot be combined with a user or a client id."
	}
	return nil, ""
}

func refuseDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, cause *kerr.Error) kmsg.Response {
	return &kmsg.DescribeClientQuotasResponse{
		ErrorCode: cause.Code, ErrorMessage: new(denialMessage(cause)),
	}
}
