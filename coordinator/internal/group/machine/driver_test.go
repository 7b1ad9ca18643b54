package machine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/group/consumer"
	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

// What clients and the log see, spelled out so that a change to any of it fails a test.
const (
	leaveEpoch, staticLeaveEpoch = -1, -2
	shortIntervalMillis          = 250

	groupKeyType, epochKeyType, regexKeyType = 2, 3, 16
	newestValueVersion                       = 4
)

// Arguments of [offsets.Store.Fetch] and [driver.endTransaction].
const allowUnstable, commitMarker = false, true

const year = 365 * 24 * time.Hour

// topicTable gives every topic four partitions.
type topicTable map[string]protocol.TopicID

func (t topicTable) Lookup(name string) (protocol.TopicID, int32, bool) {
	if id, ok := t[name]; ok {
		return id, 4, true
	}
	return protocol.TopicID{}, 0, false
}

// metadata adds the rest of [group.Topics] to a driver's topics.
type metadata struct {
	topicTable
	d *driver
}

func (m metadata) Version() uint64           { return m.d.version }
func (m metadata) Group(string) config.Group { return m.d.settings.Consumer.Group }

func (m metadata) Name(id protocol.TopicID) (string, bool) {
	for name, other := range m.topicTable {
		if other == id {
			return name, true
		}
	}
	return "", false
}

// A driver stands in for the shard runtime, with no goroutines and a clock of its own.
type driver struct {
	t        testing.TB
	settings Settings
	logger   *slog.Logger
	topics   topicTable
	deleted  []deletedTopic // those that are kept, the oldest first
	created  byte
	version  uint64
	level    format.Level

	now           time.Time
	maxBatchBytes int
	refusal       error
	commitsPaused bool // AfterCommit functions wait until release is called
	uncommitted   []func(error)

	log       []entry
	batchEnds []int // indexes into log
	onRecord  func(shard.Record)
	env       *shard.Env
	state     *Groups
}

func newDriver(t testing.TB, logger *slog.Logger) *driver {
	d := &driver{
		t: t, logger: logger, topics: topicTable{}, maxBatchBytes: 1 << 20,
		now:      time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		onRecord: func(shard.Record) {},
		settings: Settings{
			Settings: group.Settings{
				MaxGroups: 1 << 30, MaxOffsets: 1 << 30,
				Retention: 24 * time.Hour, RetentionCheckInterval: 10 * time.Minute,
			},
			Classic: classic.Settings{MaxSize: 1 << 30},
			Consumer: config.ConsumerGroups{
				Group: config.Group{
					SessionTimeout: 10 * time.Second, HeartbeatInterval: 3 * time.Second,
				},
				MaxSize: 1 << 30, Assignors: []string{"uniform", "range"}, Upgrade: true, Downgrade: true,
			},
		},
	}
	d.createTopic("t")
	d.createTopic("u")
	d.failover()
	return d
}

func (d *driver) createTopic(name string) {
	d.created++
	d.version++
	d.topics[name] = protocol.TopicID{d.created}
}

// deleteTopic returns what the coordinator is to be told.
func (d *driver) deleteTopic(name string) map[string]protocol.TopicID {
	left := map[string]protocol.TopicID{name: d.topics[name]}
	delete(d.topics, name)
	d.version++
	return left
}

// failover replaces the state with a replay of the log.
func (d *driver) failover() {
	d.env, d.uncommitted = &shard.Env{}, nil
	d.state = New(d.env, d.logger, d.settings, metadata{d.topics, d}, new(Counters))
	for _, r := range d.log {
		if err := d.state.Replay(r.batch()); err != nil {
			d.t.Fatal(err)
		}
	}
	d.round(d.state.Start)
}

// An entry is a record of the log, or a marker.
type entry struct {
	shard.Record
	producerID int64 // 0 outside a transaction
	marker     *record.Marker
}

func (e entry) batch() record.Batch {
	if e.marker != nil {
		return e.marker.Batch(e.producerID, 0, 0)
	}
	var builder record.Builder
	if e.producerID != 0 {
		builder.Producer = &record.Producer{ID: e.producerID, BaseSequence: -1, Transactional: true}
	}
	builder.Add(0, e.Key, e.Value)
	return builder.Build()
}

func batchOf(r shard.Record) record.Batch { return entry{Record: r}.batch() }

// load fails over to a log of these records.
func (d *driver) load(records ...shard.Record) {
	d.log = nil
	for _, r := range records {
		d.log = append(d.log, entry{Record: r})
	}
	d.failover()
}

func (d *driver) appendBatch(batch record.Batch) {
	if len(batch) > d.maxBatchBytes {
		d.t.Fatalf("a batch has %d bytes, over the limit of %d", len(batch), d.maxBatchBytes)
	}
	err := batch.Each(func(r record.Record) bool {
		written := shard.Record{Key: slices.Clone(r.Key), Value: slices.Clone(r.Value)}
		d.log = append(d.log, entry{Record: written, producerID: max(0, batch.ProducerID())})
		d.onRecord(written)
		return true
	})
	if err != nil {
		d.t.Fatal(err)
	}
}

