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

// undeleteWait bounds each of an undeletion's two waits for the brokers. By then one that applies no
// metadata has been fenced, and the call still ends before its sender repeats it.
const undeleteWait = callPatience * 2 / 5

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

func (c undeleteCall) serve(ctx context.Context, a *active) (outcome Undeleted, err error) {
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

// Undelete has the active controller bring a deleted topic back. It returns once the live brokers
// have acted on that. Its errors have Kafka's codes.
func (n *Node) Undelete(ctx context.Context, u Undeletion) (Undeleted, error) {
	return forwardInTime(ctx, n, undeleteCall{Undeletion: u})
}

// CheckUndelete says what Undelete would do.
func (n *Node) CheckUndelete(ctx context.Context, u Undeletion) (Undeleted, error) {
	return forwardInTime(ctx, n, undeleteCall{Undeletion: u, DryRun: true})
}

type purgeCall struct{ Topics []protocol.TopicID }

func (purgeCall) kind() wire.Kind { return wire.KindPurge }

func (c purgeCall) serve(ctx context.Context, a *active) (committed, error) {
	index, err := a.decide(ctx, func(v state.View) (state.Decision, error) { return v.Purge(c.Topics...), nil })
	if err == nil {
		a.brokers.awaitApplied(ctx, index, time.Second)
	}
	return committedAt(index, err)
}

// Purge has the active controller end those of the topics that are deleted. Every image from the
// returned index on shows the outcome.
func (n *Node) Purge(ctx context.Context, topics ...protocol.TopicID) (index uint64, err error) {
	reply, err := forwardInTime(ctx, n, purgeCall{topics})
	return reply.Index, err
}

// forwardInTime is forward for a caller that has to answer its client.
func forwardInTime[Call call[Reply], Reply any](ctx context.Context, n *Node, c Call) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	reply, err := forward(ctx, n, callPatience, c)
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused {
		err = refusal.New(kerr.RequestTimedOut, "the metadata quorum did not answer, and the request may "+
			"yet take effect; check that a majority of the voters is running")
	}
	return reply, err
}

type confirmRemovalsCall struct {
	From     Member
	Removals []metadata.Removal
}

func (confirmRemovalsCall) kind() wire.Kind { return wire.KindConfirmRemovals }

func (c confirmRemovalsCall) serve(ctx context.Context, a *active) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.ConfirmRemovals(c.From, c.Removals)
	}))
}

// ConfirmRemovals says that this broker has durably carried out removals. Every image from the
// returned index on shows the outcome.
func (c *Client) ConfirmRemovals(ctx context.Context, removals []metadata.Removal) (index uint64, err error) {
	reply, err := request(ctx, c, func(self Member) confirmRemovalsCall { return confirmRemovalsCall{self, removals} })
	return reply.Index, err
}

// logDeletions says what a decision did to topics that cannot be seen from outside.
func (a *active) logDeletions(before *metadata.Image, records []metadata.Record) {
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
