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
	// A LogEndFunc says where this broker's replica of a partition ends.
	LogEndFunc = func(topicID protocol.TopicID, partition int32) LogSummary
	// A LogSummary says how far a log reaches.
	LogSummary = state.LogSummary
	// An EpochStart is the first offset of a leader epoch.
	EpochStart = state.EpochStart
	// A LogState says whether a replica's log can be compared with others.
	LogState = state.LogState
)

// MaxEpochs bounds the epochs of a LogSummary.
const MaxEpochs = state.MaxEpochs

// The states of a log.
const (
	LogReadable   = state.LogReadable
	LogLost       = state.LogLost
	LogUnreadable = state.LogUnreadable
	LogMissing    = state.LogMissing
)

// A LastStop is what a broker's disks say about the end of its previous process.
type LastStop = state.LastStop

// A Registration describes this process's broker.
type Registration struct {
	Endpoints   []metadata.Endpoint
	InterBroker string // host:port, which must answer a Ping from now on
	LastStop    LastStop
	Directories [][16]byte
	Topics      []protocol.TopicID // the ids of those that it has logs of
	LogEnd      LogEndFunc
	// HandOver must not wait. The broker answers with an ISRChange for each partition, if it can.
	HandOver func([]Handover)
	// OnNewDirectory is called before the broker registers, if it has logs, and a directory that its
	// last registration has not. It gets the current metadata, and may be called again.
	OnNewDirectory func(*metadata.Image) error
}

type registerBrokerCall struct {
	Broker metadata.Broker
	LastStop
	HasData bool
	Topics  []protocol.TopicID `json:",omitempty"`
	// Replaces is the registration that the sender knows of, or zero. It keeps a delayed call from
	// a process that has died from displacing that process's successor.
	Replaces int64
}

func (registerBrokerCall) kind() wire.Kind { return wire.KindRegisterBroker }

func (c registerBrokerCall) serve(ctx context.Context, a *active) (registerBrokerReply, error) {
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
		return v.RegisterBroker(c.Broker, c.LastStop)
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

// bringsNewDirectory reports that a broker with logs has a directory which its registration has not.
func (c registerBrokerCall) bringsNewDirectory(image *metadata.Image) bool {
	old := image.Broker(c.Broker.ID)
	return old != nil && len(c.Topics) > 0 && slices.ContainsFunc(c.Broker.Directories, func(dir [16]byte) bool {
		return !slices.Contains(old.Directories, dir)
	})
}

// holdsOnlyUnknownTopics tells a broker of an earlier quorum with this cluster id from one that was
// unregistered. Its previous epoch does not: a crash leaves none, and a new quorum soon passes it.
func (c registerBrokerCall) holdsOnlyUnknownTopics(image *metadata.Image) bool {
	known := func(id protocol.TopicID) bool { return image.StoredTopic(id) != nil }
	return len(c.Topics) > 0 && !slices.ContainsFunc(c.Topics, known)
}

// fencePredecessor deals with a process that came back at its old address with a new disk. It
// answers the probes that are meant for the dead one, which would so keep its whole session.
func (c registerBrokerCall) fencePredecessor(ctx context.Context, a *active) error {
	old := a.image().Broker(c.Broker.ID)
	if old == nil || old.Fenced || old.Epoch != c.Replaces || old.InterBroker != c.Broker.InterBroker ||
		slices.Equal(old.Directories, c.Broker.Directories) || a.brokers.responsive(old.ID) {
		return nil
	}
	_, err := a.decide(ctx, func(v state.View) (state.Decision, error) {
		reason := fmt.Sprintf("broker %d failed: a new process has its address", old.ID)
		return v.Fence(reason, old.ID), v.CheckBroker(memberOf(old))
	})
	if errors.Is(err, kerr.BrokerIDNotRegistered) {
		return nil
	}
	return err
}

type registerControllerCall struct{ Controller metadata.Controller }

func (registerControllerCall) kind() wire.Kind { return wire.KindRegisterController }

func (c registerControllerCall) serve(ctx context.Context, a *active) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.RegisterController(c.Controller)
	}))
}

// registerController records the levels that this release supports, which an upgrade checks.
func (n *Node) registerController() {
	c := registerControllerCall{metadata.Controller{
		ID: n.cfg.NodeID, Address: n.opts.Address, IsBroker: n.cfg.IsBroker, Levels: n.opts.levels,
	}}
	reply, err := forward(n.ctx, n, callPatience, c)
	if err != nil {
		n.fail(fmt.Errorf("the active controller refused this controller: %w", err))
	}
	n.registeredAt.Store(reply.Index)
}

// CaughtUp reports whether this controller has all that was committed before it started.
func (n *Node) CaughtUp() bool {
	index := n.registeredAt.Load()
	return index > 0 && n.image().Index() >= index
}