// stage commits offsets in a producer's transaction.
func (d *driver) stage(c *client, producerID int64, committed ...offsets.Offset) (err error) {
	var batch record.Batch
	d.round(func() { batch, err = d.state.PrepareTransactional(d.commitRequest(c, 0, committed), producerID, 0) })
	if batch != nil {
		d.appendBatch(batch)
		d.round(func() { err = d.state.Replay(batch) })
	}
	return err
}

func (d *driver) endTransaction(producerID int64, commit bool) {
	marker := entry{producerID: producerID, marker: &record.Marker{Commit: commit}}
	d.log = append(d.log, marker)
	d.round(func() {
		if err := d.state.Replay(marker.batch()); err != nil {
			d.t.Fatal(err)
		}
	})
}

func (d *driver) round(op func()) {
	d.env.Begin(shard.Round{Now: d.now, Level: d.level, MaxBatchBytes: d.maxBatchBytes, Refusal: d.refusal})
	op()
	d.env.FireTimers()
	batches, afterCommit := d.env.Drain()
	for _, batch := range batches {
		d.appendBatch(batch)
		d.batchEnds = append(d.batchEnds, len(d.log))
	}
	d.uncommitted = append(d.uncommitted, afterCommit...)
	if !d.commitsPaused {
		d.release(nil)
	}
}

// release ends every wait for a commit with err.
func (d *driver) release(err error) {
	waiters := d.uncommitted
	d.uncommitted = nil
	for _, next := range waiters {
		d.round(func() { next(err) })
	}
}

// advance moves the clock, stopping at each deadline on the way.
func (d *driver) advance(by time.Duration) {
	until := d.now.Add(by)
	for at, ok := d.env.NextDeadline(); ok && !at.After(until); at, ok = d.env.NextDeadline() {
		d.now = at
		d.round(func() {})
	}
	d.now = until
}

// A client remembers what it was last told, as a real one does.
type client struct {
	name       string
	group      string
	instanceID *string
	memberID   string
	generation int32
	joins      int

	denied []string   // topics that it may not describe
	owned  assign.Set // what it reads
	told   assign.Set // what it was last told to read
}

func (c *client) joinRequest(protocols, topics []string) *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Version: 3, Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID,
		SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
	}
	if c.instanceID != nil {
		req.Version = 9
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: topics}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols,
			kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

func (d *driver) join(c *client, req *kmsg.JoinGroupRequest, seen func(*kmsg.JoinGroupResponse)) {
	if req.MemberID == "" {
		c.joins++
	}
	reply := func(resp *kmsg.JoinGroupResponse) {
		c.memberID = resp.MemberID
		if resp.ErrorCode == 0 {
			c.generation = resp.Generation
		}
		seen(resp)
	}
	d.round(func() {
		d.state.Classic.Join(classic.Join{
			JoinGroupRequest: req, ClientID: c.name, ClientHost: "/192.0.2.1", Reply: reply,
			NewMemberID: fmt.Sprintf("%s%d", c.name, c.joins),
		})
	})
}

// syncRequest assigns each member its id and the generation, except those in omit.
func (d *driver) syncRequest(c *client, omit ...string) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, Generation: c.generation,
	}
	for _, m := range d.state.Classic.Describe(c.group).Members {
		if !slices.Contains(omit, m.MemberID) {
			req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
				MemberID: m.MemberID, MemberAssignment: fmt.Appendf(nil, "%s@%d", m.MemberID,
					c.generation),
			})
		}
	}
	return req
}

func (d *driver) heartbeat(c *client) (err error) {
	d.round(func() {
		err = d.state.Classic.Heartbeat(&kmsg.HeartbeatRequest{
			Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, Generation: c.generation,
		})
	})
	return err
}

func (d *driver) leave(c *client) (code int16) {
	leaver := kmsg.LeaveGroupRequestMember{MemberID: c.memberID, InstanceID: c.instanceID}
	d.round(func() { code = d.state.Classic.Leave(c.group, []kmsg.LeaveGroupRequestMember{leaver})[0].ErrorCode })
	return code
}

// commitRequest gives the offsets a retention of their own, unless that is zero.
func (d *driver) commitRequest(
	c *client, retention time.Duration, committed []offsets.Offset,
) group.Commit {
	for i := range committed {
		committed[i].TopicID = d.topics[committed[i].Topic]
	}
	return group.Commit{
		Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, Generation: c.generation,
		RetentionMillis: cmp.Or(retention.Milliseconds(), -1), Offsets: committed,
	}
}

func (d *driver) commit(c *client, retention time.Duration, committed ...offsets.Offset) (err error) {
	d.round(func() { err = d.state.Commit(d.commitRequest(c, retention, committed)) })
	return err
}

func (d *driver) deleteOffset(id, topic string, partition int32) (code int16) {
	req := &kmsg.OffsetDeleteRequest{Group: id, Topics: []kmsg.OffsetDeleteRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}},
	}}}
	d.round(func() {
		resp := d.state.DeleteOffsets(req)
		code = resp.ErrorCode
		if code == 0 {
			code = resp.Topics[0].Partitions[0].ErrorCode
		}
	})
	return code
}

