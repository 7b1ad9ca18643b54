package controller

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
)

// A cluster runs real Nodes on fake time. Its brokers hold no records: they apply each image at
// once, and as leaders take every serving replica into the ISR.
type cluster struct {
	t       *testing.T
	network network
	hosts   map[int32]*host
	logs    testkit.LogBuffer

	mu     sync.Mutex
	images map[uint64][]byte // what each index has looked like, on any node
}

// A host holds what outlasts a process: its settings and its disk.
type host struct {
	id       int32
	settings map[string]string
	name     string // the host name in its addresses
	levels   metadata.Levels
	*disk
	*process

	foundingLevel    format.Level
	snapshotEvery    uint64
	maxMetadataBytes int
	applyDelay       time.Duration
	logEnd           int64
	logState         atomic.Uint32
}

type disk struct {
	store      *slowStore
	directory  protocol.TopicID
	clusterID  string
	hasData    bool
	cleanEpoch int64
}

type process struct {
	*Node
	*Client
	id                               int32
	controllerAddress, brokerAddress string
	alive                            context.Context
	die                              context.CancelFunc
	broker                           sync.WaitGroup
	epoch                            atomic.Int64
}

// A slowStore takes time to sync, and does not finish while it is hung. While it is full it
// can reserve nothing, and once it is exhausted it cannot sync either.
type slowStore struct {
	*MemStore
	delay atomic.Int64
	hung  watched[bool]

	full, exhausted atomic.Bool
}

func (s *slowStore) hang() { s.hung.update(func(hung *bool) { *hung = true }) }
func (s *slowStore) thaw() { s.hung.update(func(hung *bool) { *hung = false }) }

func (s *slowStore) Reserve(int) error {
	if s.full.Load() {
		return store.ErrFull
	}
	return nil
}

func (s *slowStore) Sync() error {
	time.Sleep(time.Millisecond + time.Duration(s.delay.Load()))
	_, _ = s.hung.await(context.Background(), func(hung bool) bool { return !hung })
	if s.exhausted.Load() {
		return store.ErrFull
	}
	return s.MemStore.Sync()
}

func inCluster(t *testing.T, test func(c *cluster)) {
	t.Helper()
	testkit.Bubble(t, func(t *testing.T) {
		c := &cluster{t: t, hosts: map[int32]*host{}, images: map[uint64][]byte{}}
		c.network.listeners, c.network.cut = map[string]*process{}, map[[2]int32]bool{}
		defer func() {
			c.kill(c.running()...)
			c.network.serving.Wait()
			if t.Failed() {
				t.Log("\n" + c.logs.String())
			}
		}()
		test(c)
	})
}

// inTrio starts three nodes with both roles, and a topic "t" with one partition led by each.
func inTrio(t *testing.T, test func(c *cluster)) {
	t.Helper()
	inCluster(t, func(c *cluster) {
		c.form(1, 2, 3)
		c.create(1, "t", 3, 3)
		test(c)
	})
}

func voters(ids ...int32) map[string]string {
	var list []string
	for _, id := range ids {
		list = append(list, fmt.Sprintf("%d@node%d:9093", id, id))
	}
	return map[string]string{"controller.quorum.voters": strings.Join(list, ",")}
}

func bootstrap(ids ...int32) map[string]string {
	var list []string
	for _, id := range ids {
		list = append(list, fmt.Sprintf("node%d:9093", id))
	}
	return map[string]string{"controller.quorum.bootstrap.servers": strings.Join(list, ",")}
}

const both = "broker,controller"

// configure gives a host its settings, and a disk if it has none.
func (c *cluster) configure(id int32, roles string, settings map[string]string) *host {
	h := c.hosts[id]
	if h == nil {
		h = &host{id: id, name: fmt.Sprintf("node%d", id)}
		c.hosts[id] = h
		c.wipe(id)
	}
	h.settings = map[string]string{"node.id": fmt.Sprint(id), "process.roles": roles}
	maps.Copy(h.settings, settings)
	return h
}

func (c *cluster) wipe(id int32) {
	d := &disk{store: &slowStore{MemStore: NewMemStore()}, cleanEpoch: -1}
	_, _ = rand.Read(d.directory[:])
	c.hosts[id].disk = d
}

