package state

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// The conformance cases cover what ACL and quota requests do. These cover their bounds.

func TestOneRequestChangesABoundedNumberOfACLs(t *testing.T) {
	v := View{Image: metadata.Empty()}
	commit := func(records []metadata.Record) {
		var err error
		v.Image, err = v.Image.Apply(v.Image.Index()+1, records)
		if err != nil {
			t.Fatal(err)
		}
	}
	commit([]metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: 1}})
	var creations []kmsg.CreateACLsRequestCreation
	for i := range maxACLChanges + 1 {
		creations = append(creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: fmt.Sprint(i), Principal: "User:a", Host: "*",
			ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Operation:           kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	d, resp := v.Admin(&kmsg.CreateACLsRequest{Creations: creations})
	if code := resp.(*kmsg.CreateACLsResponse).Results[0].ErrorCode; len(d.Records) > 0 || code != kerr.PolicyViolation.Code {
		t.Fatalf("too many creations gave %d records and code %d", len(d.Records), code)
	}
	for part := range slices.Chunk(creations, maxACLChanges) {
		d, _ := v.Admin(&kmsg.CreateACLsRequest{Creations: part})
		commit(d.Records)
	}

	everything := kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	one, meaningless := everything, everything
	one.ResourceName, meaningless.Operation = new("7"), 99
	d, resp = v.Admin(&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{everything, meaningless, one}})
	var codes []int16
	for _, result := range resp.(*kmsg.DeleteACLsResponse).Results {
		codes = append(codes, result.ErrorCode)
	}
	if want := []int16{kerr.InvalidRequest.Code, kerr.InvalidRequest.Code, 0}; !slices.Equal(codes, want) || len(d.Records) != 1 {
		t.Errorf("the deletions gave %v and %d records", codes, len(d.Records))
	}
}

func TestACLsOnOneResourceCostABoundedEffort(t *testing.T) {
	image, err := metadata.Empty().Apply(1, []metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: 1}})
	if err != nil {
		t.Fatal(err)
	}
	var creations []kmsg.CreateACLsRequestCreation
	for i := range maxACLsPerPrincipal + 1 {
		creations = append(creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", Principal: "User:a", Host: fmt.Sprint("host", i),
			ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Operation:           kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	d, resp := View{Image: image}.Admin(&kmsg.CreateACLsRequest{Creations: creations})
	if last := resp.(*kmsg.CreateACLsResponse).Results[maxACLsPerPrincipal]; len(d.Records) != maxACLsPerPrincipal || last.ErrorCode != kerr.PolicyViolation.Code {
		t.Fatalf("%d were created, and the last got code %d", len(d.Records), last.ErrorCode)
	}

	filters := slices.Repeat([]kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: new("t"), Host: new("absent"),
		ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Operation:           kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}, maxACLComparisons/maxACLsPerPrincipal+1)
	image, err = image.Apply(2, d.Records)
	if err != nil {
		t.Fatal(err)
	}
	_, resp = View{Image: image}.Admin(&kmsg.DeleteACLsRequest{Filters: filters})
	if results := resp.(*kmsg.DeleteACLsResponse).Results; results[0].ErrorCode != 0 || results[len(results)-1].ErrorCode != kerr.PolicyViolation.Code {
		t.Errorf("the first filter got code %d, and the last %d", results[0].ErrorCode, results[len(results)-1].ErrorCode)
	}
}

func TestAnAddressHasOneQuotaHoweverItIsSpelt(t *testing.T) {
	for spelling, want := range map[string]string{
		"2001:DB8:0:0:0:0:0:1": "2001:db8::1", "::ffff:192.0.2.7": "192.0.2.7", "app.example": "",
	} {
		entity, refused := entityOf([]kmsg.AlterClientQuotasRequestEntryEntity{{Type: metadata.IPEntity, Name: &spelling}})
		if entity.IP.Name != want || (refused != nil) != (want == "") {
			t.Errorf("%s: %q, %v", spelling, entity.IP.Name, refused)
		}
	}
}
