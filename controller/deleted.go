package controller

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

// An Undeletion asks for a deleted topic back.
type Undeletion = state.Undeletion

// undeleteWait, 4 s, bounds each of an undeletion's two waits for the brokers. Together they outlast the
// default session timeout, after which a broker that applies no metadata is fenced. They still end before
// the sender repeats the call.
const undeleteWait = callTimeout * 2 / 5

type undeleteCall struct {
	Undeletion Undeletion
	DryRun     bool
}

// Undeleted is the outcome of an undeletion.
type Undeleted struct {
	Index    uint64           // of an image that shows it
	Replaced protocol.TopicID // the topic that had taken the name, or zero
}

func (undeleteCall) kind() wire.Kind { return wire.KindUndelete }

func (c undeleteCall) serve(ctx context.Context, a *activeController) (outcome Undeleted, err error) {
	type step = func(state.View, Undeletion) (state.Decision, *metadata.Topic, error)
	for _, step := range []step{state.View.PrepareUndelete, state.View.Undelete} {
		var replaced *metadata.Topic
		outcome.Index, err = a.decide(ctx, func(v state.View) (d state.Decision, err error) {
			d, replaced, err = step(v, c.Undeletion)
			if c.DryRun {
				return state.Decision{}, err
			}
			return d, err
		})
		if err != nil {
			return Undeleted{}, err
		}
		if replaced != nil {
			outcome.Replaced = replaced.ID
		}
		a.brokers.awaitApplied(ctx, outcome.Index, undeleteWait)
	}
	return outcome, nil
}

// Undelete has the active controller bring a deleted topic back. It returns once the live brokers have
// applied that. Its errors have Kafka's codes.
func (n *Node) Undelete(ctx context.Context, u Undeletion) (Undeleted, error) {
	return forwardWithDeadline(ctx, n, undeleteCall{Undeletion: u})
}

// CheckUndelete returns what Undelete would do, and changes nothing.
func (n *Node) CheckUndelete(ctx context.Context, u Undeletion) (Undeleted, error) {
	return forwardWithDeadline(ctx, n, undeleteCall{Undeletion: u, DryRun: true})
}

type purgeCall struct{ Topics []protocol.TopicID }

func (purgeCall) kind() wire.Kind { return wire.KindPurge }

func (c purgeCall) serve(ctx context.Context, a *activeController) (committed, error) {
	index, err := a.decide(ctx, func(v state.View) (state.Decision, error) { return v.Purge(c.Topics...), nil })
	if err == nil {
		a.brokers.awaitApplied(ctx, index, time.Second)
	}
	return committedAt(index, err)
}

// Purge has the active controller remove deleted topics for good. It skips topics that are not deleted.
// Every image from the returned index on shows the outcome.
func (n *Node) Purge(ctx context.Context, topics ...protocol.TopicID) (index uint64, err error) {
	reply, err := forwardWithDeadline(ctx, n, purgeCall{topics})
	return reply.Index, err
}

// forwardWithDeadline is forward for a caller that has to answer a Kafka client. It gives up after 15 s
// with REQUEST_TIMED_OUT.
func forwardWithDeadline[Call call[Reply], Reply any](ctx context.Context, n *Node, c Call) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	reply, err := forward(ctx, n, callTimeout, c)
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused {
		err = refusal.New(kerr.RequestTimedOut, "the metadata quorum did not answer, and the request may "+
			"yet take effect; check that a majority of the voters is running")
	}
	return reply, err
}

type confirmRemovalsCall struct {
	From     BrokerProcess
	Removals []metadata.Removal
}

func (confirmRemovalsCall) kind() wire.Kind { return wire.KindConfirmRemovals }

func (c confirmRemovalsCall) serve(ctx context.Context, a *activeController) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.ConfirmRemovals(c.From, c.Removals)
	}))
}

// ConfirmRemovals tells the controller that this broker has durably deleted the logs that the removals
// name. Every image from the returned index on shows the outcome.
func (c *Client) ConfirmRemovals(ctx context.Context, removals []metadata.Removal) (index uint64, err error) {
	reply, err := request(ctx, c, func(self BrokerProcess) confirmRemovalsCall { return confirmRemovalsCall{self, removals} })
	return reply.Index, err
}

// logDeletions logs each topic that the records delete, undelete or purge.
func (a *activeController) logDeletions(before *metadata.Image, records []metadata.Record) {
	for _, record := range records {
		switch r := record.(type) {
		case *metadata.KeepTopic:
			if t := before.TopicByID(r.ID); t != nil {
				a.log.Info("deleted a topic, which ottla topic undelete can bring back",
					"topic", t.Name, "id", t.ID, "until", time.UnixMilli(r.Until).UTC())
			}
		case *metadata.UndeleteTopic:
			a.log.Info("undeleted a topic", "topic", before.StoredTopic(r.ID).Deletion.Name, "id", r.ID)
		case *metadata.DeleteTopic:
			if t := before.StoredTopic(r.ID); t != nil && t.Deleted() {
				a.log.Info("purged a deleted topic", "topic", t.Deletion.Name, "id", t.ID)
			} else if t != nil {
				a.log.Info("deleted a topic for good", "topic", t.Name, "id", t.ID)
			}
		}
	}
}