// form starts a cluster whose nodes have both roles.
func (c *cluster) form(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		c.configure(id, both, voters(ids...))
	}
	c.start(ids...)
	c.awaitServing(ids...)
}

func (c *cluster) start(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		c.startHost(c.hosts[id])
	}
}

func (c *cluster) startHost(h *host) {
	c.t.Helper()
	p := &process{id: h.id}
	settings := maps.Clone(h.settings)
	var listeners []string
	if strings.Contains(settings["process.roles"], "broker") {
		p.brokerAddress = h.name + ":9092"
		listeners = append(listeners, "PLAINTEXT://"+p.brokerAddress)
	}
	joins := settings["controller.quorum.voters"]+settings["controller.quorum.bootstrap.servers"] != ""
	if strings.Contains(settings["process.roles"], "controller") && joins {
		p.controllerAddress = h.name + ":9093"
		listeners = append(listeners, "CONTROLLER://"+p.controllerAddress)
	}
	settings["listeners"], settings["controller.listener.names"] = strings.Join(listeners, ","), "CONTROLLER"
	cfg, _, err := config.New(settings)
	c.must(err)
	p.alive, p.die = context.WithCancel(context.Background())
	opts := Options{
		Config: cfg, Logger: slog.New(slog.NewTextHandler(&c.logs, nil)).With("on", h.id),
		Dial:    func(ctx context.Context, to string) (Conn, error) { return c.network.dial(ctx, p, to) },
		Address: p.controllerAddress, ClusterID: h.clusterID, DirectoryID: h.directory, HasData: h.hasData,
		levels: h.levels, SnapshotEvery: h.snapshotEvery, maxMetadataBytes: h.maxMetadataBytes,
		FoundingLevel: h.foundingLevel,
	}
	if cfg.IsController {
		opts.Store = h.store
	}
	p.Node, err = Start(opts)
	c.must(err)
	p.Client = NewClient(p.Node)
	h.process = p
	c.network.listen(p, p.brokerAddress, p.controllerAddress)
	registration := Registration{
		InterBroker: p.brokerAddress, PreviousEpoch: h.cleanEpoch, Directories: [][16]byte{h.directory},
		LogEnd: func(protocol.TopicID, int32) LogSummary {
			return LogSummary{State: LogState(h.logState.Load()), End: h.logEnd}
		},
		HandOver: p.handOver,
	}
	h.cleanEpoch = -1
	p.broker.Go(func() { c.runBroker(h, p, registration) })
}

func (c *cluster) runBroker(h *host, p *process, registration Registration) {
	if p.cfg.IsBroker {
		epoch, err := p.Register(p.alive, registration)
		if err != nil {
			return
		}
		p.epoch.Store(epoch)
		p.broker.Go(func() { p.eachImage(p.growISRs) })
	}
	p.eachImage(func(image *metadata.Image) {
		h.clusterID, h.hasData = image.ClusterID(), p.cfg.IsBroker && image.TopicCount() > 0
		c.checkAgreement(image)
		select {
		case <-time.After(h.applyDelay):
			p.Applied(image.Index())
		case <-p.alive.Done():
		}
	})
}

func (p *process) eachImage(act func(*metadata.Image)) {
	for next := max(1, uint64(p.epoch.Load())); ; {
		image, err := p.Await(p.alive, next)
		if err != nil {
			return
		}
		act(image)
		next = image.Index() + 1
	}
}

func (p *process) growISRs(image *metadata.Image) {
	var changes []ISRChange
	var toReinstate []PartitionID // replicas that the controller listed as offline after a lost disk
	for topic := range image.Topics() {
		for i := range topic.PartitionCount() {
			part := topic.Partition(i)
			if part.Leader == metadata.NoLeader && slices.Contains(part.Offline, p.id) {
				toReinstate = append(toReinstate, PartitionID{TopicID: topic.ID, Partition: i})
			}
			change := ISRChange{
				TopicID: topic.ID, Partition: i, LeaderEpoch: part.LeaderEpoch, PartitionEpoch: part.Epoch,
			}
			for _, id := range part.Replicas {
				if b := image.Broker(id); b.Active() && part.Leader == p.id && p.reaches(b) {
					change.ISR = append(change.ISR, processOf(b))
				}
			}
			if len(change.ISR) > len(part.ISR) {
				changes = append(changes, change)
			}
		}
	}
	if len(changes) > 0 {
		_, _ = p.AlterPartition(p.alive, changes) // a refusal means that a newer image is coming
	}
	if len(toReinstate) > 0 {
		_, _ = p.Reinstate(p.alive, toReinstate)
	}
}

