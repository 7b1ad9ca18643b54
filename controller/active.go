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

// periodicInterval is how often the active controller runs [activeController.runPeriodicTasks].
const periodicInterval = time.Second

// An activeController is this node's work as the active controller, for one Raft term. It corresponds to
// Kafka's QuorumController while that is active. The next term gets a new one, which starts from the
// metadata alone.
//
// One goroutine, in run, makes every decision. It waits until a decision is committed and applied before
// it makes the next, so it always decides on the complete state and never has to roll anything back.
// Other goroutines reach it through decide.
//
// Heartbeats do not pass through that goroutine: the [brokerMonitor] receives them. The goroutine fences
// failed brokers before it takes the next request.
type activeController struct {
	*Node
	term    uint64
	ctx     context.Context // ends with the term
	workers sync.WaitGroup

	jobs         chan func() // from decide to run; unbuffered, so the callers are the queue
	brokerEvents wait.Signal // wakes run when a broker may have failed, recovered or sent log ends
	brokers      *brokerMonitor

	// The fields below belong to the goroutine in run.
	size             sizeLimit
	balancer         balancer
	failureHandledAt map[int32]uint64 // by broker: the image's index after its failure was last handled
	failureCount     int              // how many failures fenceFailedBrokers saw last time
	awaited          []int32          // the brokers that leaderless partitions were last seen to wait for
	awaitedWarning   *rate.Sometimes  // replaced whenever awaited changes
}

// runActiveTerms runs an activeController for each term in which this node leads the quorum.
func (n *Node) runActiveTerms() {
	for {
		v, err := n.quorum.Await(n.ctx, func(v quorum.View) bool { return v.Leading })
		if err != nil || n.ctx.Err() != nil {
			return
		}
		ctx, cancel := context.WithCancel(n.ctx)
		a := &activeController{
			Node: n, term: v.Term, ctx: ctx, jobs: make(chan func()), brokerEvents: wait.NewSignal(),
			size: sizeLimit{limit: n.opts.maxMetadataBytes}, failureHandledAt: map[int32]uint64{},
		}
		a.brokers = newBrokerMonitor(a, v.Lost)
		a.workers.Go(a.run)
		a.workers.Go(a.brokers.run)
		n.active.set(a)
		_, _ = n.quorum.Await(n.ctx, func(v quorum.View) bool { return !v.Leading || v.Term != a.term })
		cancel()
		n.active.set(nil)
		a.workers.Wait()
	}
}

// run is the loop that makes every decision of the term.
func (a *activeController) run() {
	ticker := time.NewTicker(periodicInterval)
	defer ticker.Stop()
	a.brokers.requestLogEnds(a.stateView())
	a.tryCommit(a.stateView().ApplyStaticSettings())
	for a.ctx.Err() == nil {
		a.fenceFailedBrokers()
		a.unfenceReadyBrokers()
		if ends := a.brokers.logEnds.takeIfChanged(); len(ends) > 0 {
			a.tryCommit(a.stateView().ElectFromLogEnds(ends))
		}
		periodic := ticker.C
		brokers := a.image().Brokers()
		if len(brokers) == 1 && brokers[0].ID == a.cfg.NodeID && a.image().DeletedTopicCount() == 0 {
			periodic = nil // the periodic tasks have nothing to do on a single node, so an idle one never wakes
		}
		select {
		case <-a.ctx.Done():
		case <-a.brokerEvents:
		case job := <-a.jobs:
			job()
		case <-periodic:
			a.runPeriodicTasks()
		case <-a.balancer.due:
			a.balance()
		}
	}
}

// runPeriodicTasks makes the decisions that no request or failure triggers.
func (a *activeController) runPeriodicTasks() {
	a.tryCommit(a.stateView().PurgeExpired())
	a.tryCommit(a.stateView().GrowInternalTopics())
	a.tryCommit(a.stateView().RepeatHandovers())
	if a.cfg.AutoLeaderRebalance {
		a.tryCommit(a.stateView().RestorePreferred(a.healthyBrokers()))
	}
	if a.balancer.due == nil {
		a.balance()
	}
	a.logAwaitedBrokers(a.brokers.logEnds.allAndMarkChanged())
}

// healthyBrokers returns a test of whether a broker has been healthy for long enough to get back the
// partitions of which it is the preferred leader.
func (a *activeController) healthyBrokers() func(id int32) bool {
	healthy := map[int32]bool{}
	for _, b := range a.image().Brokers() {
		healthy[b.ID] = a.brokers.HealthyFor(b.ID, a.cfg.LeaderImbalanceCheckInterval)
	}
	return func(id int32) bool { return healthy[id] }
}

