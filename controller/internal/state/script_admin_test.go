package state

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// request builds an admin request, at version v or else the highest. Each line of input
// is one item of it.
func (s *script) request(command string, a args, input string) kmsg.Request {
	var items []args
	for line := range strings.Lines(input) {
		_, item := s.parse("item " + line)
		items = append(items, item)
	}
	var req kmsg.Request
	switch validate := a.has("validate-only"); command {
	case "create":
		req = &kmsg.CreateTopicsRequest{Topics: each(items, newTopic), ValidateOnly: validate}
	case "add-partitions":
		req = &kmsg.CreatePartitionsRequest{Topics: each(items, morePartitions), ValidateOnly: validate}
	case "delete":
		req = &kmsg.DeleteTopicsRequest{
			TopicNames: each(items, args.name), Topics: each(items, s.topicToDelete),
		}
	case "replace-configs":
		req = &kmsg.AlterConfigsRequest{Resources: each(items, replacement), ValidateOnly: validate}
	case "alter-configs":
		req = &kmsg.IncrementalAlterConfigsRequest{Resources: each(items, edits), ValidateOnly: validate}
	case "elect":
		req = &kmsg.ElectLeadersRequest{Topics: each(items, election), ElectionType: int8(a.number("type", 0))}
	case "reassign":
		req = &kmsg.AlterPartitionAssignmentsRequest{
			Topics: each(items, move), AllowReplicationFactorChange: !a.has("same-factor"),
		}
	case "list-reassignments":
		req = &kmsg.ListPartitionReassignmentsRequest{Topics: each(items, listing)}
	case "update-features":
		req = &kmsg.UpdateFeaturesRequest{FeatureUpdates: each(items, feature), ValidateOnly: validate}
	case "unregister-broker":
		req = &kmsg.UnregisterBrokerRequest{BrokerID: a.id()}
	case "unregister-controller":
		req = &kmsg.UnregisterControllerRequest{ControllerID: a.id()}
	default:
		s.t.Fatalf("unknown command %q", command)
	}
	req.SetVersion(int16(a.number("v", int32(req.MaxVersion()))))
	return req
}

func each[In, Out any](items []In, convert func(In) Out) (all []Out) {
	for _, item := range items {
		all = append(all, convert(item))
	}
	return all
}

// name is an item's first word, or name=(text) for one that is not a plain word.
func (a args) name() string {
	if a.named["name"] != nil || len(a.words) == 0 {
		return strings.Join(a.named["name"], ",")
	}
	return a.words[0]
}

// assignment reads assign=(1:2,2:1), one list of replicas for each partition.
func (a args) assignment() [][]int32 {
	return each(a.named["assign"], func(list string) []int32 { return numbers(strings.Split(list, ":")) })
}

// edits reads set=(k=v,...), and likewise delete, append and subtract. A bare k has a
// null value, and ';' in v stands for a comma.
func (a args) edits() (all []settingEdit) {
	for op, name := range []string{"set", "delete", "append", "subtract", "unknown-op"} {
		for _, pair := range a.named[name] {
			key, value, given := strings.Cut(pair, "=")
			edit := settingEdit{Name: key, Op: kmsg.IncrementalAlterConfigOp(op)}
			if given {
				edit.Value = new(strings.ReplaceAll(value, ";", ","))
			}
			all = append(all, edit)
		}
	}
	return all
}

func newTopic(a args) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{
		Topic: a.name(), NumPartitions: a.number("partitions", -1),
		ReplicationFactor: int16(a.number("factor", -1)),
	}
	for i, replicas := range a.assignment() {
		assigned := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas}
		if indexes := a.ids("numbered"); len(indexes) > 0 {
			assigned.Partition = indexes[i]
		}
		t.ReplicaAssignment = append(t.ReplicaAssignment, assigned)
	}
	t.Configs = each(a.edits(), func(e settingEdit) kmsg.CreateTopicsRequestTopicConfig {
		return kmsg.CreateTopicsRequestTopicConfig{Name: e.Name, Value: e.Value}
	})
	return t
}

func morePartitions(a args) kmsg.CreatePartitionsRequestTopic {
	return kmsg.CreatePartitionsRequestTopic{
		Topic: a.name(), Count: a.number("count", 0),
		Assignment: each(a.assignment(), func(ids []int32) kmsg.CreatePartitionsRequestTopicAssignment {
			return kmsg.CreatePartitionsRequestTopicAssignment{Replicas: ids}
		}),
	}
}

