package state

import (
	"crypto/sha256"
	"strconv"
	"strings"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	// maxPartitionsPerRequest is Kafka's bound, and keeps one Raft entry small.
	maxPartitionsPerRequest = 10_000

	// quorumTopic is the name under which Kafka's tools ask about the metadata log.
	quorumTopic = "__cluster_metadata"

	useDefault = -1 // as a number of partitions or a replication factor
)

// createTopics serves key 19, v0-7.
func (d *draft) createTopics(req *kmsg.CreateTopicsRequest) (Decision, kmsg.Response) {
	var names []string
	total := int64(0)
	for _, t := range req.Topics {
		names = append(names, t.Topic)
		if len(t.ReplicaAssignment) > 0 {
			total += int64(len(t.ReplicaAssignment))
		} else {
			total += int64(max(d.partitionCount(t), 1))
		}
	}
	if total > maxPartitionsPerRequest {
		return Decision{}, fail(req,
			refuse(kerr.PolicyViolation, "Excessively large number of partitions per request."))
	}
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	for t, duplicate := range distinct(req.Topics, names) {
		refusal := refuse(kerr.InvalidRequest, "Duplicate topic name.")
		if !duplicate {
			refusal = d.createTopic(t)
		}
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic = t.Topic
		if out.ErrorCode, out.ErrorMessage = refusal.wire(); refusal == nil {
			d.describeCreated(&out)
		}
		resp.Topics = append(resp.Topics, out)
	}
	return d.decided(req.ValidateOnly), resp
}

func (d *draft) describeCreated(out *kmsg.CreateTopicsResponseTopic) {
	t := d.Image.Topic(out.Topic)
	out.TopicID = t.ID
	out.NumPartitions = t.PartitionCount()
	out.ReplicationFactor = int16(len(t.Partition(0).Replicas))
	for _, entry := range d.settings().DescribeTopic(t.Settings) {
		if entry.Name == minISRSetting && entry.Source == kmsg.ConfigSourceDefaultConfig {
			entry.Value = new(strconv.Itoa(t.Partition(0).MinISR))
		}
		out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly,
			Source: int8(entry.Source), IsSensitive: entry.Sensitive,
		})
	}
}

func (d *draft) createTopic(t kmsg.CreateTopicsRequestTopic) *Refusal {
	if refusal := d.checkNewName(t.Topic); refusal != nil {
		return refusal
	}
	settings, refusal := d.initialSettings(t)
	if refusal != nil {
		return refusal
	}
	record := &metadata.CreateTopic{Name: t.Topic, ID: d.newTopicID(t.Topic), Settings: settings}
	var lists [][]int32
	if len(t.ReplicaAssignment) > 0 {
		lists, refusal = d.assigned(t)
	} else {
		lists, refusal = d.placed(t)
		record.Grows = metadata.IsInternal(t.Topic) && d.chosenFactor(t) == useDefault
	}
	if refusal == nil {
		refusal = d.checkRoom(len(lists))
	}
	if refusal == nil {
		d.add(record)
		d.addPartitions(d.Image.Topic(t.Topic), lists, len(t.ReplicaAssignment) > 0)
	}
	return refusal
}

