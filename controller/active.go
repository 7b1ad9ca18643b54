package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

const upkeepInterval = time.Second

// An active is one term as the active controller.
//
// One goroutine, in run, makes every decision, and waits for each to be applied before it makes
// the next, so that it always decides on the whole of the state. Heartbeats do not pass through
// it, and it deals with failed brokers before any request that is waiting.
type active struct {
	*Node
	term    uint64
	ctx     context.Context // ends with the term
	workers sync.WaitGroup

	jobs    chan func() // unbuffered: each caller is a request that some connection holds
	chores  wait.Signal // something has been learned about the brokers
	brokers *brokerWatch

	size           sizeLimit
	balancer       balancer
	suspected      map[int32]uint64 // the index at which each failure on suspicion was acted on
	suspectCount   int
	awaited        []int32         // the brokers that partitions were last seen to wait for
	awaitedWarning *rate.Sometimes // replaced whenever those change
}

// control makes the node the active controller for each term in which it leads.
func (n *Node) control() {
	for {
		v, err := n.quorum.Await(n.ctx, func(v quorum.View) bool { return v.Leading })
		if err != nil || n.ctx.Err() != nil {
			return
		}
		ctx, cancel := context.WithCancel(n.ctx)
		a := &active{
			Node: n, term: v.Term, ctx: ctx, jobs: make(chan func()), chores: wait.NewSignal(),
			size: sizeLimit{limit: n.opts.maxMetadataBytes}, suspected: map[int32]uint64{},
		}
		a.brokers = newBrokerWatch(a, v.Lost)
		a.workers.Go(a.run)
		a.workers.Go(a.brokers.run)
		n.active.set(a)
		_, _ = n.quorum.Await(n.ctx, func(v quorum.View) bool { return !v.Leading || v.Term != a.term })
		cancel()
		n.active.set(nil)
		a.workers.Wait()
	}
}

func (a *active) run() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	a.brokers.ask(a.view())
	a.carryOut(a.view().Maintain())
	for a.ctx.Err() == nil {
		a.fenceFailed()
		a.unfenceReady()
		if ends := a.brokers.logEnds.take(); len(ends) > 0 {
			a.carryOut(a.view().Recover(ends))
		}
		upkeep := ticker.C
		brokers := a.image().Brokers()
		if len(brokers) == 1 && brokers[0].ID == a.cfg.NodeID && a.image().DeletedTopicCount() == 0 {
			upkeep = nil // nothing else changes by itself on a single node
		}
		select {
		case <-a.ctx.Done():
		case <-a.chores:
		case job := <-a.jobs:
			job()
		case <-upkeep:
			a.upkeep()
		case <-a.balancer.due:
			a.balance()
		}
	}
}

func (a *active) upkeep() {
	a.carryOut(a.view().PurgeExpired())
	a.carryOut(a.view().Grow())
	a.carryOut(a.view().RepeatHandovers())
	if a.cfg.AutoLeaderRebalance {
		a.carryOut(a.view().RestorePreferred(a.settled()))
	}
	if a.balancer.due == nil {
		a.balance()
	}
	a.reportAwaited(a.brokers.logEnds.review())
}

// settled returns a test of whether a broker has been well for long enough to lead again.
func (a *active) settled() func(id int32) bool {
	settled := map[int32]bool{}
	for _, b := range a.image().Brokers() {
		settled[b.ID] = a.brokers.Settled(b.ID, a.cfg.LeaderImbalanceCheckInterval)
	}
	return func(id int32) bool { return settled[id] }
}

// reportAwaited says which brokers keep partitions offline: when that changes, and now and then.
func (a *active) reportAwaited(ends []state.LogEnd) {
	partitions, brokers := a.view().Awaited(ends)
	if !slices.Equal(brokers, a.awaited) {
		a.awaited, a.awaitedWarning = brokers, &rate.Sometimes{Interval: 30 * time.Second}
	}
	if partitions == 0 {
		return
	}
	a.awaitedWarning.Do(func() {
		a.log.Warn("partitions have no leader until these brokers return with logs that they can read, "+
			"because any of them may hold the most records; an unclean election would choose without them",
			"partitions", partitions, "brokers", brokers)
	})
}

func (a *active) view() state.View {
	return state.View{
		Image: a.image(), Config: a.cfg, Voters: quorum.NodeIDs(a.quorum.View().Voters),
		Now: time.Now(), IgnoresCase: a.opts.IgnoresCase,
	}
}