func (s *script) topicToDelete(a args) (t kmsg.DeleteTopicsRequestTopic) {
	if len(a.words) > 0 {
		t.Topic = new(a.name())
	}
	if of := a.named["id-of"]; of != nil {
		t.TopicID = protocol.TopicID{0: 1}
		if topic := s.Image.Topic(of[0]); topic != nil {
			t.TopicID = topic.ID
		}
	}
	return t
}

// edits reads topic=NAME, broker=ID, the word cluster, or type=N.
func edits(a args) kmsg.IncrementalAlterConfigsRequestResource {
	r := kmsg.IncrementalAlterConfigsRequestResource{Configs: a.edits()}
	r.ResourceType = kmsg.ConfigResourceType(a.number("type", int32(kmsg.ConfigResourceTypeBroker)))
	r.ResourceName = strings.Join(slices.Concat(a.named["topic"], a.named["broker"]), "")
	if a.named["topic"] != nil {
		r.ResourceType = kmsg.ConfigResourceTypeTopic
	}
	return r
}

func replacement(a args) kmsg.AlterConfigsRequestResource {
	r := edits(a)
	return kmsg.AlterConfigsRequestResource{
		ResourceType: r.ResourceType, ResourceName: r.ResourceName,
		Configs: each(r.Configs, func(e settingEdit) kmsg.AlterConfigsRequestResourceConfig {
			return kmsg.AlterConfigsRequestResourceConfig{Name: e.Name, Value: e.Value}
		}),
	}
}

func election(a args) kmsg.ElectLeadersRequestTopic {
	topic, index := splitPartition(a.name())
	return kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: []int32{index}}
}

func listing(a args) kmsg.ListPartitionReassignmentsRequestTopic {
	return kmsg.ListPartitionReassignmentsRequestTopic(election(a))
}

func move(a args) kmsg.AlterPartitionAssignmentsRequestTopic {
	topic, index := splitPartition(a.name())
	p := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: index}
	if !a.has("cancel") {
		p.Replicas = a.ids("to")
	}
	return kmsg.AlterPartitionAssignmentsRequestTopic{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{p},
	}
}

func feature(a args) kmsg.UpdateFeaturesRequestFeatureUpdate {
	return kmsg.UpdateFeaturesRequestFeatureUpdate{
		Feature: a.name(), MaxVersionLevel: int16(a.number("level", 0)),
		UpgradeType: int8(a.number("type", upgrade)), AllowDowngrade: a.number("type", upgrade) != upgrade,
	}
}

// describeResponse prints a line for each item of any response: what names it, then its
// outcome. Of a new topic's configs it prints those in show.
func describeResponse(resp kmsg.Response, show []string) string {
	return describeItem(reflect.ValueOf(resp).Elem(), "", show)
}

func describeItem(item reflect.Value, label string, show []string) (text string) {
	var outcome, nested string
	for field, value := range item.Fields() {
		if value.Kind() == reflect.Pointer && value.IsNil() {
			continue
		}
		switch value := reflect.Indirect(value); field.Name {
		case "Topic", "ResourceName", "Feature":
			label += fmt.Sprintf("%q", value)
		case "Partition":
			label += fmt.Sprint("-", value)
		case "ErrorCode":
			outcome = "ok"
			if value.Int() != 0 {
				outcome = kerr.TypedErrorForCode(int16(value.Int())).Message
			}
		case "ErrorMessage":
			outcome += fmt.Sprintf(" %q", value)
		case "TopicID":
			if !value.IsZero() {
				label += " with id"
			}
		case "NumPartitions", "ReplicationFactor", "Replicas", "AddingReplicas", "RemovingReplicas":
			if fmt.Sprint(value) != "-1" {
				outcome += fmt.Sprintf(" %s=%v", field.Name, value)
			}
		case "Configs":
			for _, c := range value.Interface().([]kmsg.CreateTopicsResponseTopicConfig) {
				if slices.Contains(show, c.Name) {
					nested += fmt.Sprintf("  %s=%s %v\n", c.Name, *c.Value, kmsg.ConfigSource(c.Source))
				}
			}
		case "Topics", "Partitions", "Resources", "Results":
			for _, inner := range value.Seq2() {
				nested += describeItem(inner, label, show)
			}
		}
	}
	if outcome != "" {
		text = strings.Join(slices.DeleteFunc([]string{"reply", label, strings.TrimSpace(outcome)},
			func(s string) bool { return s == "" }), " ") + "\n"
	}
	return text + nested
}
