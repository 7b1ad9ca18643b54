// Package sim runs whole clusters of the real broker in one process, on a simulated clock, network and
// disks. It injects faults, and checks that the cluster keeps its guarantees. docs/internals/simulation.md describes
// the faults and the checks.
//
// A run follows a [Plan], which [Draw] derives from a seed before the run begins. The plan fixes the
// cluster, the faults and every random value. It does not fix the order in which Go runs goroutines. A
// test binary that is built with package overlay's runtime fixes that too, and then repeats a run exactly.
//
// # Where to start
//
// [Run] is the entry point, and world.runPhases lists the phases of a run in order. Four parts work
// together:
//
//   - A machine (machine.go, disk.go) runs one node on a disk in memory, and restarts it whenever it ends.
//     Package memnet connects the machines.
//   - The workload (workload.go) runs the clients. They record each operation in a [history.History],
//     which is checked at the end.
//   - The storm (storm.go) injects the plan's faults.
//   - The monitor (monitor.go) looks inside the nodes every 25 ms and checks their invariants. It also
//     decides whether a fault may destroy data: see monitor.admitLoss.
//
// # Terms
//
// The durability guarantee is that no write acknowledged with acks=all is lost while fewer than min ISR
// replicas lose data. A partition that has had more losses than that is "beyond the guarantee", and some
// of its records may then be missing without failing the run.
//
// A function named whyNot... tests one condition that a run waits for. It returns "" if the condition
// holds, and otherwise describes one thing that is in the way.
//
// # Changing this package
//
// Each client, each machine and the plan draw from random streams of their own, which are derived from the
// seed and a name. Renaming a client, or adding or reordering a draw, changes the course of every seed and
// saved plan.
package sim

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/internal/random"
)

const (
	// warmUpTime is how long the clients run before the first fault.
	warmUpTime = 500 * time.Millisecond
	// stuckTimeout is how long a cluster without faults may take to reach any state that the run waits
	// for.
	stuckTimeout = 90 * time.Second
	// minimumRecords is how many records must be acknowledged, and how many polled. A run with fewer
	// proves nothing, and fails.
	minimumRecords = 50
)

// A Report is the outcome of one run.
type Report struct {
	Problems  []string // empty if the run passed
	Counts    Counts
	StormTime time.Duration // how much of the storm had passed at the end of the run
	Stacks    []byte        // of the run's goroutines, if it got stuck
}

// A world is the state that all parts of one run share.
type world struct {
	plan       Plan
	logger     *slog.Logger
	network    *memnet.Network
	machines   []*machine // by node id, from 1
	history    history.History
	monitor    *monitor
	stacks     []byte
	stormBegan time.Time

	ctx    context.Context // ends at the first problem
	cancel context.CancelFunc

	mu       sync.Mutex // protects the fields below; never held across a wait
	problems []string
	counts   Counts
	ended    time.Time // when the first problem was found

	disruption disruptionWindow
}

// Run simulates one cluster from its first start to its shutdown. It writes every fault, and what every
// node logs, to logs. It must be called in a testing/synctest bubble.
func Run(plan Plan, logs io.Writer) Report {
	w := &world{plan: plan, logger: newLogger(logs), network: memnet.New(plan.Seed), counts: Counts{}}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	defer w.cancel()
	w.monitor = newMonitor(w)
	w.logger.Info("simulating", "seed", plan.Seed, "cluster", plan.Cluster)

	var running sync.WaitGroup
	for id := range w.plan.nodes() {
		w.machines = append(w.machines, newMachine(w, id+1))
	}
	for _, m := range w.machines {
		running.Go(m.supervise)
	}
	running.Go(w.monitor.watch)
	result := w.runPhases()
	w.cancel()
	running.Wait()

	w.counts[recordsAcknowledged], w.counts[recordsPolled] = result.Acknowledged, result.Polled
	w.counts[transactionsCommitted], w.counts[transactionsMixed] = result.Committed, result.SharedEpochFaults
	w.counts[lossesAllowed] = result.AllowedLosses
	return Report{Problems: w.problems, Counts: w.counts, StormTime: max(0, w.ended.Sub(w.stormBegan)), Stacks: w.stacks}
}

// runPhases takes the cluster through the phases of a run: start, faults, recovery and the final checks.
// After the first problem, the remaining phases return at once.
func (w *world) runPhases() history.Result {
	w.await("founding", w.whyNotReady)
	work := newWorkload(w)
	work.createTopics()
	stopClients := work.start()
	sleep(w.ctx, warmUpTime)

	storm := &storm{world: w, work: work}
	if w.plan.Alone != nil {
		storm.injectAlone(*w.plan.Alone)
	}
	w.stormBegan = time.Now()
	storm.run()

	w.logger.Info("the faults are over")
	recovering := func() string {
		work.acceptLosses()
		work.acceptMissingLogs()
		return w.whyNotRecovered()
	}
	w.await("recovery", recovering)
	work.undeleteAll()
	w.await("recovery", recovering)
	work.ensure(churnTopic, work.createChurn)
	work.finishUpgrade()
	healed := time.Now()
	w.await("service", func() string { return work.whyNotServedSince(healed) })
	stopClients()
	w.await("silence", w.whyNotQuiet)
	// Wait for the repairs first, because the controller balances only partitions that have no damage.
	w.await("converging", w.whyNotConverged)
	work.balance()
	w.await("converging", w.whyNotConverged)
	w.await("removal", w.whyNotRemoved)
	work.readEverything()
	work.readVoters()
	w.monitor.readReplicas()
	w.monitor.recordExpiry()
	if w.ctx.Err() != nil {
		return history.Result{}
	}
	result := w.history.Check(minimumRecords)
	for _, anomaly := range result.Anomalies {
		w.recordProblem("%v", anomaly)
	}
	return result
}

