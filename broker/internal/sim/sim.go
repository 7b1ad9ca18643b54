// Package sim runs whole clusters of the real broker in one process, on a simulated clock,
// network and disks, and hurts them. docs/simulation.md describes the faults and the checks.
//
// A run follows a [Plan], which is drawn from a seed before the run begins. The plan fixes the
// cluster, the faults and every random value. It does not fix the order in which Go runs goroutines:
// a test binary that is built with package overlay's runtime does, and then repeats a run exactly.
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
	// calmTime comes before the faults.
	calmTime = 500 * time.Millisecond
	// patience is how long a cluster without faults may take over anything.
	patience = 90 * time.Second
	// minimumRecords must be acknowledged, and as many polled, or the run proves nothing.
	minimumRecords = 50
)

// A Report is the outcome of one run.
type Report struct {
	Problems  []string // empty if the run passed
	Counts    Counts
	StormTime time.Duration // how much of the storm had passed at the end of the run
	Stacks    []byte        // of the run's goroutines, if it got stuck
}

// A world is one run.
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

	mu       sync.Mutex // guards the fields below; never held across a wait
	problems []string
	counts   Counts
	ended    time.Time // when the first problem was found

	impairments impairments
}

// Run simulates one cluster from its founding to its shutdown, and writes what every node logs
// and every fault to logs. It must be called in a testing/synctest bubble.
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
	verdict := w.play()
	w.cancel()
	running.Wait()

	w.counts[recordsAcknowledged], w.counts[recordsPolled] = verdict.Acknowledged, verdict.Polled
	w.counts[transactionsCommitted], w.counts[transactionsMixed] = verdict.Committed, verdict.Mixed
	w.counts[lossesExcused] = verdict.Excused
	return Report{Problems: w.problems, Counts: w.counts, StormTime: max(0, w.ended.Sub(w.stormBegan)), Stacks: w.stacks}
}

// play is the story of a run. Once there is a problem, its remaining steps return at once.
func (w *world) play() history.Verdict {
	w.await("founding", w.unready)
	work := newWorkload(w)
	work.createTopics()
	stopClients := work.start()
	sleep(w.ctx, calmTime)

	storm := &storm{world: w, work: work}
	if w.plan.Alone != nil {
		storm.strikeAlone(*w.plan.Alone)
	}
	w.stormBegan = time.Now()
	storm.run()

	w.logger.Info("the faults are over")
	recovering := func() string {
		work.acceptLosses()
		work.acceptMissingLogs()
		return w.unrecovered()
	}
	w.await("recovery", recovering)
	work.undeleteAll()
	w.await("recovery", recovering)
	work.ensure(churnTopic, work.createChurn)
	work.finishUpgrade()
	healed := time.Now()
	w.await("service", func() string { return work.unservedSince(healed) })
	stopClients()
	w.await("silence", w.unsilent)
	w.await("settling", w.unsettled) // first, since only a mended partition is evened out
	work.balance()
	w.await("settling", w.unsettled)
	w.await("removal", w.unremoved)
	work.readEverything()
	work.readVoters()
	w.monitor.readReplicas()
	w.monitor.recordExpiry()
	if w.ctx.Err() != nil {
		return history.Verdict{}
	}
	verdict := w.history.Check(minimumRecords)
	for _, anomaly := range verdict.Anomalies {
		w.report("%v", anomaly)
	}
	return verdict
}

// failf records a problem and ends the run. What goes wrong after that is only its echo.
func (w *world) failf(format string, args ...any) {
	if w.ctx.Err() == nil {
		w.report(format, args...)
	}
}

func (w *world) report(format string, args ...any) {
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

// await waits until nothing is in the way, and fails the run if that takes too long.
func (w *world) await(goal string, obstacle func() string) {
	w.awaitWithin(patience, "stuck: no "+goal, obstacle)
}

func (w *world) awaitWithin(limit time.Duration, problem string, obstacle func() string) {
	deadline := time.Now().Add(limit)
	for {
		found := obstacle()
		if found != "" && time.Now().After(deadline) {
			w.stacks = goroutines()
			w.failf("%s: after %v, %s", problem, limit, found)
		}
		if found == "" || !sleep(w.ctx, 50*time.Millisecond) {
			return
		}
	}
}

// goroutines returns the stacks of this run's goroutines, and not those of runs beside it.
func goroutines() []byte {
	buffer := make([]byte, 16<<20)
	stacks := bytes.Split(buffer[:runtime.Stack(buffer, true)], []byte("\n\n"))
	bubble := regexp.MustCompile(`synctest bubble \d+\b`)
	ours := bubble.Find(stacks[0])
	return bytes.Join(slices.DeleteFunc(stacks, func(stack []byte) bool {
		return !bytes.Equal(bubble.Find(stack), ours)
	}), []byte("\n\n"))
}

// unready names a node that does not serve.
func (w *world) unready() string {
	for _, m := range w.machines {
		if m.serving() == nil {
			return fmt.Sprintf("node %d is not ready", m.id)
		}
	}
	return ""
}

// unsilent objects while a node could still act on a request whose client has gone.
func (w *world) unsilent() string {
	if w.network.Connected(ip(clientsID)) {
		return "a client's connection is still open"
	}
	return ""
}

// unrecovered names something that a cluster without faults must put right by itself.
func (w *world) unrecovered() string {
	if obstacle := w.unready(); obstacle != "" {
		return obstacle
	}
	image := w.monitor.image()
	for _, broker := range image.Brokers() {
		if !broker.Active() {
			return fmt.Sprintf("broker %d is fenced", broker.ID)
		}
	}
	for p := range partitions(image) {
		if p.Leader < 0 || len(p.ISR) < len(p.Replicas) || p.Reassigning() || p.Recovering || unmoved(image, p) {
			return fmt.Sprintf("%s is %+v", p.key(), *p.Partition)
		}
	}
	return ""
}

// unsettled is unrecovered for a cluster without clients, whose replicas must all come level.
func (w *world) unsettled() string {
	if obstacle := w.unrecovered(); obstacle != "" {
		return obstacle
	}
	for p := range partitions(w.monitor.image()) {
		if w.monitor.stillDamaged(p) {
			return fmt.Sprintf("%s on node %d is not mended", p.key(), w.monitor.lastDamaged(p))
		}
		var ends []int64
		for _, id := range p.Replicas {
			replica := w.machine(id).replica(p)
			if replica == nil {
				return fmt.Sprintf("node %d has no replica of %s", id, p.key())
			}
			status := replica.Status()
			if obstacle := overdue(p, id, replica); obstacle != "" {
				return obstacle
			}
			ends = append(ends, status.End)
			// A marker that was lost beyond the promise leaves its transaction for an operator to abort.
			hanging := status.LastStable < status.End && !w.history.Forgiven(p.key())
			if hanging || status.HighWatermark < status.End || status.End != ends[0] {
				return fmt.Sprintf("%s on node %d is at %+v, and the log ends are %v", p.key(), id, status.Offsets, ends)
			}
		}
	}
	return ""
}

func (w *world) machine(id int32) *machine { return w.machines[id-1] }

// stream returns the random values of one user, which no other's draws disturb.
func stream(seed uint64, user string) *rand.Rand {
	return rand.New(rand.NewPCG(seed, random.Seeded(seed).Fork(user).Uint64()))
}

func oneIn(random *rand.Rand, n int) bool { return random.IntN(n) == 0 }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit) + 1))
}

// sleep reports false if ctx ended first.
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
