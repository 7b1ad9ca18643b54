package state

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// Each topic has a partition with a wrong min ISR, which would be corrected if the topic were revised.
func TestAlteringATopicLooksAtNoOtherTopic(t *testing.T) {
	c := newCluster(t, nil)
	c.join(c.process(0))
	var records []metadata.Record
	for i, name := range []string{"altered", "other"} {
		id, only := protocol.TopicID{byte(1 + i)}, []int32{0}
		records = append(records, &metadata.CreateTopic{Name: name, ID: id},
			&metadata.PutPartition{TopicID: id, Partition: metadata.Partition{Replicas: only, ISR: only, MinISR: 7}})
	}
	var err error
	c.Image, err = c.Image.Apply(c.Image.Index()+1, records)
	if err != nil {
		t.Fatal(err)
	}
	d, _ := c.Admin(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "altered",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1")}},
	}}})
	if len(d.Changes) != 1 || d.Changes[0].Topic != "altered" {
		t.Fatalf("the changes are %+v", d.Changes)
	}
}

func TestDurabilityIsRefusedUntilItCanTakeEffect(t *testing.T) {
	for _, level := range []format.Level{format.Level1, format.Level2} {
		k := newDeletionClusterAt(t, level, nil)
		k.create("orders", 1, 3)
		for kind, name := range map[kmsg.ConfigResourceType]string{
			kmsg.ConfigResourceTypeTopic: "orders", kmsg.ConfigResourceTypeBroker: "",
		} {
			_, response := k.Admin(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
				ResourceType: kind, ResourceName: name,
				Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "ottla.durability", Value: new("disk")}},
			}}})
			result := response.(*kmsg.AlterConfigsResponse).Resources[0]
			refused := result.ErrorMessage != nil && strings.Contains(*result.ErrorMessage, "ottla cluster upgrade")
			if refused != (level == format.Level1) || refused != (result.ErrorCode != 0) {
				t.Errorf("%v at level %d: %+v", kind, level, result)
			}
		}
	}
}