// failf records a problem and ends the run. It ignores later problems, which are only effects of that end.
func (w *world) failf(format string, args ...any) {
	if w.ctx.Err() == nil {
		w.recordProblem(format, args...)
	}
}

// recordProblem is like failf, but also records a problem after the run has ended.
func (w *world) recordProblem(format string, args ...any) {
	problem := fmt.Sprintf(format, args...)
	w.logger.Error("PROBLEM", "what", problem)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.problems) == 0 {
		w.ended = time.Now()
	}
	w.problems = append(w.problems, problem)
	w.cancel()
}

// await polls whyNot until it returns "", and fails the run if that takes longer than stuckTimeout.
func (w *world) await(goal string, whyNot func() string) {
	w.awaitWithin(stuckTimeout, "stuck: no "+goal, whyNot)
}

func (w *world) awaitWithin(limit time.Duration, problem string, whyNot func() string) {
	deadline := time.Now().Add(limit)
	for {
		reason := whyNot()
		if reason != "" && time.Now().After(deadline) {
			w.stacks = goroutines()
			w.failf("%s: after %v, %s", problem, limit, reason)
		}
		if reason == "" || !sleep(w.ctx, 50*time.Millisecond) {
			return
		}
	}
}

// goroutines returns the stacks of this run's goroutines, without those of other runs in the same process.
func goroutines() []byte {
	buffer := make([]byte, 16<<20)
	stacks := bytes.Split(buffer[:runtime.Stack(buffer, true)], []byte("\n\n"))
	bubble := regexp.MustCompile(`synctest bubble \d+\b`)
	ours := bubble.Find(stacks[0])
	return bytes.Join(slices.DeleteFunc(stacks, func(stack []byte) bool {
		return !bytes.Equal(bubble.Find(stack), ours)
	}), []byte("\n\n"))
}

// whyNotReady names a node that is not serving.
func (w *world) whyNotReady() string {
	for _, m := range w.machines {
		if m.serving() == nil {
			return fmt.Sprintf("node %d is not ready", m.id)
		}
	}
	return ""
}

// whyNotQuiet waits for the nodes to close the clients' connections. Until then, a node could still act on
// a request whose client has gone.
func (w *world) whyNotQuiet() string {
	if w.network.Connected(ip(clientsID)) {
		return "a client's connection is still open"
	}
	return ""
}

// whyNotRecovered names something that a cluster without faults must put right by itself: a node that is
// down or fenced, or a partition that lacks a leader or a full ISR, or has a move to finish.
func (w *world) whyNotRecovered() string {
	if reason := w.whyNotReady(); reason != "" {
		return reason
	}
	image := w.monitor.image()
	for _, broker := range image.Brokers() {
		if !broker.Active() {
			return fmt.Sprintf("broker %d is fenced", broker.ID)
		}
	}
	for p := range partitions(image) {
		if p.Leader < 0 || len(p.ISR) < len(p.Replicas) || p.Reassigning() || p.Recovering || hasPendingMove(image, p) {
			return fmt.Sprintf("%s is %+v", p.key(), *p.Partition)
		}
	}
	return ""
}

// whyNotConverged is whyNotRecovered for a cluster without clients. In addition, all damage must be
// repaired, retention must have caught up, and the replicas of a partition must end at the same offset,
// with everything committed and no transaction open.
func (w *world) whyNotConverged() string {
	if reason := w.whyNotRecovered(); reason != "" {
		return reason
	}
	for p := range partitions(w.monitor.image()) {
		if w.monitor.stillDamaged(p) {
			return fmt.Sprintf("%s on node %d is not repaired", p.key(), w.monitor.lastDamaged(p))
		}
		var ends []int64
		for _, id := range p.Replicas {
			replica := w.machine(id).replica(p)
			if replica == nil {
				return fmt.Sprintf("node %d has no replica of %s", id, p.key())
			}
			status := replica.Status()
			if reason := whyNotExpired(p, id, replica); reason != "" {
				return reason
			}
			ends = append(ends, status.End)
			// Beyond the guarantee a marker may be lost. Its transaction then stays open until an operator
			// aborts it.
			hanging := status.LastStable < status.End && !w.history.LossAllowed(p.key())
			if hanging || status.HighWatermark < status.End || status.End != ends[0] {
				return fmt.Sprintf("%s on node %d is at %+v, and the log ends are %v", p.key(), id, status.Offsets, ends)
			}
		}
	}
	return ""
}

func (w *world) machine(id int32) *machine { return w.machines[id-1] }

// stream returns the random stream of the given name. Draws from one stream do not affect any other.
func stream(seed uint64, name string) *rand.Rand {
	return rand.New(rand.NewPCG(seed, random.Seeded(seed).Fork(name).Uint64()))
}

func oneIn(random *rand.Rand, n int) bool { return random.IntN(n) == 0 }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit) + 1))
}

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func newLogger(logs io.Writer) *slog.Logger {
	shortTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.String(a.Key, a.Value.Time().Format(history.Clock))
		}
		return a
	}
	return slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{ReplaceAttr: shortTime}))
}
