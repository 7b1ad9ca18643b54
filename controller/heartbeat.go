package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/liveness"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
)

// A broker always has one heartbeat parked at the controller, which so learns within moments when
// the broker's process ends. The reply brings tasks. Results and progress go in further heartbeats
// that do not park, on another connection.
type heartbeatCall struct {
	From     state.Member
	Interval time.Duration
	Applied  uint64
	Park     bool
	News     uint64 // from the last reply

	Testimony []testimony    `json:",omitempty"`
	LogEnds   []state.LogEnd `json:",omitempty"`
	Stalled   bool           `json:",omitempty"` // see [Node.Stalled]

	local bool // does not survive the wire
}

type tasks struct {
	News   uint64
	Probes []liveness.Probe `json:",omitempty"`
	// Questions are to be answered once the broker has acted on Index, and so stopped writing.
	Questions []question `json:",omitempty"`
	Index     uint64
}

// A question asks where a replica's log ends.
type question struct {
	TopicID     protocol.TopicID
	Partition   int32
	LeaderEpoch int32
}

type testimony struct {
	Probe   liveness.Probe
	Verdict wire.Verdict
}

const (
	maxHeartbeatInterval = time.Minute
	heartbeatPatience    = time.Second
)

func (heartbeatCall) kind() wire.Kind { return wire.KindHeartbeat }

func (h heartbeatCall) serve(ctx context.Context, a *active) (tasks, error) {
	if err := a.checkBroker(h.From); err != nil {
		return tasks{}, err
	}
	h.Interval = min(max(h.Interval, time.Millisecond), maxHeartbeatInterval)
	a.brokers.heard(h)
	if !h.Park {
		return tasks{}, nil
	}
	parked := ctx
	// The controller's own broker cannot die without it, so it need not wake while idle.
	if t := a.brokers.tasks(h.From); !h.local || h.Stalled || len(t.Probes) > 0 || len(t.Questions) > 0 {
		var cancel context.CancelFunc
		parked, cancel = context.WithTimeout(ctx, h.Interval)
		defer cancel()
	}
	_, _ = a.brokers.news.await(parked, func(news uint64) bool { return news != h.News })
	if ctx.Err() != nil {
		a.brokers.disconnected(h.From.ID)
		return tasks{}, context.Cause(ctx)
	}
	return a.brokers.tasks(h.From), nil
}

// checkBroker refuses a broker for good only from an image that includes its registration.
func (a *active) checkBroker(m state.Member) error {
	image := a.image()
	if m.BrokerEpoch > int64(image.Index()) {
		return errNotActive()
	}
	return state.View{Image: image, Config: a.cfg}.CheckBroker(m)
}

// A session is the broker's side of the heartbeats.
type session struct {
	self    watched[state.Member] // its epoch is zero until the broker has registered
	applied watched[uint64]
	stalled watched[bool]
	// inbox is what the controller has asked for and not yet been sent.
	inbox watched[inbox]

	mu          sync.Mutex // guards the fields below
	lastContact time.Time
	probing     map[int32]bool
}

type inbox struct {
	questions []question
	index     uint64
	testimony map[int32]testimony // by suspect; replaced, never changed
}

// Applied says that the broker has acted on the image at index. It is unfenced once that covers
// its registration.
func (n *Node) Applied(index uint64) {
	n.session.applied.update(func(applied *uint64) { *applied = max(*applied, index) })
}

// Stalled says whether a disk keeps the broker from acting on metadata. It is then fenced, unless
// it is the last broker that serves.
func (n *Node) Stalled(stalled bool) { n.session.stalled.set(stalled) }

// LastContact is when the active controller last answered this node's broker.
func (n *Node) LastContact() time.Time {
	if n.quorum.View().Leading {
		return time.Now()
	}
	n.session.mu.Lock()
	defer n.session.mu.Unlock()
	return n.session.lastContact
}

func (s *session) touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastContact = time.Now()
}

// beat sends one heartbeat, and reports false if there should be no more.
func (n *Node) beat(h heartbeatCall) (tasks, bool) {
	h.From, _ = n.session.self.get()
	h.Stalled, _ = n.session.stalled.get()
	h.Interval, h.local = min(n.cfg.BrokerHeartbeatInterval, maxHeartbeatInterval), true
	t, err := forward(n.ctx, n, h.Interval+heartbeatPatience, h)
	switch {
	case err == nil:
		n.session.touch()
	case errors.Is(err, kerr.StaleBrokerEpoch), errors.Is(err, kerr.BrokerIDNotRegistered):
		n.fail(fmt.Errorf("this broker's registration has ended, because it was unregistered or "+
			"another process has taken node.id %d: %w", n.cfg.NodeID, err))
	case n.ctx.Err() == nil:
		n.log.Warn("the controller refused a heartbeat", "err", err)
		wire.Sleep(n.ctx, heartbeatPatience)
	}
	return t, n.ctx.Err() == nil
}

func (n *Node) sendHeartbeats() {
	s := &n.session
	for news := uint64(0); ; {
		applied, _ := s.applied.get()
		t, ok := n.beat(heartbeatCall{Applied: applied, Park: true, News: news})
		if !ok {
			return
		}
		news = t.News
		for _, p := range t.Probes {
			n.witness(p)
		}
		if len(t.Questions) > 0 {
			s.inbox.update(func(in *inbox) { in.questions, in.index = t.Questions, t.Index })
		}
	}
}

// witness probes a suspect for the controller, unless it is doing so already.
func (n *Node) witness(p liveness.Probe) {
	s := &n.session
	s.mu.Lock()
	busy := s.probing[p.Broker]
	s.probing[p.Broker] = true
	s.mu.Unlock()
	if busy {
		return
	}
	n.spawn(func() {
		verdict := n.pool.Probe(n.ctx, p.Address, liveness.ProbePatience)
		s.inbox.update(func(in *inbox) {
			all := map[int32]testimony{}
			maps.Copy(all, in.testimony)
			all[p.Broker] = testimony{p, verdict}
			in.testimony = all
		})
		s.mu.Lock()
		delete(s.probing, p.Broker)
		s.mu.Unlock()
	})
}

// sendReports tells the controller of progress and results without waiting for the next heartbeat.
func (n *Node) sendReports(logEnd LogEndFunc) {
	s := &n.session
	var reported uint64
	var wasStalled bool
	for {
		applied, advanced := s.applied.get()
		stalled, changed := s.stalled.get()
		in, delivered := s.inbox.get()
		answerable := len(in.questions) > 0 && applied >= in.index
		if applied == reported && stalled == wasStalled && !answerable && len(in.testimony) == 0 {
			select {
			case <-advanced:
			case <-changed:
			case <-delivered:
			case <-n.ctx.Done():
				return
			}
			continue
		}
		h := heartbeatCall{Applied: applied}
		var questions []question
		s.inbox.update(func(in *inbox) {
			h.Testimony, in.testimony = slices.Collect(maps.Values(in.testimony)), nil
			if applied >= in.index {
				questions, in.questions = in.questions, nil
			}
		})
		for _, q := range questions {
			end := state.LogEnd{TopicID: q.TopicID, Partition: q.Partition, LeaderEpoch: q.LeaderEpoch}
			end.LastEpoch, end.End, end.State = logEnd(q.TopicID, q.Partition)
			h.LogEnds = append(h.LogEnds, end)
		}
		if _, ok := n.beat(h); !ok {
			return
		}
		reported, wasStalled = applied, stalled
	}
}
