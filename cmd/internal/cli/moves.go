package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	movesInterval = 250 * time.Millisecond
	shownMoves    = 20 // in each state
)

// sendBalanceRequest sends a request of Ottla's private balancing API to the first seed that answers.
// --timeout applies to each such request, and not to the command as a whole.
func (s *clientSession) sendBalanceRequest(req protocol.BalanceRequest) (reply protocol.BalanceReply, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return reply, err
	}
	seed, err := s.firstUsableSeed(s.cmd.Context())
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(s.cmd.Context(), s.timeout)
	defer cancel()
	conn, _, err := s.connectDirect(ctx, seed)
	if err != nil {
		return reply, failf(exitUnreachable, "%s: %w", seed, err)
	}
	defer conn.close()
	body, err = conn.Call(protocol.BalanceKey, body)
	if ctx.Err() != nil {
		return reply, ctx.Err()
	} else if err != nil {
		return reply, failf(exitUnreachable, "%s hung up on a request for balancing, and may not be Ottla: %w", seed, err)
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, err
	}
	return reply, brokerError(kerr.ErrorForCode(reply.ErrorCode), reply.ErrorMessage)
}

// movesOutput is the output of a command that moves replicas.
type movesOutput struct {
	DryRun bool `json:"dry_run"`
	protocol.BalanceReport

	outcome string
}

// moveFlags are those of every command that moves replicas.
type moveFlags struct{ dryRun, noWait bool }

func (f *moveFlags) register(cmd *cobra.Command) {
	registerDryRun(cmd, &f.dryRun)
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return at once, and leave the replicas to move in the background")
}

func remainingMoves(r protocol.BalanceReport) int { return r.Running + r.Waiting + r.Blocked }

// awaitMoves repeats req until no move remains and balancing is not paused, and returns the last report.
//
// Moving a large replica may take hours, so --timeout does not limit the whole wait. It limits how long
// the cluster may go without answering, or without running or finishing a move.
func (s *clientSession) awaitMoves(
	label string, req protocol.BalanceRequest, report protocol.BalanceReport,
) (protocol.BalanceReport, error) {
	ctx, total := s.cmd.Context(), remainingMoves(report)
	bar := newProgress(s.cmd.ErrOrStderr(), label, int64(total), inItems)
	defer bar.end()
	s.addBrokersToSeeds(ctx)
	for lastProgress := time.Now(); remainingMoves(report) > 0 || report.Paused != ""; {
		if !wait.Sleep(ctx, movesInterval) {
			return report, failf(exitInterrupted, "interrupted; the moves that have begun go on")
		}
		reply, err := s.sendBalanceRequest(req)
		running := reply.Report.Running
		// Our moves may be queued behind moves that req does not cover. Those count as progress too.
		if err == nil && running == 0 && reply.Report.Waiting > 0 {
			var all protocol.BalanceReply
			all, err = s.sendBalanceRequest(protocol.BalanceRequest{Action: protocol.BalanceStatus})
			running = all.Report.Running
		}
		if err == nil {
			if running > 0 || remainingMoves(reply.Report) < remainingMoves(report) {
				lastProgress = time.Now()
			}
			report = reply.Report
			bar.set(int64(min(max(total-remainingMoves(report), 0), total-1)))
		}
		switch overdue := time.Since(lastProgress) > s.timeout; {
		case err != nil && (overdue || ExitCode(s.explain(err)) != exitUnreachable):
			return report, err
		case overdue && (remainingMoves(report) > 0 || report.Paused != ""):
			return report, failf(exitUnhealthy, "nothing has moved for %v: %s", s.timeout, obstacleOf(report))
		}
	}
	return report, nil
}

// addBrokersToSeeds adds every advertised address to the seeds, so that the wait for moves can go on if
// the first seed stops.
func (s *clientSession) addBrokersToSeeds(ctx context.Context) {
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	described, _ := s.admin.BrokerMetadata(ctx) // after an error, the seeds stay as they are
	for _, b := range described.Brokers {
		s.seeds = distinct(append(s.seeds, addressOf(b.Host, b.Port)))
	}
}

func obstacleOf(r protocol.BalanceReport) string {
	if i := slices.IndexFunc(r.Moves, func(m protocol.Move) bool { return m.Obstacle != "" }); i >= 0 {
		m := r.Moves[i]
		return fmt.Sprintf("%v is blocked, because %s", partitionID{m.Topic, m.Partition}, m.Obstacle)
	}
	if r.Paused != "" {
		return r.Paused
	}
	return "see ottla cluster health"
}

func (m movesOutput) render(p *page) {
	renderMoves(p, m.BalanceReport)
	planned := func(now, then int) string {
		if now == then {
			return fmt.Sprint(now)
		}
		return fmt.Sprintf("%d -> %d", now, then)
	}
	t := p.table("BROKER", "STATE", "REPLICAS", "LEADERS", "PINNED")
	for _, b := range m.Brokers {
		t.row(b.ID, describeState(b.Up, b.Draining, b.Replicas),
			planned(b.Replicas, b.PlannedReplicas), planned(b.Leaders, b.PlannedLeaders), b.Pinned)
	}
	if m.outcome != "" {
		p.line("%s", m.outcome)
	}
}

func describeState(up, draining bool, replicas int) string {
	state := "down"
	if up {
		state = "up"
	}
	switch {
	case draining && replicas == 0:
		return state + ", drained"
	case draining:
		return state + ", draining"
	}
	return state
}

func renderMoves(p *page, r protocol.BalanceReport) {
	if remainingMoves(r) == 0 {
		return
	}
	t := p.table("PARTITION", "FROM", "TO", "REASON", "STATE")
	shown := map[protocol.MoveState]int{}
	for _, m := range r.Moves {
		shown[m.State]++
		if shown[m.State] > shownMoves {
			continue
		}
		state := string(m.State)
		if m.Obstacle != "" {
			state += ": " + m.Obstacle
		}
		t.row(partitionID{m.Topic, m.Partition}, m.From, m.To, m.Reason, state)
	}
	p.line("Moves: %d running, %d waiting, %d blocked.", r.Running, r.Waiting, r.Blocked)
}
