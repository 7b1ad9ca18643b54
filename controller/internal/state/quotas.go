package state

import (
	"maps"
	"math"
	"net/netip"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// maxQuotaEntities bounds the users, client ids and addresses that have quotas.
const maxQuotaEntities = 200_000

// alterClientQuotas serves key 49, v0-1. The changes to one entity are applied together or not at all.
func (d *draft) alterClientQuotas(req *kmsg.AlterClientQuotasRequest) (Decision, kmsg.Response) {
	entities := make([]metadata.Entity, len(req.Entries))
	refusals := make([]*refusal.Error, len(req.Entries))
	for i, entry := range req.Entries {
		entities[i], refusals[i] = entityOf(entry.Entity)
	}
	twice := repeated(entities)
	resp := req.ResponseKind().(*kmsg.AlterClientQuotasResponse)
	for i, entry := range req.Entries {
		switch {
		case refusals[i] != nil:
		case twice[entities[i]]:
			refusals[i] = refusal.New(kerr.InvalidRequest, "Each entity must appear at most once.")
		default:
			refusals[i] = d.alterQuotas(entities[i], entry.Ops)
		}
		resp.Entries = append(resp.Entries, quotaAnswer(entry, refusals[i]))
	}
	return d.decided(req.ValidateOnly), resp
}

func quotaAnswer(entry kmsg.AlterClientQuotasRequestEntry, refused *refusal.Error) kmsg.AlterClientQuotasResponseEntry {
	var answer kmsg.AlterClientQuotasResponseEntry
	answer.ErrorCode, answer.ErrorMessage = refused.Fields()
	for _, part := range entry.Entity {
		answer.Entity = append(answer.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
	}
	return answer
}

func entityOf(parts []kmsg.AlterClientQuotasRequestEntryEntity) (entity metadata.Entity, _ *refusal.Error) {
	invalid := func(format string, args ...any) (metadata.Entity, *refusal.Error) {
		return metadata.Entity{}, refusal.New(kerr.InvalidRequest, format, args...)
	}
	for _, given := range parts {
		switch part := entity.Part(given.Type); {
		case part == nil:
			return invalid("Unhandled client quota entity type: %s", given.Type)
		case part.Present:
			return invalid("Invalid client quota entity, duplicate entity entry %s", given.Type)
		case given.Name == nil:
			*part = metadata.DefaultName()
		case *given.Name == "":
			return invalid("Empty %s not supported", given.Type)
		default:
			*part = metadata.Named(*given.Name)
		}
	}
	switch {
	case len(parts) == 0:
		return invalid("Invalid empty client quota entity")
	case entity.IP.Present && len(parts) > 1:
		return invalid("Invalid quota entity combination, IP entity should not be combined with User or ClientId")
	case entity.IP.Name != "":
		address, err := netip.ParseAddr(entity.IP.Name)
		if err != nil {
			return invalid("%s is not a valid IP address. Host names are not resolved.", entity.IP.Name)
		}
		entity.IP.Name = address.Unmap().WithZone("").String()
	}
	return entity, nil
}

func (d *draft) alterQuotas(entity metadata.Entity, ops []kmsg.AlterClientQuotasRequestEntryOp) *refusal.Error {
	current := d.Image.Quotas().Of(entity)
	values, seen := map[string]float64{}, map[string]bool{}
	maps.Copy(values, current)
	for _, op := range ops {
		if seen[op.Key] {
			return refusal.New(kerr.InvalidRequest, "Duplicate quota key %s", op.Key)
		}
		seen[op.Key] = true
		if op.Remove {
			delete(values, op.Key)
			continue
		}
		if refused := checkQuota(entity, op.Key, op.Value); refused != nil {
			return refused
		}
		values[op.Key] = op.Value
	}
	switch {
	case maps.Equal(values, current):
	case current == nil && d.Image.Quotas().Len() >= maxQuotaEntities:
		return refusal.New(kerr.PolicyViolation, "%d entities have quotas, which is the limit. "+
			"Replace some by a default.", maxQuotaEntities)
	default:
		d.add(&metadata.SetQuotas{Entity: entity, Values: values})
	}
	return nil
}

func checkQuota(entity metadata.Entity, name string, value float64) *refusal.Error {
	var most float64
	whole := true
	switch ip := entity.IP.Present; {
	case ip && name == metadata.ConnectionCreationRate:
		most = math.MaxInt32
	case !ip && (name == metadata.ProducerByteRate || name == metadata.ConsumerByteRate):
		most = math.MaxInt64
	case !ip && (name == metadata.RequestPercentage || name == metadata.ControllerMutationRate):
		most, whole = math.MaxFloat64, false
	default:
		return refusal.New(kerr.InvalidRequest, "Invalid configuration key %s", name)
	}
	switch {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return refusal.New(kerr.InvalidRequest, "Quota %s must be a finite number", name)
	case value <= 0:
		return refusal.New(kerr.InvalidRequest, "Quota %s must be greater than 0", name)
	case value > most:
		return refusal.New(kerr.InvalidRequest, "Proposed value for %s is too large.", name)
	case whole && value != math.Trunc(value):
		return refusal.New(kerr.InvalidRequest, "%s cannot be a fractional value.", name)
	}
	return nil
}
