package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ottla-dev/ottla/protocol"
)

// alterFlags are the flags of "ottla topic alter".
type alterFlags struct {
	set        settingsFlag
	unset      []string
	partitions int32
	factor     int
	moveFlags
}

type topicChanges struct {
	Topic   string   `json:"topic"`
	DryRun  bool     `json:"dry_run"`
	Changes []change `json:"changes"`
	// Moves is what remains of a change of the replication factor.
	Moves *protocol.BalanceReport `json:"moves,omitempty"`
}

type change struct {
	Name string  `json:"name"` // a setting, partitions or replicas
	From *string `json:"from"`
	To   *string `json:"to"` // nil for the default
}

func newTopicAlter(a *app) *cobra.Command {
	alter := alterFlags{set: settingsFlag{}}
	cmd := &cobra.Command{
		Use:   "alter TOPIC",
		Short: "Change a topic's settings or replication factor, or add partitions",
		Long: `Change a topic's settings or replication factor, or add partitions.

Partitions cannot be taken away again, and with more of them most keys go to another than before.
A new replication factor is waited for, and is reached even if this command is interrupted.`,
		Example: `  ottla topic alter orders --set retention.ms=86400000 --unset cleanup.policy
  ottla topic alter orders --partitions 24 --dry-run
  ottla topic alter orders --replicas 3`,
		Args: argCount(1, 1), ValidArgsFunction: a.complete((*clientSession).topicNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("partitions").Changed && alter.partitions < 1 {
				return usagef("--partitions is %d but must be positive", alter.partitions)
			}
			if cmd.Flag("replicas").Changed && alter.factor < 1 {
				return usagef("--replicas is %d but must be positive", alter.factor)
			}
			if len(alter.set)+len(alter.unset) == 0 && alter.partitions == 0 && alter.factor == 0 {
				return usagef("say what to change, with --set, --unset, --partitions or --replicas")
			}
			return nil
		},
		RunE: a.run(alter.run),
	}
	flags := cmd.Flags()
	flags.Var(alter.set, "set", "give the topic a setting; may be repeated")
	flags.StringSliceVar(&alter.unset, "unset", nil, "return the setting `name` to its default; may be repeated")
	flags.Int32VarP(&alter.partitions, "partitions", "p", 0, "raise the number of partitions to `N`")
	flags.IntVarP(&alter.factor, "replicas", "r", 0, "give every partition `N` replicas")
	alter.register(cmd)
	return cmd
}

func (a *alterFlags) run(ctx context.Context, s *clientSession, args []string) (output, error) {
	topic, err := s.topic(ctx, args[0])
	if err != nil {
		return nil, err
	}
	result := topicChanges{Topic: topic.Topic, DryRun: a.dryRun}
	result.Changes, err = a.settingChanges(ctx, s, topic.Topic)
	if err != nil {
		return nil, fmt.Errorf("topic %q: %w", topic.Topic, err)
	}
	settings := slices.Clone(result.Changes)
	grows := a.partitions > 0 && int(a.partitions) != len(topic.Partitions)
	if grows {
		result.Changes = append(result.Changes,
			change{"partitions", new(strconv.Itoa(len(topic.Partitions))), new(strconv.Itoa(int(a.partitions)))})
	}
	var replicas protocol.BalanceReply
	const validationPass = true
	// The first pass only validates, so that a mistake in one change keeps the others from being made. The
	// second pass makes the changes, and a dry run leaves it out.
	for _, validateOnly := range slices.Compact([]bool{validationPass, a.dryRun}) {
		if len(settings) > 0 {
			err = s.alterSettings(ctx, topic.Topic, settings, validateOnly)
		}
		if err == nil && grows {
			err = s.growTopic(ctx, topic.Topic, int(a.partitions), validateOnly)
		}
		if err == nil && a.factor > 0 {
			replicas, err = s.sendBalanceRequest(protocol.BalanceRequest{
				Action: protocol.BalanceSetFactor, Topic: topic.Topic, Factor: a.factor, DryRun: validateOnly,
			})
		}
		if err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic.Topic, err)
		}
	}
	if a.factor > 0 {
		err = a.awaitFactor(s, topic, replicas.Report, &result)
	}
	return result, err
}

func (a *alterFlags) awaitFactor(
	s *clientSession, topic kadm.TopicDetail, report protocol.BalanceReport, result *topicChanges,
) (err error) {
	for _, p := range topic.Partitions.Sorted() {
		if len(p.Replicas) != a.factor {
			result.Changes = append(result.Changes,
				change{"replicas", new(strconv.Itoa(len(p.Replicas))), new(strconv.Itoa(a.factor))})
			break
		}
	}
	if !a.dryRun && !a.noWait {
		report, err = s.awaitMoves("changing replicas",
			protocol.BalanceRequest{Action: protocol.BalanceStatus, Topic: topic.Topic}, report)
	}
	result.Moves = &report
	return err
}

func (a *alterFlags) settingChanges(ctx context.Context, s *clientSession, topic string) ([]change, error) {
	changes := []change{}
	if len(a.set)+len(a.unset) == 0 {
		return changes, nil
	}
	settings, err := s.topicSettings(ctx, topic)
	if err != nil {
		return nil, err
	}
	current := make(map[string]*string)
	for _, setting := range settings {
		current[setting.Name] = setting.Value
	}
	for _, name := range slices.Sorted(maps.Keys(a.set)) {
		changes = append(changes, change{name, current[name], a.set[name]})
	}
	for _, name := range distinct(a.unset) {
		if _, known := current[name]; !known { // the broker would accept the unknown name
			return nil, fmt.Errorf("it has no setting %q: see ottla topic describe --all-settings", name)
		}
		changes = append(changes, change{name, current[name], nil})
	}
	return changes, nil
}

func (s *clientSession) alterSettings(ctx context.Context, topic string, changes []change, validateOnly bool) error {
	var edits []kadm.AlterConfig
	for _, c := range changes {
		edit := kadm.AlterConfig{Op: kadm.SetConfig, Name: c.Name, Value: c.To}
		if c.To == nil {
			edit.Op = kadm.DeleteConfig
		}
		edits = append(edits, edit)
	}
	alter := s.admin.AlterTopicConfigs
	if validateOnly {
		alter = s.admin.ValidateAlterTopicConfigs
	}
	answers, err := alter(ctx, edits, topic)
	if err == nil {
		_, err = answers.On(topic, func(r *kadm.AlterConfigsResponse) error { return brokerError(r.Err, r.ErrMessage) })
	}
	return err
}

func (s *clientSession) growTopic(ctx context.Context, topic string, partitions int, validateOnly bool) error {
	grow := s.admin.UpdatePartitions
	if validateOnly {
		grow = s.admin.ValidateUpdatePartitions
	}
	answers, err := grow(ctx, partitions, topic)
	if err != nil {
		return err
	}
	return brokerError(answers[topic].Err, answers[topic].ErrMessage)
}

func (c topicChanges) render(p *page) {
	if len(c.Changes) == 0 {
		p.line("Topic %s is that way already.", c.Topic)
		return
	}
	t := p.table("WHAT", "FROM", "TO")
	for _, change := range c.Changes {
		if change.To == nil {
			change.To = new("(default)")
		}
		t.row(change.Name, change.From, change.To)
	}
	if c.Moves != nil {
		renderMoves(p, *c.Moves)
	}
	p.line("%s topic %s.", verbFor("altered", c.DryRun), c.Topic)
}