// decide runs rule on the newest state and commits its decision. It returns an index whose image
// shows the outcome. A refusal, or a decision to do nothing, is given only once a majority has
// confirmed that no newer controller could have decided otherwise.
func (a *active) decide(
	ctx context.Context, rule func(state.View) (state.Decision, error),
) (uint64, error) {
	done := make(chan error, 1)
	select {
	case a.jobs <- func() { done <- a.judge(ctx, rule) }:
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	select {
	case err := <-done:
		return a.image().Index(), err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func (a *active) judge(ctx context.Context, rule func(state.View) (state.Decision, error)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	decision, refusal := rule(a.view())
	if refusal == nil && len(decision.Records) > 0 {
		return a.commit(decision)
	}
	if _, err := a.quorum.Propose(a.ctx, a.term, nil); err != nil {
		return err
	}
	if refusal == nil {
		a.askForHandovers(decision.Handovers)
	}
	return refusal
}

// commit returns once the decision is applied, or the term is over.
func (a *active) commit(d state.Decision) error {
	before := a.image()
	// An entry that cannot be applied would stop every node, again at each start.
	if _, err := before.Apply(before.Index()+1, d.Records); err != nil {
		a.log.Error("a decision of the controller is invalid, and was dropped", "err", err)
		return err
	}
	entry, err := metadata.Encode(before.Level(), d.Records)
	if err != nil {
		return err
	}
	proposed := time.Now()
	if _, err := a.quorum.Propose(a.ctx, a.term, entry); err != nil {
		return err
	}
	took := int64(time.Since(proposed))
	a.commitLatency.Store((7*cmp.Or(a.commitLatency.Load(), took) + took) / 8)
	a.size.committed(len(entry))
	after := a.image()
	brokersChanged := !slices.Equal(before.Brokers(), after.Brokers())
	if brokersChanged {
		a.brokers.sync(after)
	}
	leaderless := func(c state.Change) bool { return c.After != nil && c.After.Leader < 0 }
	if brokersChanged || a.brokers.logEnds.asking() || slices.ContainsFunc(d.Changes, leaderless) {
		a.brokers.ask(a.view())
	}
	a.logChanges(d.Changes)
	a.logDeletions(before, d.Records)
	a.askForHandovers(d.Handovers)
	return nil
}

// carryOut commits a decision that nobody waits for, and reports whether that changed anything.
// If it fails while the term lasts, it is decided again soon.
func (a *active) carryOut(d state.Decision) bool {
	if len(d.Records) == 0 {
		a.askForHandovers(d.Handovers)
		return false
	}
	if err := a.commit(d); err != nil {
		time.AfterFunc(upkeepInterval, a.chores.Notify)
		return false
	}
	return true
}

func (a *active) fenceFailed() {
	failures := a.brokers.failures()
	var suspects []int32
	for _, f := range failures {
		suspects = append(suspects, f.Broker)
	}
	if len(suspects) < a.suspectCount {
		clear(a.suspected) // the one that is back may take over from the others
	}
	a.suspectCount = len(suspects)
	for _, f := range failures {
		if !f.Certain && a.suspected[f.Broker] == a.image().Index() {
			continue
		}
		reason := fmt.Sprintf("broker %d failed: %s", f.Broker, f.Reason)
		decision, message := a.view().Fence(reason, f.Broker), "fenced a broker"
		orphans := func(c state.Change) bool { return c.Before.Leader == f.Broker && c.After.Leader < 0 }
		if !f.Certain && slices.ContainsFunc(decision.Changes, orphans) {
			decision = a.view().Suspect(reason, f.Broker, suspects...)
			message = "a broker keeps only the partitions that no other can lead"
		}
		if a.carryOut(decision) {
			a.log.Warn(message, "broker", f.Broker, "reason", f.Reason)
		} else if len(decision.Records) > 0 {
			continue
		}
		a.suspected[f.Broker] = a.image().Index()
	}
}

func (a *active) unfenceReady() {
	for _, b := range a.brokers.ready() {
		decision, err := a.view().Unfence(memberOf(b))
		if err == nil && a.carryOut(decision) {
			a.log.Info("a broker is serving", "broker", b.ID, "epoch", b.Epoch)
		}
	}
}
