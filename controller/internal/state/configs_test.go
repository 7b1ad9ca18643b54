package state

import (
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// Each topic has a partition with a wrong min ISR, which any look at it would correct.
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
	if c.Image, err = c.Image.Apply(c.Image.Index()+1, records); err != nil {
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
