package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/protocol"
)

// drainFlags are the flags and arguments of "ottla cluster drain".
type drainFlags struct {
	moveFlags
	undo    bool
	brokers []int32
}

func newClusterDrain(a *app) *cobra.Command {
	var d drainFlags
	cmd := &cobra.Command{
		Use:   "drain BROKER...",
		Short: "Move every replica off brokers",
		Long: `Move every replica off brokers, pinned ones too, and wait until they are empty.

A drained broker gets no new replicas, even after a restart, until the drain is undone or the broker
is unregistered. The drain goes on if this command is interrupted; run it again to go on waiting.
Draining a dead broker rebuilds its replicas at once.`,
		Example: `  ottla cluster drain 4 --dry-run
  ottla cluster drain 4 5
  ottla cluster drain 4 --undo`,
		Args: argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).brokerIDs),
		PreRunE: func(_ *cobra.Command, args []string) error {
			for _, arg := range distinct(args) {
				id, err := strconv.ParseUint(arg, 10, 31)
				if err != nil {
					return usagef("%q is no broker id: see ottla cluster status", arg)
				}
				d.brokers = append(d.brokers, int32(id))
			}
			return nil
		},
		RunE: a.run(d.run),
	}
	d.register(cmd)
	cmd.Flags().BoolVar(&d.undo, "undo", false, "let the brokers have replicas again")
	return cmd
}

func (s *clientSession) brokerIDs(ctx context.Context) (ids []string, _ error) {
	described, err := s.admin.BrokerMetadata(ctx)
	for _, b := range described.Brokers {
		ids = append(ids, fmt.Sprint(b.NodeID))
	}
	return ids, err
}

func (d *drainFlags) run(_ context.Context, s *clientSession, args []string) (output, error) {
	req := protocol.BalanceRequest{Action: protocol.BalanceDrain, Brokers: d.brokers, DryRun: d.dryRun}
	if d.undo {
		req.Action = protocol.BalanceUndrain
	}
	reply, err := s.sendBalanceRequest(req)
	if err != nil {
		return nil, err
	}
	result := movesOutput{DryRun: d.dryRun, BalanceReport: reply.Report}
	subject := "broker " + strings.Join(distinct(args), ", ")
	switch {
	case d.undo && !reply.Changed:
		result.outcome = fmt.Sprintf("There is no drain of %s to undo.", subject)
	case d.undo:
		result.outcome = fmt.Sprintf("%s the drain of %s.", verbFor("cancelled", d.dryRun), subject)
	case d.noWait && !d.dryRun && remainingMoves(reply.Report) > 0:
		result.outcome = fmt.Sprintf("Draining %s.", subject)
	default:
		if !d.dryRun {
			result.BalanceReport, err = d.await(s, subject, reply.Report)
			if err != nil {
				return result, err
			}
		}
		result.outcome = fmt.Sprintf("%s %s.", verbFor("drained", d.dryRun), subject)
	}
	return result, nil
}

func (d *drainFlags) await(s *clientSession, subject string, report protocol.BalanceReport) (protocol.BalanceReport, error) {
	report, err := s.awaitMoves("draining "+subject,
		protocol.BalanceRequest{Action: protocol.BalanceStatus, Brokers: d.brokers}, report)
	for _, b := range report.Brokers {
		if err == nil && !b.Draining && slices.Contains(d.brokers, b.ID) {
			err = fmt.Errorf("someone has undone the drain of broker %d", b.ID)
		}
	}
	return report, err
}
