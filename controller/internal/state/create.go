package state

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"strconv"
	"strings"

	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/google/uuid"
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
		return Decision{}, errorResponse(req,
			refusal.New(kerr.PolicyViolation, "Excessively large number of partitions per request."))
	}
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	for t, duplicate := range distinct(req.Topics, names) {
		refused := refusal.New(kerr.InvalidRequest, "Duplicate topic name.")
		if !duplicate {
			refused = d.createTopic(t)
		}
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic = t.Topic
		out.ErrorCode, out.ErrorMessage = refused.Fields()
		if refused == nil {
			d.describeCreated(&out)
		}
		resp.Topics = append(resp.Topics, out)
	}
	d.purgeBeyondLimit()
	return d.decided(req.ValidateOnly), resp
}

func (d *draft) describeCreated(out *kmsg.CreateTopicsResponseTopic) {
	t := d.Image.Topic(out.Topic)
	out.TopicID = t.ID
	out.NumPartitions = t.PartitionCount()
	out.ReplicationFactor = int16(len(t.Partition(0).Replicas))
	for _, entry := range config.InEffectAt(d.Image.Level(), d.settings().DescribeTopic(t.Settings)) {
		if entry.Name == minISRSetting && entry.Source == kmsg.ConfigSourceDefaultConfig {
			entry.Value = new(strconv.Itoa(t.Partition(0).MinISR))
		}
		out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly,
			Source: int8(entry.Source), IsSensitive: entry.Sensitive,
		})
	}
}

func (d *draft) createTopic(t kmsg.CreateTopicsRequestTopic) *refusal.Error {
	if refused := d.checkNewName(t.Topic); refused != nil {
		return refused
	}
	settings, refused := d.initialSettings(t)
	if refused != nil {
		return refused
	}
	record := &metadata.CreateTopic{Name: t.Topic, ID: d.newTopicID(t.Topic), Settings: settings}
	var lists [][]int32
	if len(t.ReplicaAssignment) > 0 {
		lists, refused = d.manualAssignment(t)
	} else {
		lists, refused = d.automaticAssignment(t)
		record.Grows = config.IsInternalTopic(t.Topic) && d.chosenFactor(t) == useDefault
	}
	if refused == nil {
		refused = d.checkPartitionLimit(len(lists))
	}
	if refused == nil {
		d.add(record)
		d.addPartitions(d.Image.Topic(t.Topic), lists, len(t.ReplicaAssignment) > 0)
	}
	return refused
}