// handOver plays a leader whose followers have always caught up.
func (p *process) handOver(handovers []Handover) {
	var changes []ISRChange
	for _, h := range (state.View{Image: p.image()}).PendingHandovers(handovers) {
		part := p.image().StoredTopic(h.TopicID).Partition(h.Partition)
		change := ISRChange{
			TopicID: h.TopicID, Partition: h.Partition, LeaderEpoch: h.LeaderEpoch, PartitionEpoch: part.Epoch,
			Successor: &h.Candidates[0],
		}
		for _, id := range part.ISR {
			change.ISR = append(change.ISR, BrokerProcess{ID: id})
		}
		changes = append(changes, change)
	}
	_, _ = p.AlterPartition(p.alive, changes) // after a refusal the controller asks again
}

func (p *process) leave(ctx context.Context) error {
	return errors.Join(p.HandOverAll(ctx), p.Leave(ctx, nil))
}

func (p *process) reaches(b *metadata.Broker) bool {
	ctx, cancel := context.WithTimeout(p.alive, 10*latency)
	defer cancel()
	_, err := p.opts.Dial(ctx, b.InterBroker)
	return err == nil
}

// checkAgreement fails the test if two nodes, or one before and after a restart, differ at an index.
func (c *cluster) checkAgreement(image *metadata.Image) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.images == nil {
		return
	}
	if seen, ok := c.images[image.Index()]; ok && !bytes.Equal(seen, image.Snapshot()) {
		c.t.Errorf("two different images have index %d", image.Index())
	}
	c.images[image.Index()] = image.Snapshot()
}

// expectTwoHistories is for tests in which more than one quorum exists.
func (c *cluster) expectTwoHistories() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.images = nil
}

// kill cuts the power of hosts.
func (c *cluster) kill(ids ...int32) {
	for _, id := range ids {
		c.hosts[id].die()
	}
	for _, id := range ids {
		h := c.hosts[id]
		h.store.PowerCut()
		h.store.thaw()
		c.must(h.Close())
		h.broker.Wait()
	}
}

// stop shuts a host down cleanly.
func (c *cluster) stop(id int32) {
	c.t.Helper()
	h := c.hosts[id]
	c.must(h.leave(c.t.Context()))
	h.TransferLeadership(c.t.Context())
	c.kill(id)
	h.cleanEpoch = h.epoch.Load()
}

// isolate cuts all of a host's links. To the others, that is what a pause looks like.
func (c *cluster) isolate(id int32) {
	for other := range c.hosts {
		if other != id {
			c.sever(id, other)
		}
	}
}

// reconnect restores all of a host's links.
func (c *cluster) reconnect(id int32) {
	for other := range c.hosts {
		if other != id {
			c.network.restoreLink(id, other)
			c.network.restoreLink(other, id)
		}
	}
}

func (c *cluster) sever(a, b int32) {
	c.network.cutLink(a, b)
	c.network.cutLink(b, a)
}

func (c *cluster) running() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.hosts)), func(id int32) bool {
		return c.hosts[id].process == nil || c.hosts[id].alive.Err() != nil
	})
}

