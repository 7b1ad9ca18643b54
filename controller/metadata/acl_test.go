package metadata

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

var someACL = ACL{
	ResourceType: kmsg.ACLResourceTypeTopic, Name: "t", Pattern: kmsg.ACLResourcePatternTypePrefixed,
	Principal: "User:u", Host: "*", Operation: kmsg.ACLOperationRead, Permission: kmsg.ACLPermissionTypeAllow,
}

func setOf(acls []ACL) map[ACL]bool {
	set := map[ACL]bool{}
	for _, acl := range acls {
		set[acl] = true
	}
	return set
}

func TestACLsThatApplyAreThoseAScanFinds(t *testing.T) {
	names := rapid.StringMatching(`[ab*]{1,4}`)
	rapid.Check(t, func(r *rapid.T) {
		image, model := imageWithATopic(t), map[ACL]bool{}
		for range rapid.IntRange(1, 60).Draw(r, "changes") {
			acl := someACL
			acl.Name = names.Draw(r, "name")
			acl.Pattern -= kmsg.ACLResourcePatternType(rapid.IntRange(0, 1).Draw(r, "literal"))
			acl.Operation += kmsg.ACLOperation(rapid.IntRange(0, 1).Draw(r, "operation"))
			before, held := image, maps.Clone(model)
			if model[acl] {
				image = apply(t, image, &RemoveACL{ACL: acl})
				delete(model, acl)
			} else {
				image, model[acl] = apply(t, image, &AddACL{ACL: acl}), true
			}
			if before.ACLs() == image.ACLs() || !maps.Equal(setOf(slices.Collect(before.ACLs().All())), held) {
				r.Fatalf("changing %v touched the image before", acl)
			}
		}
		restored, err := Restore(image.Snapshot())
		if err != nil || restored.ACLs().Len() != len(model) {
			r.Fatalf("restored %v: %v", restored, err)
		}

		name := names.Draw(r, "resource")
		var found []ACL
		for grants := range restored.ACLs().Applying(someACL.ResourceType, name) {
			found = append(found, grants.Of(someACL.Principal)...)
		}
		maps.DeleteFunc(model, func(acl ACL, _ bool) bool {
			if acl.Pattern == kmsg.ACLResourcePatternTypePrefixed {
				return !strings.HasPrefix(name, acl.Name)
			}
			return acl.Name != name && acl.Name != Wildcard
		})
		if !maps.Equal(setOf(found), model) {
			r.Fatalf("%v apply to %q, want %v", found, name, model)
		}
	})
}

func TestQuotasSurviveASnapshotAndGoWithTheirLastValue(t *testing.T) {
	named, fallback := Entity{User: Named("")}, Entity{User: DefaultName()}
	image := apply(t, imageWithATopic(t),
		&SetQuotas{Entity: named, Values: map[string]float64{ProducerByteRate: 1}},
		&SetQuotas{Entity: fallback, Values: map[string]float64{ProducerByteRate: 2}})
	image, err := Restore(image.Snapshot())
	if err != nil {
		t.Fatal(err)
	}
	if a, b := image.Quotas().Of(named), image.Quotas().Of(fallback); a[ProducerByteRate] != 1 || b[ProducerByteRate] != 2 {
		t.Errorf("the empty name has %v and the default %v", a, b)
	}
	image = apply(t, image, &SetQuotas{Entity: named}, &SetQuotas{Entity: fallback})
	if image.Quotas() != (Quotas{}) {
		t.Error("entities without quotas are kept")
	}
}
