package state

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A cluster stands in for the active controller. It commits decisions, and checks the package's invariants
// after each one.
type cluster struct {
	View
	t         testing.TB
	processes byte
}

func newCluster(t testing.TB, settings map[string]string) *cluster {
	c := &cluster{t: t, View: View{Image: metadata.Empty(), Voters: []int32{1}}}
	c.configure(settings)
	c.commit(Decision{Records: []metadata.Record{&metadata.CreateCluster{ClusterID: "test", Level: 1}}})
	return c
}

func (c *cluster) configure(settings map[string]string) {
	var err error
	c.Config, _, err = config.New(settings)
	if err != nil {
		c.t.Fatal(err)
	}
}

// process describes a new process of a broker, on the disk that it had before.
func (c *cluster) process(id int32) metadata.Broker {
	c.processes++
	return metadata.Broker{
		ID: id, Incarnation: [16]byte{c.processes}, Directories: [][16]byte{{byte(id)}},
		InterBroker: fmt.Sprintf("b%d:9092", id), Levels: metadata.Levels{Min: 1, Max: 2},
	}
}

func (c *cluster) join(b metadata.Broker) {
	c.must(c.RegisterBroker(b, -1))
	c.must(c.Unfence(c.member(b.ID)))
}

func (c *cluster) member(id int32) BrokerProcess {
	if b := c.Image.Broker(id); b != nil {
		return BrokerProcess{ID: id, BrokerEpoch: b.Epoch}
	}
	return BrokerProcess{ID: id, BrokerEpoch: -1}
}

// proposal is what an up-to-date leader would send.
func (c *cluster) proposal(t *metadata.Topic, index int32, isr []int32) ISRChange {
	change := ISRChange{TopicID: t.ID, Partition: index}
	if p := t.Partition(index); p != nil {
		change.LeaderEpoch, change.PartitionEpoch = p.LeaderEpoch, p.Epoch
	}
	for _, id := range isr {
		change.ISR = append(change.ISR, c.member(id))
	}
	return change
}

// handOver returns the decision that follows when each leader names its first candidate as its successor.
func (c *cluster) handOver(h Handover) Decision {
	c.t.Helper()
	t := c.Image.StoredTopic(h.TopicID)
	change := c.proposal(t, h.Partition, t.Partition(h.Partition).ISR)
	change.Successor = &h.Candidates[0]
	d, errs, err := c.AlterPartition(c.member(h.Leader), []ISRChange{change})
	if err != nil || errs[0] != nil {
		c.t.Fatal(err, errs)
	}
	return d
}

// confirmSync returns the decision that follows when one leader answers SyncRequested, if any was asked.
func (c *cluster) confirmSync() Decision {
	c.t.Helper()
	for t := range c.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			if !p.SyncRequested || p.Leader == metadata.NoLeader {
				continue
			}
			change := c.proposal(t, i, p.ISR)
			change.Synced = true
			d, errs, err := c.AlterPartition(c.member(p.Leader), []ISRChange{change})
			if err != nil || errs[0] != nil {
				c.t.Fatal(err, errs)
			}
			return d
		}
	}
	return Decision{}
}

// overWire returns a request as a broker would have decoded it.
func overWire(t testing.TB, sent kmsg.Request) kmsg.Request {
	req := kmsg.RequestForKey(sent.Key())
	req.SetVersion(sent.GetVersion())
	if err := req.ReadFrom(sent.AppendTo(nil)); err != nil {
		t.Fatal(err)
	}
	return req
}

