package group

import (
	"cmp"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

// topicTable gives every topic four partitions.
type topicTable map[string]protocol.TopicID

func (t topicTable) Lookup(name string) (protocol.TopicID, int32, bool) {
	if id, ok := t[name]; ok {
		return id, 4, true
	}
	return protocol.TopicID{}, 0, false
}

// metadata adds the rest of [Topics] to a driver's topics.
type metadata struct {
	topicTable
	d *driver
}

func (m metadata) Version() uint64           { return m.d.version }
func (m metadata) Group(string) config.Group { return m.d.settings.Consumers.Group }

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
	created  byte
	version  uint64

	now           time.Time
	maxBatchBytes int
	refusal       error
	holding       bool // commits wait for release
	uncommitted   []func(error)

	log       []entry
	batchEnds []int // positions in log
	onRecord  func(shard.Record)
	env       *shard.Env
	state     *State
}

func newDriver(t testing.TB, logger *slog.Logger) *driver {
	d := &driver{
		t: t, logger: logger, topics: topicTable{}, maxBatchBytes: 1 << 20,
		now:      time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		onRecord: func(shard.Record) {},
		settings: Settings{
			MaxGroups: 1 << 30, MaxOffsets: 1 << 30,
			MaxSize: 1 << 30, Retention: 24 * time.Hour, RetentionCheckInterval: 10 * time.Minute,
			Consumers: config.ConsumerGroups{
				Group:   config.Group{SessionTimeout: 10 * time.Second, HeartbeatInterval: 3 * time.Second},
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

func (d *driver) deleteTopic(name string) {
	delete(d.topics, name)
	d.version++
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
func (d *driver) stage(c *client, producerID int64, offsets ...Offset) (err error) {
	d.round(func() {
		var batch record.Batch
		if batch, err = d.state.PrepareTransactional(d.commitRequest(c, 0, offsets), producerID, 0); batch != nil {
			d.appendBatch(batch)
			err = d.state.Replay(batch)
		}
	})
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
	d.env.Begin(d.now, d.maxBatchBytes, d.refusal)
	op()
	d.env.FireTimers()
	batches, afterCommit := d.env.Drain()
	for _, batch := range batches {
		d.appendBatch(batch)
		d.batchEnds = append(d.batchEnds, len(d.log))
	}
	d.uncommitted = append(d.uncommitted, afterCommit...)
	if !d.holding {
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
		d.state.Join(Join{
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
	for _, m := range d.state.Describe(c.group).Members {
		if !slices.Contains(omit, m.MemberID) {
			req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
				MemberID: m.MemberID, MemberAssignment: fmt.Appendf(nil, "%s@%d", m.MemberID, c.generation),
			})
		}
	}
	return req
}

func (d *driver) heartbeat(c *client) (err error) {
	d.round(func() {
		err = d.state.Heartbeat(&kmsg.HeartbeatRequest{
			Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, Generation: c.generation,
		})
	})
	return err
}

func (d *driver) leave(c *client) (code int16) {
	leaver := kmsg.LeaveGroupRequestMember{MemberID: c.memberID, InstanceID: c.instanceID}
	d.round(func() { code = d.state.Leave(c.group, []kmsg.LeaveGroupRequestMember{leaver})[0].ErrorCode })
	return code
}

// commitRequest gives the offsets a retention of their own, unless that is zero.
func (d *driver) commitRequest(c *client, retention time.Duration, offsets []Offset) Commit {
	for i := range offsets {
		offsets[i].TopicID = d.topics[offsets[i].Topic]
	}
	return Commit{
		Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, Generation: c.generation,
		RetentionMillis: cmp.Or(retention.Milliseconds(), -1), Offsets: offsets,
	}
}

func (d *driver) commit(c *client, retention time.Duration, offsets ...Offset) (err error) {
	d.round(func() { err = d.state.Commit(d.commitRequest(c, retention, offsets)) })
	return err
}

func (d *driver) deleteOffset(id, topic string, partition int32) (code int16) {
	req := &kmsg.OffsetDeleteRequest{Group: id, Topics: []kmsg.OffsetDeleteRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}},
	}}}
	d.round(func() {
		resp := d.state.DeleteOffsets(req)
		if code = resp.ErrorCode; code == 0 {
			code = resp.Topics[0].Partitions[0].ErrorCode
		}
	})
	return code
}

// beatRequest has only the fields that every heartbeat has. The generation serves as the epoch.
func (c *client) beatRequest() *kmsg.ConsumerGroupHeartbeatRequest {
	if c.memberID == "" {
		c.joins++
		c.memberID, c.generation = fmt.Sprintf("%s%d", c.name, c.joins), 0
	}
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: c.group, MemberID: c.memberID, InstanceID: c.instanceID, MemberEpoch: c.generation,
		RebalanceTimeoutMillis: -1,
	}
}

func reportOf(owned assign.Set) []kmsg.ConsumerGroupHeartbeatRequestTopic {
	topics := []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for id, indexes := range owned.ByTopic() {
		topics = append(topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: indexes})
	}
	return topics
}

// beat sends a heartbeat, and again with a match if the group asks for one.
func (d *driver) beat(c *client, req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	b := Beat{ConsumerGroupHeartbeatRequest: req, ClientID: c.name, ClientHost: "/192.0.2.1"}
	var answer BeatAnswer
	if d.round(func() { answer = d.state.ConsumerHeartbeat(b) }); answer.Response != nil {
		return answer.Response
	}
	b.Match = &Match{Regex: answer.Regex, Version: d.version}
	for _, name := range sortedKeys(d.topics) {
		switch {
		case !regexp.MustCompile(answer.Regex).MatchString(name):
		case slices.Contains(c.denied, name):
			b.Match.Denied = append(b.Match.Denied, name)
		default:
			b.Match.Visible = append(b.Match.Visible, name)
		}
	}
	d.round(func() { answer = d.state.ConsumerHeartbeat(b) })
	return answer.Response
}

// hear notes a successful answer.
func (c *client) hear(resp *kmsg.ConsumerGroupHeartbeatResponse) {
	if c.generation = resp.MemberEpoch; resp.Assignment == nil {
		return
	}
	var topics []kmsg.ConsumerGroupHeartbeatRequestTopic
	for _, t := range resp.Assignment.Topics {
		topics = append(topics, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
	}
	c.told = ownedPartitions(topics)
}

// subscription is a classic consumer's metadata.
func (d *driver) subscription(topics []string, owned assign.Set) []byte {
	embedded := kmsg.ConsumerMemberMetadata{Version: 1, Topics: topics}
	for _, t := range d.state.describeSet(owned).TopicPartitions {
		embedded.OwnedPartitions = append(embedded.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: t.Topic, Partitions: t.Partitions})
	}
	return embedded.AppendTo(nil)
}

func (d *driver) encodeAssignment(partitions assign.Set) []byte {
	var embedded kmsg.ConsumerMemberAssignment
	for _, t := range d.state.describeSet(partitions).TopicPartitions {
		embedded.Topics = append(embedded.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return embedded.AppendTo(nil)
}

func (d *driver) decodeAssignment(data []byte) (set assign.Set, ok bool) {
	var embedded kmsg.ConsumerMemberAssignment
	if embedded.ReadFrom(data) != nil {
		return nil, false
	}
	for _, t := range embedded.Topics {
		set = d.state.appendPartitions(set, t.Topic, t.Partitions)
	}
	return assign.NewSet(set), true
}
