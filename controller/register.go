package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
)

type (
	// A LogEndFunc returns the state and the end of this broker's log of a partition.
	LogEndFunc = func(topicID protocol.TopicID, partition int32) LogSummary
	// A LogSummary is a replica's answer to an election that compares logs.
	LogSummary = state.LogSummary
	// An EpochStart is the first offset of a leader epoch.
	EpochStart = state.EpochStart
	// A LogState says whether a replica's log can be compared with others.
	LogState = state.LogState
)

// MaxEpochs bounds the leader epochs in a LogSummary.
const MaxEpochs = state.MaxEpochs

// The states of a log.
const (
	LogReadable   = state.LogReadable
	LogLost       = state.LogLost
	LogUnreadable = state.LogUnreadable
	LogMissing    = state.LogMissing
)

// A Registration describes this process's broker.
type Registration struct {
	Endpoints   []metadata.Endpoint
	InterBroker string // host:port; it must answer a Ping from the registration on
	// PreviousEpoch is the broker epoch in which the previous process stopped cleanly, or -1.
	PreviousEpoch int64
	Directories   [][16]byte         // the directory.id of each log directory
	Topics        []protocol.TopicID // the topics of which the broker has logs
	LogEnd        LogEndFunc
	// HandOver asks the broker to hand over partitions that it leads. It must not block. The broker
	// answers later, with an [ISRChange] that names a successor for each partition that it can hand over.
	HandOver func([]Handover)
	// OnNewDirectory is called before the broker registers, if the broker has logs and also has a
	// directory that its previous registration lacks. It gets the current metadata, and may be called
	// more than once.
	OnNewDirectory func(*metadata.Image) error
}

type registerBrokerCall struct {
	Broker        metadata.Broker
	PreviousEpoch int64
	HasData       bool
	Topics        []protocol.TopicID `json:",omitempty"`
	// Replaces is the broker epoch of the previous registration as the sender knows it, or zero. It keeps
	// a delayed call from a dead process from replacing the registration of a newer process.
	Replaces int64
}

func (registerBrokerCall) kind() wire.Kind { return wire.KindRegisterBroker }

func (c registerBrokerCall) serve(ctx context.Context, a *activeController) (registerBrokerReply, error) {
	if err := c.fencePredecessor(ctx, a); err != nil {
		return registerBrokerReply{}, err
	}
	fresh := false
	_, err := a.decide(ctx, func(v state.View) (state.Decision, error) {
		old := v.Image.Broker(c.Broker.ID)
		fresh = old == nil || old.Incarnation != c.Broker.Incarnation
		switch {
		case fresh && old != nil && old.Epoch != c.Replaces:
			return state.Decision{}, refusal.New(kerr.StaleBrokerEpoch,
				"broker %d has registered since, with epoch %d", old.ID, old.Epoch)
		case c.HasData && c.PreviousEpoch > int64(v.Image.Index()):
			return state.Decision{}, refusal.New(kerr.InconsistentClusterID, "this broker last ran at "+
				"metadata index %d, but the quorum is only at %d, so it was founded again under the same "+
				"cluster id and would delete this broker's partitions", c.PreviousEpoch, v.Image.Index())
		case old == nil && c.holdsOnlyUnknownTopics(v.Image):
			return state.Decision{}, refusal.New(kerr.InconsistentClusterID, "the quorum knows neither this "+
				"broker nor any of its %d topics, and would delete them; it may have been founded again under "+
				"the same cluster id. Bring back the controllers' metadata, or empty log.dirs to join without "+
				"these topics", len(c.Topics))
		}
		return v.RegisterBroker(c.Broker, c.PreviousEpoch)
	})
	if err != nil {
		return registerBrokerReply{}, err
	}
	b := a.image().Broker(c.Broker.ID)
	if b == nil || b.Incarnation != c.Broker.Incarnation {
		return registerBrokerReply{}, refusal.New(kerr.StaleBrokerEpoch,
			"the registration has already been replaced")
	}
	if fresh {
		a.log.Info("registered a broker", "broker", b.ID, "epoch", b.Epoch, "address", b.InterBroker)
	}
	return registerBrokerReply{b.Epoch}, nil
}

// bringsNewDirectory reports whether the broker has logs, and a directory that its registration in image
// lacks.
func (c registerBrokerCall) bringsNewDirectory(image *metadata.Image) bool {
	old := image.Broker(c.Broker.ID)
	return old != nil && len(c.Topics) > 0 && slices.ContainsFunc(c.Broker.Directories, func(dir [16]byte) bool {
		return !slices.Contains(old.Directories, dir)
	})
}

// holdsOnlyUnknownTopics reports whether the broker has logs, and the metadata knows none of their
// topics. That marks a broker of an earlier quorum with the same cluster id, as opposed to one that was
// merely unregistered.
//
// PreviousEpoch alone cannot show the difference: it is -1 after a crash, and a new quorum's index soon
// passes it.
func (c registerBrokerCall) holdsOnlyUnknownTopics(image *metadata.Image) bool {
	known := func(id protocol.TopicID) bool { return image.StoredTopic(id) != nil }
	return len(c.Topics) > 0 && !slices.ContainsFunc(c.Topics, known)
}

// fencePredecessor fences a broker's previous process, if that is unresponsive and the new process has
// the same address but other directories. The new process answers the probes that are meant for the dead
// one. Without this, it could not register until the dead one's session had timed out.
func (c registerBrokerCall) fencePredecessor(ctx context.Context, a *activeController) error {
	old := a.image().Broker(c.Broker.ID)
	if old == nil || old.Fenced || old.Epoch != c.Replaces || old.InterBroker != c.Broker.InterBroker ||
		slices.Equal(old.Directories, c.Broker.Directories) || a.brokers.responsive(old.ID) {
		return nil
	}
	_, err := a.decide(ctx, func(v state.View) (state.Decision, error) {
		reason := fmt.Sprintf("broker %d failed: a new process has its address", old.ID)
		return v.Fence(reason, old.ID), v.CheckBroker(processOf(old))
	})
	if errors.Is(err, kerr.BrokerIDNotRegistered) {
		return nil
	}
	return err
}

type registerControllerCall struct{ Controller metadata.Controller }

func (registerControllerCall) kind() wire.Kind { return wire.KindRegisterController }

func (c registerControllerCall) serve(ctx context.Context, a *activeController) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.RegisterController(c.Controller)
	}))
}

// registerController registers this controller with the format levels that its release supports. An
// upgrade checks those.
func (n *Node) registerController() {
	c := registerControllerCall{metadata.Controller{
		ID: n.cfg.NodeID, Address: n.opts.Address, IsBroker: n.cfg.IsBroker, Levels: n.opts.levels,
	}}
	reply, err := forward(n.ctx, n, callTimeout, c)
	if err != nil {
		n.fail(fmt.Errorf("the active controller refused this controller: %w", err))
	}
	n.registeredAt.Store(reply.Index)
}

// CaughtUp reports whether this controller has applied every entry that was committed before it started.
func (n *Node) CaughtUp() bool {
	index := n.registeredAt.Load()
	return index > 0 && n.image().Index() >= index
}