// logAwaitedBrokers warns of the brokers that leaderless partitions wait for. It does so when that set
// changes, and then every 30 s.
func (a *activeController) logAwaitedBrokers(ends []state.LogEnd) {
	partitions, brokers := a.stateView().AwaitedBrokers(ends)
	if !slices.Equal(brokers, a.awaited) {
		a.awaited = brokers
		a.awaitedWarning = &rate.Sometimes{Interval: 30 * time.Second}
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

// stateView returns the inputs for a decision on the newest image.
func (a *activeController) stateView() state.View {
	return state.View{
		Image: a.image(), Config: a.cfg, Voters: quorum.NodeIDs(a.quorum.View().Voters),
		Now: time.Now(), IgnoresCase: a.opts.IgnoresCase,
	}
}

// decide runs rule on the deciding goroutine, with the newest state, and commits its decision. It returns
// the index of an image that shows the outcome.
//
// If rule refuses the request or changes nothing, decide first has a majority of the voters confirm that
// this node still leads. Otherwise a controller that has been replaced could answer from old metadata.
func (a *activeController) decide(
	ctx context.Context, rule func(state.View) (state.Decision, error),
) (uint64, error) {
	done := make(chan error, 1)
	select {
	case a.jobs <- func() { done <- a.decideNow(ctx, rule) }:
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

// decideNow is the part of decide that runs on the deciding goroutine.
func (a *activeController) decideNow(ctx context.Context, rule func(state.View) (state.Decision, error)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	decision, refused := rule(a.stateView())
	if refused == nil && len(decision.Records) > 0 {
		return a.commit(decision)
	}
	// A proposal without data writes nothing, and only confirms the leadership.
	if _, err := a.quorum.Propose(a.ctx, a.term, nil); err != nil {
		return err
	}
	if refused == nil {
		a.askForHandovers(decision.Handovers)
	}
	return refused
}

// commit writes a decision to the metadata log as one Raft entry. It returns once this node has applied
// the entry and published the new image, or with an error if the term ends first.
func (a *activeController) commit(d state.Decision) error {
	before := a.image()
	// Try the records out first. A committed entry that cannot be applied would stop every node, and
	// again at each restart.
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
		a.brokers.setBrokers(after)
	}
	leaderless := func(c state.Change) bool { return c.After != nil && c.After.Leader < 0 }
	if brokersChanged || a.brokers.logEnds.hasComparisons() || slices.ContainsFunc(d.Changes, leaderless) {
		a.brokers.requestLogEnds(a.stateView())
	}
	a.logChanges(d.Changes)
	a.logDeletions(before, d.Records)
	a.askForHandovers(d.Handovers)
	return nil
}

// tryCommit commits a decision that the controller made on its own initiative, and reports whether the
// metadata changed. If the commit fails, it wakes run a second later to decide again.
func (a *activeController) tryCommit(d state.Decision) bool {
	if len(d.Records) == 0 {
		a.askForHandovers(d.Handovers)
		return false
	}
	if err := a.commit(d); err != nil {
		time.AfterFunc(periodicInterval, a.brokerEvents.Notify)
		return false
	}
	return true
}

// fenceFailedBrokers acts on the failures that the liveness tracker reports. For each broker it commits
// one entry, which fences the broker, takes it out of every ISR and elects new leaders.
//
// There is one exception. If the broker is only suspected, and fencing it would leave a partition without
// a leader, it stays unfenced and gives up only the partitions that another replica can lead.
func (a *activeController) fenceFailedBrokers() {
	failures := a.brokers.failures()
	var suspects []int32
	for _, f := range failures {
		suspects = append(suspects, f.Broker)
	}
	if len(suspects) < a.failureCount {
		// A suspect may be back, and can then take over partitions that the other suspects had to keep.
		clear(a.failureHandledAt)
	}
	a.failureCount = len(suspects)
	for _, f := range failures {
		if !f.Certain && a.failureHandledAt[f.Broker] == a.image().Index() {
			continue // nothing has changed since this suspect was handled
		}
		reason := fmt.Sprintf("broker %d failed: %s", f.Broker, f.Reason)
		decision := a.stateView().Fence(reason, f.Broker)
		message := "fenced a broker"
		losesLeader := func(c state.Change) bool { return c.Before.Leader == f.Broker && c.After.Leader < 0 }
		if !f.Certain && slices.ContainsFunc(decision.Changes, losesLeader) {
			decision = a.stateView().Suspect(reason, f.Broker, suspects...)
			message = "a broker keeps only the partitions that no other can lead"
		}
		changed := a.tryCommit(decision)
		if changed {
			a.log.Warn(message, "broker", f.Broker, "reason", f.Reason)
		} else if len(decision.Records) > 0 {
			continue // the commit failed, and will be tried again
		}
		a.failureHandledAt[f.Broker] = a.image().Index()
	}
}

// unfenceReadyBrokers unfences the brokers that send heartbeats and have caught up with the metadata.
func (a *activeController) unfenceReadyBrokers() {
	for _, b := range a.brokers.readyToUnfence() {
		decision, err := a.stateView().Unfence(processOf(b))
		if err != nil {
			continue
		}
		changed := a.tryCommit(decision)
		if changed {
			a.log.Info("a broker is serving", "broker", b.ID, "epoch", b.Epoch)
		}
	}
}