func (d *draft) checkNewName(name string) *refusal.Error {
	if name == quorumTopic {
		return refusal.New(kerr.InvalidRequest, "Creation of internal topic %s is prohibited.", name)
	}
	if err := metadata.CheckTopicName(name); err != nil {
		return refusal.New(kerr.InvalidTopicException, "%v", err)
	}
	if d.Image.Topic(name) != nil {
		return refusal.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	if other := d.Image.Collision(name); other != "" {
		return refusal.New(kerr.InvalidTopicException,
			"Topic '%s' collides with existing topic: %s", name, other)
	}
	return d.checkCaseCollision(name)
}

func (d *draft) initialSettings(t kmsg.CreateTopicsRequestTopic) (map[string]string, *refusal.Error) {
	settings := map[string]string{}
	if shape, ok := d.Config.InternalTopicShape(t.Topic); ok {
		settings = shape.Settings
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
		return nil, refusal.New(kerr.InvalidConfig,
			"Null value not supported for topic configs: %s", strings.Join(null, ","))
	}
	return settings, cmp.Or(checkSettings(settings, config.ValidateTopic), d.checkFormatLevel(settings))
}

// newTopicID returns a version 4 UUID that depends only on the seed and the name. As in Kafka,
// its base64 form does not start with '-', which tools would take for an option.
func (d *draft) newTopicID(name string) protocol.TopicID {
	for sum := sha256.Sum256(append(d.Seed[:], name...)); ; sum = sha256.Sum256(sum[:]) {
		drawn, _ := uuid.NewRandomFromReader(bytes.NewReader(sum[:])) // sum is long enough
		id := protocol.TopicID(drawn)
		if id.String()[0] != '-' && d.Image.StoredTopic(id) == nil {
			return id
		}
	}
}

func (d *draft) partitionCount(t kmsg.CreateTopicsRequestTopic) int {
	if t.NumPartitions != useDefault {
		return int(t.NumPartitions)
	}
	if shape, ok := d.Config.InternalTopicShape(t.Topic); ok {
		return int(shape.Partitions)
	}
	return int(d.settings().NumPartitions)
}

// chosenFactor returns the replication factor from the request, or else from the settings, or else
// useDefault.
func (d *draft) chosenFactor(t kmsg.CreateTopicsRequestTopic) int {
	configured := int(d.settings().DefaultReplicationFactor)
	if shape, ok := d.Config.InternalTopicShape(t.Topic); ok {
		configured = int(shape.ReplicationFactor)
	}
	if t.ReplicationFactor == useDefault && configured > 0 {
		return configured
	}
	return int(t.ReplicationFactor)
}

// automaticAssignment chooses the replica lists for a topic whose creator did not name them.
func (d *draft) automaticAssignment(t kmsg.CreateTopicsRequestTopic) ([][]int32, *refusal.Error) {
	count, factor := d.partitionCount(t), d.chosenFactor(t)
	switch {
	case factor <= 0 && factor != useDefault:
		return nil, refusal.New(kerr.InvalidReplicationFactor,
			"Replication factor must be larger than 0, or -1 to use the default value.")
	case count <= 0:
		return nil, refusal.New(kerr.InvalidPartitions,
			"Number of partitions was set to an invalid non-positive value.")
	case factor == useDefault:
		var refused *refusal.Error
		factor, refused = d.expectedFactor()
		if refused != nil {
			return nil, refused
		}
	}
	return d.placePartitions(nil, count, factor)
}

// manualAssignment checks and returns the replica lists that a topic's creator named, by partition.
func (d *draft) manualAssignment(t kmsg.CreateTopicsRequestTopic) ([][]int32, *refusal.Error) {
	const notDefault = "A manual partition assignment was specified, but %s was not set to -1."
	if t.ReplicationFactor != useDefault {
		return nil, refusal.New(kerr.InvalidRequest, notDefault, "replication factor")
	}
	if t.NumPartitions != useDefault {
		return nil, refusal.New(kerr.InvalidRequest, notDefault, "numPartitions")
	}
	byIndex := map[int32][]int32{}
	for _, a := range t.ReplicaAssignment {
		if byIndex[a.Partition] != nil {
			return nil, refusal.New(kerr.InvalidReplicaAssignment,
				"Found multiple manual partition assignments for partition %d", a.Partition)
		}
		factor := len(t.ReplicaAssignment[0].Replicas)
		if refused := d.checkNewPartition(a.Partition, a.Replicas, factor); refused != nil {
			return nil, refused
		}
		byIndex[a.Partition] = a.Replicas
	}
	lists := make([][]int32, len(byIndex))
	for i := range lists {
		lists[i] = byIndex[int32(i)]
		if lists[i] == nil {
			return nil, refusal.New(kerr.InvalidReplicaAssignment,
				"partitions should be a consecutive 0-based integer sequence")
		}
	}
	return lists, nil
}

func (d *draft) checkPartitionLimit(more int) *refusal.Error {
	if have, limit := d.Image.PartitionCount(), d.settings().MaxPartitions; have+more > limit {
		return refusal.New(kerr.PolicyViolation, "The cluster has %d partitions, and %d more would exceed "+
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
		return Decision{}, errorResponse(req, refusal.New(kerr.PolicyViolation,
			"Excessively large number of additional partitions per request."))
	}
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	for t, duplicate := range distinct(req.Topics, names) {
		refused := refusal.New(kerr.InvalidRequest, "Duplicate topic name.")
		if !duplicate {
			refused = d.extendTopic(t)
		}
		out := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		out.ErrorCode, out.ErrorMessage = refused.Fields()
		resp.Topics = append(resp.Topics, out)
	}
	d.purgeBeyondLimit()
	return d.decided(req.ValidateOnly), resp
}

func (d *draft) extendTopic(req kmsg.CreatePartitionsRequestTopic) *refusal.Error {
	t := d.Image.Topic(req.Topic)
	if t == nil {
		return refusal.Of(kerr.UnknownTopicOrPartition)
	}
	have := t.PartitionCount()
	more := int(req.Count) - int(have)
	switch {
	case more == 0:
		return refusal.New(kerr.InvalidPartitions, "Topic already has %d partition(s).", have)
	case more < 0:
		return refusal.New(kerr.InvalidPartitions, "The topic %s currently has %d partition(s); "+
			"%d would not be an increase.", t.Name, have, req.Count)
	case config.IsInternalTopic(t.Name):
		return refusal.New(kerr.InvalidPartitions, "The partitions of %s are fixed: with more, its keys "+
			"would hash to other partitions, and what is stored under them would be lost.", t.Name)
	case req.Assignment != nil && len(req.Assignment) != more:
		return refusal.New(kerr.InvalidReplicaAssignment, "Attempted to add %d additional partition(s), "+
			"but only %d assignment(s) were specified.", more, len(req.Assignment))
	}
	factor := intendedFactor(t.Partition(0))
	var lists [][]int32
	for i, a := range req.Assignment {
		if refused := d.checkNewPartition(have+int32(i), a.Replicas, factor); refused != nil {
			return refused
		}
		lists = append(lists, a.Replicas)
	}
	refused := d.checkPartitionLimit(more)
	if refused == nil && lists == nil {
		lists, refused = d.placePartitions(t, more, factor)
	}
	if refused == nil {
		d.addPartitions(t, lists, req.Assignment != nil)
	}
	return refused
}
