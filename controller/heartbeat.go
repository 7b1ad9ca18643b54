package controller

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/liveness"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/protocol"
)

// A heartbeatCall tells the controller that a broker is alive, like Kafka's BrokerHeartbeat.
//
// Unlike Kafka's, it is a long poll. The controller "parks" it: it holds the reply back until it has tasks
// for the broker, or until the interval is over. The broker always keeps one heartbeat parked. It sends
// results and progress in extra heartbeats that do not park, on another connection.
type heartbeatCall struct {
	From     state.BrokerProcess
	Interval time.Duration // the next heartbeat is due within this time
	Applied  uint64        // the index of the newest image that the broker has applied
	Park     bool
	News     uint64 // copied from the last reply

	Probed  []peerProbe    `json:"Testimony,omitempty"` // the JSON name is the first release's
	LogEnds []state.LogEnd `json:",omitempty"`

	// local is true if the broker is in the controller's own process. The sender always sets it, but
	// JSON leaves it out, so it is false in a heartbeat that came over the network.
	local bool
}

// A heartbeatReply gives a broker its tasks. It is empty if the heartbeat did not park.
type heartbeatReply struct {
	// News is the controller's [brokerMonitor].taskVersion. A heartbeat stays parked only while the
	// version is the one that the broker already has.
	News uint64
	// Probes names the suspected brokers that this broker should try to reach.
	Probes []liveness.Probe `json:",omitempty"`
	// Questions ask for log ends. The broker must first apply the image at Index. That image shows the
	// partitions without a leader, so the broker has then stopped writing to their logs.
	Questions []logEndQuery `json:",omitempty"`
	Index     uint64
	// Fenced says that the broker is fenced. Its own metadata may be too old to show that.
	Fenced   bool          `json:",omitempty"`
	HandOver *handoverTask `json:",omitempty"`
}

// A logEndQuery asks where a replica's log ends, for a [state.LogComparison].
type logEndQuery struct {
	TopicID     protocol.TopicID
	Partition   int32
	LeaderEpoch int32
}

// A peerProbe is a probe that a broker made on the controller's behalf, with its result.
type peerProbe struct {
	Probe   liveness.Probe
	Verdict wire.ProbeResult
}

const maxHeartbeatInterval = time.Minute

func (heartbeatCall) kind() wire.Kind { return wire.KindHeartbeat }

func (h heartbeatCall) serve(ctx context.Context, a *activeController) (heartbeatReply, error) {
	if err := a.checkBroker(h.From); err != nil {
		return heartbeatReply{}, err
	}
	h.Interval = min(max(h.Interval, time.Millisecond), maxHeartbeatInterval)
	a.brokers.recordHeartbeat(h, connectionOf(ctx))
	if !h.Park {
		return heartbeatReply{}, nil
	}
	parked := ctx
	// A broker in the controller's own process cannot die without the controller. Unless it has tasks,
	// its heartbeat therefore stays parked with no time limit, and an idle node does not wake.
	if reply := a.brokers.tasksFor(h.From); !h.local || len(reply.Probes) > 0 || len(reply.Questions) > 0 {
		var cancel context.CancelFunc
		parked, cancel = context.WithTimeout(ctx, h.Interval)
		defer cancel()
	}
	_, _ = a.brokers.taskVersion.await(parked, func(version uint64) bool { return version != h.News })
	if ctx.Err() != nil {
		return heartbeatReply{}, context.Cause(ctx)
	}
	reply := a.brokers.tasksFor(h.From)
	reply.HandOver = a.brokers.handovers.take(h.From.ID)
	return reply, nil
}

// checkBroker refuses a process that is not its broker's current registration. That refusal stops the
// broker. So if the image is older than the registration, it returns NOT_CONTROLLER instead, and the
// broker tries again.
func (a *activeController) checkBroker(m state.BrokerProcess) error {
	image := a.image()
	if m.BrokerEpoch > int64(image.Index()) {
		return errNotActive()
	}
	return state.View{Image: image, Config: a.cfg}.CheckBroker(m)
}
