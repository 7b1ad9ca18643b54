package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ottla-dev/ottla/protocol"
)

// balanceFlags are the flags of "ottla cluster balance".
type balanceFlags struct {
	dryRun bool
	unpin  string
	auto   string
}

func newClusterBalance(a *app) *cobra.Command {
	var b balanceFlags
	cmd := &cobra.Command{
		Use:   "balance",
		Short: "Even out the brokers' replicas and leaders now",
		Long: `Even out the brokers' replicas and leaders now, and wait until that is done.

The cluster does this by itself once every broker has been healthy for a while. This command does
not wait for that, and works while automatic balancing is off. Partitions whose replicas were named
by hand are pinned, and stay where they are.`,
		Example: `  ottla cluster balance --dry-run         # the moves in progress, and those to come
  ottla cluster balance
  ottla cluster balance --unpin orders    # let a topic that was placed by hand move again
  ottla cluster balance --auto off        # before maintenance`,
		Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("unpin").Changed && b.unpin == "" {
				return usagef("--unpin is empty: name a topic")
			}
			return checkExclusive(cmd, "auto", "unpin")
		},
		RunE: a.run(b.run),
	}
	registerDryRun(cmd, &b.dryRun)
	cmd.Flags().StringVar(&b.unpin, "unpin", "", "only unpin the partitions of `TOPIC`")
	completeFlag(cmd, "unpin", a.complete((*clientSession).topicNames))
	cmd.Flags().Var(choice{&b.auto, []string{"on", "off"}}, "auto", "only turn automatic balancing and rebuilding on or off")
	completeWithWords(cmd, "auto", "on", "off")
	return cmd
}

func (b *balanceFlags) run(ctx context.Context, s *clientSession, _ []string) (output, error) {
	switch {
	case b.auto != "":
		return b.setAutomatic(ctx, s)
	case b.unpin != "":
		return b.unpinTopic(s)
	}
	req := protocol.BalanceRequest{Action: protocol.BalanceStep}
	if b.dryRun {
		req.Action = protocol.BalanceStatus
	}
	reply, err := s.sendBalanceRequest(req)
	if err != nil {
		return nil, err
	}
	result := movesOutput{DryRun: b.dryRun, BalanceReport: reply.Report}
	if !b.dryRun {
		result.BalanceReport, err = s.awaitMoves("moving partitions", req, reply.Report)
	}
	switch {
	case result.Paused != "":
		result.outcome = "Balancing is paused: " + result.Paused + ". "
	case remainingMoves(result.BalanceReport) == 0:
		result.outcome = "The cluster is balanced. "
	}
	result.outcome += "Automatic balancing is "
	if result.Automatic {
		result.outcome += "on."
	} else {
		result.outcome += "off."
	}
	return result, err
}

func (b *balanceFlags) unpinTopic(s *clientSession) (output, error) {
	reply, err := s.sendBalanceRequest(protocol.BalanceRequest{Action: protocol.BalanceUnpin, Topic: b.unpin, DryRun: b.dryRun})
	if err != nil {
		return nil, err
	}
	outcome := fmt.Sprintf("%s topic %s.", verbFor("unpinned", b.dryRun), b.unpin)
	if !reply.Changed {
		outcome = fmt.Sprintf("Topic %s has no pinned partitions.", b.unpin)
	}
	return movesOutput{DryRun: b.dryRun, BalanceReport: reply.Report, outcome: outcome}, nil
}

type automaticBalancing struct {
	DryRun    bool `json:"dry_run"`
	Automatic bool `json:"automatic"`
}

func (b *balanceFlags) setAutomatic(ctx context.Context, s *clientSession) (output, error) {
	result := automaticBalancing{DryRun: b.dryRun, Automatic: b.auto == "on"}
	alter := s.admin.AlterBrokerConfigs
	if b.dryRun {
		alter = s.admin.ValidateAlterBrokerConfigs
	}
	answers, err := alter(ctx, []kadm.AlterConfig{
		{Op: kadm.SetConfig, Name: "ottla.balance.enable", Value: new(strconv.FormatBool(result.Automatic))},
	})
	if err == nil {
		_, err = answers.On("", func(r *kadm.AlterConfigsResponse) error { return brokerError(r.Err, r.ErrMessage) })
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (a automaticBalancing) render(p *page) {
	verb := "disabled"
	if a.Automatic {
		verb = "enabled"
	}
	p.line("%s automatic balancing.", verbFor(verb, a.DryRun))
}
