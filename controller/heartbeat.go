package controller

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/liveness"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/protocol"
)

// A heartbeatCall says that a broker lives. The broker keeps one parked at the controller, so that
// the reply can bring tasks as soon as there are any. Results and progress go in further heartbeats
// that do not park, on another connection.
type heartbeatCall struct {
	From     state.Member
	Interval time.Duration
	Applied  uint64
	Park     bool
	News     uint64 // from the last reply

	Probed  []probeResult  `json:"Testimony,omitempty"`
	LogEnds []state.LogEnd `json:",omitempty"`

	local bool // does not survive the wire
}

// tasks are the reply to a heartbeat that parked.
type tasks struct {
	News   uint64
	Probes []liveness.Probe `json:",omitempty"`
	// Questions are to be answered once the broker has acted on Index, and so stopped writing.
	Questions []question `json:",omitempty"`
	Index     uint64
	// Fenced tells a broker what its own metadata may be too old to show.
	Fenced   bool          `json:",omitempty"`
	HandOver *handoverTask `json:",omitempty"`
}

// A question asks where a replica's log ends.
type question struct {
	TopicID     protocol.TopicID
	Partition   int32
	LeaderEpoch int32
}

// A probeResult is what a broker found as a witness.
type probeResult struct {
	Probe   liveness.Probe
	Verdict wire.Verdict
}

const maxHeartbeatInterval = time.Minute

func (heartbeatCall) kind() wire.Kind { return wire.KindHeartbeat }

func (h heartbeatCall) serve(ctx context.Context, a *active) (tasks, error) {
	if err := a.checkBroker(h.From); err != nil {
		return tasks{}, err
	}
	h.Interval = min(max(h.Interval, time.Millisecond), maxHeartbeatInterval)
	a.brokers.heard(h, connectionOf(ctx))
	if !h.Park {
		return tasks{}, nil
	}
	parked := ctx
	// The controller's own broker cannot die without it, so it need not wake while idle.
	if t := a.brokers.tasks(h.From); !h.local || len(t.Probes) > 0 || len(t.Questions) > 0 {
		var cancel context.CancelFunc
		parked, cancel = context.WithTimeout(ctx, h.Interval)
		defer cancel()
	}
	_, _ = a.brokers.news.await(parked, func(news uint64) bool { return news != h.News })
	if ctx.Err() != nil {
		return tasks{}, context.Cause(ctx)
	}
	t := a.brokers.tasks(h.From)
	t.HandOver = a.brokers.handovers.take(h.From.ID)
	return t, nil
}

// checkBroker refuses a broker for good only from an image that includes its registration.
func (a *active) checkBroker(m state.Member) error {
	image := a.image()
	if m.BrokerEpoch > int64(image.Index()) {
		return errNotActive()
	}
	return state.View{Image: image, Config: a.cfg}.CheckBroker(m)
}