func (c *cluster) others(id int32) []int32 {
	return slices.DeleteFunc(c.running(), func(other int32) bool { return other == id })
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// within waits for a condition, and fails the test if it takes longer than limit.
func (c *cluster) within(limit time.Duration, what string, holds func() bool) {
	c.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(min(limit/20, 5*time.Millisecond)) {
		if time.Since(start) > limit {
			c.t.Fatalf("not within %v: %s", limit, what)
		}
	}
}

// everywhere reports whether the image of each of the nodes satisfies holds.
func (c *cluster) everywhere(ids []int32, holds func(*metadata.Image) bool) func() bool {
	return func() bool {
		return !slices.ContainsFunc(ids, func(id int32) bool { return !holds(c.hosts[id].image()) })
	}
}

// awaitServing waits until the brokers know each other's current processes as serving.
func (c *cluster) awaitServing(ids ...int32) {
	c.t.Helper()
	c.within(5*time.Second, fmt.Sprint("brokers serve: ", ids), c.everywhere(ids, func(m *metadata.Image) bool {
		return !slices.ContainsFunc(ids, func(id int32) bool {
			return !m.Broker(id).Active() || m.Broker(id).Epoch != c.hosts[id].epoch.Load()
		})
	}))
}

// awaitVoters waits until the current disks of exactly these nodes vote, as each of them sees it.
func (c *cluster) awaitVoters(ids ...int32) {
	c.t.Helper()
	c.within(5*time.Second, fmt.Sprint("the voters are ", ids), func() bool {
		for _, id := range ids {
			v := c.hosts[id].quorum.View()
			if len(v.Voters) != len(ids) || !v.HasLeader() {
				return false
			}
			for i, p := range v.Voters {
				if p.NodeID != ids[i] || p.Directory != c.hosts[p.NodeID].directory {
					return false
				}
			}
		}
		return true
	})
	time.Sleep(50 * time.Millisecond) // for a joint configuration to end
}

func (c *cluster) leader() (leader int32) {
	c.t.Helper()
	c.within(5*time.Second, "there is an active controller", func() bool {
		var newest uint64
		for _, id := range c.running() {
			if s := c.hosts[id].Status(); s.Active && s.Term > newest {
				leader, newest = id, s.Term
			}
		}
		return newest > 0
	})
	return leader
}

func (c *cluster) follower() int32 { return c.others(c.leader())[0] }

func (c *cluster) awaitFailure(id int32, text string) {
	c.t.Helper()
	c.within(5*time.Second, fmt.Sprintf("node %d stops", id), func() bool { return c.hosts[id].Err() != nil })
	if err := c.hosts[id].Err(); !strings.Contains(err.Error(), text) {
		c.t.Fatalf("node %d stopped with %q, want %q in that", id, err, text)
	}
	c.kill(id)
}

// logged fails the test unless one line of the logs holds all the parts.
func (c *cluster) logged(parts ...string) {
	c.t.Helper()
	for line := range strings.Lines(c.logs.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return
		}
	}
	c.t.Errorf("no log line has %q", parts)
}

func (c *cluster) admin(via int32, req kmsg.Request) kmsg.Response {
	c.t.Helper()
	req.SetVersion(req.MaxVersion())
	resp, _, err := c.hosts[via].Admin(c.t.Context(), req)
	c.must(err)
	return resp
}

func createRequest(name string, partitions int32, replicas int16) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 5000, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas},
	}}
}

func (c *cluster) tryCreate(via int32, name string, partitions int32, replicas int16) error {
	c.t.Helper()
	resp := c.admin(via, createRequest(name, partitions, replicas)).(*kmsg.CreateTopicsResponse)
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

func (c *cluster) create(via int32, name string, partitions int32, replicas int16) {
	c.t.Helper()
	c.must(c.tryCreate(via, name, partitions, replicas))
}

// allPartitions returns a test of an image that holds if topic "t" exists and each partition passes.
func allPartitions(pass func(*metadata.Partition) bool) func(*metadata.Image) bool {
	return func(m *metadata.Image) bool {
		topic := m.Topic("t")
		if topic == nil {
			return false
		}
		for i := range topic.PartitionCount() {
			if !pass(topic.Partition(i)) {
				return false
			}
		}
		return true
	}
}

func ledWithout(id int32) func(*metadata.Image) bool {
	return allPartitions(func(p *metadata.Partition) bool {
		return p.Leader >= 0 && p.Leader != id && !slices.Contains(p.ISR, id)
	})
}

func (c *cluster) awaitFullISRs() {
	c.t.Helper()
	c.within(5*time.Second, "every replica is in sync", c.everywhere(c.running(),
		allPartitions(func(p *metadata.Partition) bool { return len(p.ISR) == len(p.Replicas) })))
}