// received returns a response as the client would decode it.
func received(t testing.TB, req kmsg.Request, sent kmsg.Response) kmsg.Response {
	resp := req.ResponseKind()
	if err := resp.ReadFrom(sent.AppendTo(nil)); err != nil {
		t.Fatalf("the response to %s v%d: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), err)
	}
	return resp
}

func (c *cluster) admin(req kmsg.Request) (Decision, kmsg.Response) {
	c.Seed[0]++
	d, resp := c.Admin(overWire(c.t, req))
	return d, received(c.t, req, resp)
}

func (c *cluster) must(d Decision, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
	c.commit(d)
}

func (c *cluster) commit(d Decision) {
	c.t.Helper()
	if len(d.Records) == 0 {
		return
	}
	entry, err := metadata.Encode(c.Image.Level(), d.Records)
	if err != nil {
		c.t.Fatal(err)
	}
	records, err := metadata.Decode(entry)
	if err != nil {
		c.t.Fatal(err)
	}
	before := c.Image
	c.Image, err = before.Apply(before.Index()+1, records)
	if err != nil {
		c.t.Fatal(err)
	}
	for _, change := range metadata.Diff(before, c.Image).Changed {
		for _, i := range change.Partitions {
			c.checkChange(d, change.Topic, i, before.StoredTopic(change.Topic.ID).Partition(i))
		}
	}
	for t := range c.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			if broken := brokenInvariant(c.Image, p); broken != "" {
				c.t.Fatalf("%s-%d: %s: %+v", t.Name, i, broken, p)
			}
		}
	}
}

func (c *cluster) checkChange(d Decision, t *metadata.Topic, index int32, was *metadata.Partition) {
	c.t.Helper()
	is := t.Partition(index)
	if was == nil {
		return
	}
	if (is.Leader != was.Leader || !containsAll(is.Replicas, was.Replicas)) &&
		is.LeaderEpoch <= was.LeaderEpoch {
		c.t.Fatalf("%s-%d kept its leader epoch: from %+v to %+v", t.Name, index, was, is)
	}
	if !slices.ContainsFunc(d.Changes, func(change Change) bool {
		return change.Topic == t.Name && change.Partition == index &&
			change.After.Equal(is) && change.Reason != ""
	}) {
		c.t.Fatalf("%s-%d changed with no reason given", t.Name, index)
	}
}

func brokenInvariant(image *metadata.Image, p *metadata.Partition) string {
	electable := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	leaderless := p.Leader == metadata.NoLeader
	switch {
	case leaderless != (len(p.ISR) == 0) || !leaderless && !slices.Contains(p.ISR, p.Leader):
		return "the leader and the ISR disagree"
	case !leaderless && (image.Broker(p.Leader) == nil || image.Broker(p.Leader).Fenced):
		return "the leader is fenced"
	case len(repeated(electable))+len(repeated(p.Replicas)) > 0:
		return "a replica is listed twice"
	case !containsAll(p.Replicas, slices.Concat(electable, p.Adding, p.Removing, p.Offline)):
		return "a member is not a replica"
	case len(p.ISR) >= p.MinISR && len(electable) > len(p.ISR):
		return "the ELR outlived a frozen high watermark"
	case p.MinISR < 1 || p.MinISR > len(p.Replicas)-len(p.Adding):
		return "min ISR is out of reach"
	}
	for _, id := range p.Replicas {
		inISR, inELR := slices.Contains(p.ISR, id), slices.Contains(p.ELR, id)
		switch {
		case inISR && id != p.Leader && !image.Broker(id).Active():
			return "a follower in the ISR is not active"
		case (inISR || inELR) && slices.Contains(p.Offline, id):
			return "a damaged replica is eligible"
		case (inISR || inELR) && image.Broker(id).Active() && leaderless:
			return "an election is overdue"
		}
	}
	return ""
}

func (c *cluster) checkSnapshot() {
	c.t.Helper()
	snapshot := c.Image.Snapshot()
	restored, err := metadata.Restore(snapshot)
	if err != nil {
		c.t.Fatal(err)
	}
	delta := metadata.Diff(c.Image, restored)
	if len(delta.Changed)+len(delta.Deleted) > 0 || delta.Brokers || delta.Settings ||
		!bytes.Equal(snapshot, restored.Snapshot()) {
		c.t.Fatalf("the image differs from its snapshot: %+v", delta)
	}
}