// consumerHeartbeatRequest has only the fields that every heartbeat has. The client's generation
// serves as its member epoch.
func (c *client) consumerHeartbeatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	if c.memberID == "" {
		c.joins++
		c.memberID, c.generation = fmt.Sprintf("%s%d", c.name, c.joins), 0
	}
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, MemberEpoch: c.generation,
		RebalanceTimeoutMillis: -1,
	}
}

func ownedTopics(owned assign.Set) []kmsg.ConsumerGroupHeartbeatRequestTopic {
	topics := []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for id, indexes := range owned.ByTopic() {
		topics = append(topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: indexes})
	}
	return topics
}

// consumerHeartbeat sends a heartbeat, and again with a match if the group asks for one.
func (d *driver) consumerHeartbeat(
	c *client, req *kmsg.ConsumerGroupHeartbeatRequest,
) *kmsg.ConsumerGroupHeartbeatResponse {
	b := consumer.Heartbeat{
		ConsumerGroupHeartbeatRequest: req, ClientID: c.name, ClientHost: "/192.0.2.1",
	}
	var answer consumer.HeartbeatAnswer
	d.round(func() { answer = d.state.Consumer.Heartbeat(b) })
	if answer.Response != nil {
		return answer.Response
	}
	b.Match = &consumer.Match{Regex: answer.Regex, Version: d.version}
	for _, name := range sortedKeys(d.topics) {
		switch {
		case !regexp.MustCompile(answer.Regex).MatchString(name):
		case slices.Contains(c.denied, name):
			b.Match.Denied = append(b.Match.Denied, name)
		default:
			b.Match.Visible = append(b.Match.Visible, name)
		}
	}
	d.round(func() { answer = d.state.Consumer.Heartbeat(b) })
	return answer.Response
}

// hear notes a successful answer.
func (c *client) hear(resp *kmsg.ConsumerGroupHeartbeatResponse) {
	c.generation = resp.MemberEpoch
	if resp.Assignment == nil {
		return
	}
	var told []assign.Partition
	for _, t := range resp.Assignment.Topics {
		told = appendIndexes(told, t.TopicID, t.Partitions)
	}
	c.told = assign.NewSet(told)
}

// subscription is a classic consumer's metadata.
func (d *driver) subscription(topics []string, owned assign.Set) []byte {
	embedded := kmsg.ConsumerMemberMetadata{Version: 1, Topics: topics}
	for _, t := range d.describeSet(owned).TopicPartitions {
		embedded.OwnedPartitions = append(embedded.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: t.Topic, Partitions: t.Partitions})
	}
	return embedded.AppendTo(nil)
}

func (d *driver) encodeAssignment(partitions assign.Set) []byte {
	var embedded kmsg.ConsumerMemberAssignment
	for _, t := range d.describeSet(partitions).TopicPartitions {
		embedded.Topics = append(embedded.Topics, kmsg.ConsumerMemberAssignmentTopic{
			Topic: t.Topic, Partitions: t.Partitions,
		})
	}
	return embedded.AppendTo(nil)
}

func (d *driver) decodeAssignment(data []byte) (set assign.Set, ok bool) {
	var embedded kmsg.ConsumerMemberAssignment
	if embedded.ReadFrom(data) != nil {
		return nil, false
	}
	for _, t := range embedded.Topics {
		set = d.appendPartitions(set, t.Topic, t.Partitions)
	}
	return assign.NewSet(set), true
}

func appendIndexes(to []assign.Partition, topic protocol.TopicID, indexes []int32) []assign.Partition {
	for _, index := range indexes {
		to = append(to, assign.Partition{Topic: topic, Index: index})
	}
	return to
}

// appendPartitions leaves out the topics that do not exist.
func (d *driver) appendPartitions(
	to []assign.Partition, topic string, indexes []int32,
) []assign.Partition {
	if id, exists := d.topics[topic]; exists {
		return appendIndexes(to, id, indexes)
	}
	return to
}

// describeSet leaves out the topics that do not exist.
func (d *driver) describeSet(partitions assign.Set) (described kmsg.Assignment) {
	for id, indexes := range partitions.ByTopic() {
		if name, exists := d.state.Topics.Name(id); exists {
			described.TopicPartitions = append(described.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: id, Topic: name, Partitions: indexes})
		}
	}
	return described
}

func setOf(described kmsg.Assignment) assign.Set {
	var partitions []assign.Partition
	for _, t := range described.TopicPartitions {
		partitions = appendIndexes(partitions, t.TopicID, t.Partitions)
	}
	return assign.NewSet(partitions)
}

func (d *driver) classicGroup(id string) *classic.Group { return d.state.Classic.Of(d.state.Find(id)) }

func (d *driver) checkInvariants() {
	err := errors.Join(d.state.Offsets().Check(), d.state.Classic.Check(), d.state.Consumer.Check())
	if err != nil {
		d.t.Error(err)
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