func (d *draft) checkNewName(name string) *Refusal {
	if name == quorumTopic {
		return refuse(kerr.InvalidRequest, "Creation of internal topic %s is prohibited.", name)
	}
	if err := metadata.CheckTopicName(name); err != nil {
		return refuse(kerr.InvalidTopicException, "%v", err)
	}
	if d.Image.Topic(name) != nil {
		return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	if other := d.Image.Collision(name); other != "" {
		return refuse(kerr.InvalidTopicException,
			"Topic '%s' collides with existing topic: %s", name, other)
	}
	return nil
}

func (d *draft) initialSettings(t kmsg.CreateTopicsRequestTopic) (map[string]string, *Refusal) {
	settings := map[string]string{}
	if shape, ok := d.coordinatorTopic(t.Topic); ok {
		settings = shape.settings
	}
	var null []string
	for _, c := range t.Configs {
		if c.Value == nil {
			null = append(null, c.Name)
		} else {
			settings[c.Name] = *c.Value
		}
	}
	if null != nil {
		return nil, refuse(kerr.InvalidConfig,
			"Null value not supported for topic configs: %s", strings.Join(null, ","))
	}
	return settings, checkSettings(settings, config.ValidateTopic)
}

// newTopicID returns a version 4 UUID. As in Kafka, its base64 form does not start with
// '-', which tools would take for an option.
func (d *draft) newTopicID(name string) protocol.TopicID {
	for sum := sha256.Sum256(append(d.Seed[:], name...)); ; sum = sha256.Sum256(sum[:]) {
		id := protocol.TopicID(sum[:16])
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		const dash = 62
		if id[0]>>2 != dash && d.Image.TopicByID(id) == nil {
			return id
		}
	}
}

func (d *draft) partitionCount(t kmsg.CreateTopicsRequestTopic) int {
	if t.NumPartitions != useDefault {
		return int(t.NumPartitions)
	}
	if shape, ok := d.coordinatorTopic(t.Topic); ok {
		return int(shape.partitions)
	}
	return int(d.settings().NumPartitions)
}

// chosenFactor is the replication factor of the request or the settings, or useDefault.
func (d *draft) chosenFactor(t kmsg.CreateTopicsRequestTopic) int {
	configured := int(d.settings().DefaultReplicationFactor)
	if shape, ok := d.coordinatorTopic(t.Topic); ok {
		configured = int(shape.factor)
	}
	if t.ReplicationFactor == useDefault && configured > 0 {
		return configured
	}
	return int(t.ReplicationFactor)
}

// placed returns the replica lists for a topic whose creator left them to us.
func (d *draft) placed(t kmsg.CreateTopicsRequestTopic) ([][]int32, *Refusal) {
	count, factor := d.partitionCount(t), d.chosenFactor(t)
	switch {
	case factor <= 0 && factor != useDefault:
		return nil, refuse(kerr.InvalidReplicationFactor,
			"Replication factor must be larger than 0, or -1 to use the default value.")
	case count <= 0:
		return nil, refuse(kerr.InvalidPartitions,
			"Number of partitions was set to an invalid non-positive value.")
	case factor == useDefault:
		var refusal *Refusal
		if factor, refusal = d.expectedFactor(); refusal != nil {
			return nil, refusal
		}
	}
	return d.place(nil, count, factor)
}

// assigned returns the replica lists that a topic's creator chose, by partition.
func (d *draft) assigned(t kmsg.CreateTopicsRequestTopic) ([][]int32, *Refusal) {
	const notDefault = "A manual partition assignment was specified, but %s was not set to -1."
	if t.ReplicationFactor != useDefault {
		return nil, refuse(kerr.InvalidRequest, notDefault, "replication factor")
	}
	if t.NumPartitions != useDefault {
		return nil, refuse(kerr.InvalidRequest, notDefault, "numPartitions")
	}
	byIndex := map[int32][]int32{}
	for _, a := range t.ReplicaAssignment {
		if byIndex[a.Partition] != nil {
			return nil, refuse(kerr.InvalidReplicaAssignment,
				"Found multiple manual partition assignments for partition %d", a.Partition)
		}
		factor := len(t.ReplicaAssignment[0].Replicas)
		if refusal := d.checkNewPartition(a.Partition, a.Replicas, factor); refusal != nil {
			return nil, refusal
		}
		byIndex[a.Partition] = a.Replicas
	}
	lists := make([][]int32, len(byIndex))
	for i := range lists {
		if lists[i] = byIndex[int32(i)]; lists[i] == nil {
			return nil, refuse(kerr.InvalidReplicaAssignment,
				"partitions should be a consecutive 0-based integer sequence")
		}
	}
	return lists, nil
}

func (d *draft) checkRoom(more int) *Refusal {
	if have, limit := d.Image.PartitionCount(), d.settings().MaxPartitions; have+more > limit {
		return refuse(kerr.PolicyViolation, "The cluster has %d partitions, and %d more would exceed "+
			"its limit of %d. Delete topics, or raise ottla.max.partitions.", have, more, limit)
	}
	return nil
}

// createPartitions serves key 37, v0-3.
func (d *draft) createPartitions(req *kmsg.CreatePartitionsRequest) (Decision, kmsg.Response) {
	var names []string
	total := int64(0)
	for _, t := range req.Topics {
		names = append(names, t.Topic)
		if topic := d.Image.Topic(t.Topic); topic != nil {
			total += max(int64(t.Count)-int64(topic.PartitionCount()), 0)
		}
	}
	if total > maxPartitionsPerRequest {
		return Decision{}, fail(req, refuse(kerr.PolicyViolation,
			"Excessively large number of additional partitions per request."))
	}
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	for t, duplicate := range distinct(req.Topics, names) {
		refusal := refuse(kerr.InvalidRequest, "Duplicate topic name.")
		if !duplicate {
			refusal = d.extendTopic(t)
		}
		out := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		out.ErrorCode, out.ErrorMessage = refusal.wire()
		resp.Topics = append(resp.Topics, out)
	}
	return d.decided(req.ValidateOnly), resp
}

func (d *draft) extendTopic(req kmsg.CreatePartitionsRequestTopic) *Refusal {
	t := d.Image.Topic(req.Topic)
	if t == nil {
		return &Refusal{Code: kerr.UnknownTopicOrPartition}
	}
	have := t.PartitionCount()
	more := int(req.Count) - int(have)
	switch {
	case more == 0:
		return refuse(kerr.InvalidPartitions, "Topic already has %d partition(s).", have)
	case more < 0:
		return refuse(kerr.InvalidPartitions, "The topic %s currently has %d partition(s); "+
			"%d would not be an increase.", t.Name, have, req.Count)
	case metadata.IsInternal(t.Name):
		return refuse(kerr.InvalidPartitions, "The partitions of %s are fixed: with more, its keys "+
			"would hash to other partitions, and what is stored under them would be lost.", t.Name)
	case req.Assignment != nil && len(req.Assignment) != more:
		return refuse(kerr.InvalidReplicaAssignment, "Attempted to add %d additional partition(s), "+
			"but only %d assignment(s) were specified.", more, len(req.Assignment))
	}
	factor := intendedFactor(t.Partition(0))
	var lists [][]int32
	for i, a := range req.Assignment {
		if refusal := d.checkNewPartition(have+int32(i), a.Replicas, factor); refusal != nil {
			return refusal
		}
		lists = append(lists, a.Replicas)
	}
	refusal := d.checkRoom(more)
	if refusal == nil && lists == nil {
		lists, refusal = d.place(t, more, factor)
	}
	if refusal == nil {
		d.addPartitions(t, lists, req.Assignment != nil)
	}
	return refusal
}
