package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// resetFlags are the flags of "ottla group reset-offsets".
type resetFlags struct {
	to     offsetSpec
	shift  int64
	topics []string
	dryRun bool
}

type offsetMoves struct {
	Group  string       `json:"group"`
	DryRun bool         `json:"dry_run"`
	Moves  []offsetMove `json:"offsets"`
}

type offsetMove struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`
	Lag       int64  `json:"lag"` // after the reset
}

func newGroupReset(a *app) *cobra.Command {
	var r resetFlags
	cmd := &cobra.Command{
		Use:   "reset-offsets GROUP",
		Short: "Move the offsets of a group that has no members",
		Long: `Move the offsets of a group that has no members.

Without --topic it moves every offset that the group has. With it, the group need not exist yet.
An offset is never put outside what its partition holds.

` + offsetSpecHelp,
		Example: `  ottla group reset-offsets billing --to start --dry-run
  ottla group reset-offsets billing --to 2h --topic orders
  ottla group reset-offsets billing --shift 1 --topic orders:3`,
		Args: argCount(1, 1), ValidArgsFunction: a.complete((*clientSession).groupNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if r.to.given == "" && r.shift == 0 {
				return usagef("say where to, with --to or --shift")
			}
			return checkExclusive(cmd, "to", "shift")
		},
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			moves, err := r.plan(ctx, s, args[0])
			if err == nil && !r.dryRun {
				err = s.commit(ctx, args[0], moves)
			}
			if err != nil {
				return nil, groupError(args[0], err)
			}
			return offsetMoves{Group: args[0], DryRun: r.dryRun, Moves: moves}, nil
		}),
	}
	flags := cmd.Flags()
	flags.Var(&r.to, "to", "move the offsets here")
	flags.Int64Var(&r.shift, "shift", 0, "move the offsets forward by `N`, or back if it is negative")
	flags.StringArrayVarP(&r.topics, "topic", "t", nil, "move only those of `TOPIC[:N,...]`; may be repeated")
	registerDryRun(cmd, &r.dryRun)
	completeWithWords(cmd, "to", "start", "end")
	completeFlag(cmd, "topic", a.complete((*clientSession).topicNames))
	return cmd
}

func (r *resetFlags) plan(ctx context.Context, s *clientSession, group string) ([]offsetMove, error) {
	m, err := s.membership(ctx, group)
	if err != nil && (len(r.topics) == 0 || !hasErrorCode(err, kerr.GroupIDNotFound)) {
		return nil, err
	}
	if err := m.checkIdle(); err != nil {
		return nil, err
	}
	current, err := s.committedOffsets(ctx, group)
	if err != nil {
		return nil, err
	}
	ids, err := r.chosen(ctx, s, current)
	if err != nil {
		return nil, err
	}
	ranges, err := s.offsetRanges(ctx, ids, readUncommitted)
	if err != nil {
		return nil, err
	}
	targets, err := s.resolveOffsets(ctx, r.to, ranges)
	if err != nil {
		return nil, err
	}
	var moves []offsetMove
	for _, id := range ids {
		move := offsetMove{Topic: id.topic, Partition: id.partition, To: targets[id]}
		if offset, ok := current[id]; ok {
			move.From = &offset
		}
		if r.shift != 0 {
			if move.From == nil {
				return nil, fmt.Errorf("it has no offset in %s to shift: use --to", id)
			}
			// The min keeps a very large shift from overflowing the sum.
			move.To = ranges[id].clamp(*move.From + min(r.shift, ranges[id].end-*move.From))
		}
		move.Lag = ranges[id].end - move.To
		moves = append(moves, move)
	}
	return moves, nil
}

func (r *resetFlags) chosen(ctx context.Context, s *clientSession, current map[partitionID]int64) ([]partitionID, error) {
	if len(r.topics) == 0 && len(current) == 0 {
		return nil, errors.New("it has no offsets: name a topic with --topic")
	} else if len(r.topics) == 0 {
		return sortedIDs(current), nil
	}
	chosen := make(map[partitionID]bool)
	for _, given := range r.topics {
		name, partitions, err := parseTopicPartitions(given)
		if err != nil {
			return nil, err
		}
		topic, err := s.topic(ctx, name)
		if err != nil {
			return nil, err
		}
		ids, err := partitionsOf(topic, partitions)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			chosen[id] = true
		}
	}
	return sortedIDs(chosen), nil
}

func parseTopicPartitions(given string) (topic string, partitions []int32, err error) {
	topic, list, found := strings.Cut(given, ":")
	if found {
		for number := range strings.SplitSeq(list, ",") {
			partition, parseErr := strconv.ParseUint(number, 10, 31)
			partitions = append(partitions, int32(partition))
			err = errors.Join(err, parseErr)
		}
	}
	if err != nil || topic == "" {
		return "", nil, usagef("--topic is %q but must be TOPIC, or TOPIC:0,1,2", given)
	}
	return topic, partitions, nil
}

func (s *clientSession) commit(ctx context.Context, group string, moves []offsetMove) error {
	var offsets kadm.Offsets
	for _, m := range moves {
		offsets.Add(kadm.Offset{Topic: m.Topic, Partition: m.Partition, At: m.To, LeaderEpoch: -1})
	}
	answers, err := s.admin.CommitOffsets(ctx, group, offsets)
	if err != nil {
		return err
	}
	var refused []kadm.OffsetResponse
	answers.EachError(func(o kadm.OffsetResponse) { refused = append(refused, o) })
	if len(refused) > 0 {
		return fmt.Errorf("%d of %d offsets were not moved, such as that of %s: %w",
			len(refused), len(moves), partitionID{refused[0].Topic, refused[0].Partition}, refused[0].Err)
	}
	return nil
}

func (o offsetMoves) render(p *page) {
	t := p.table("TOPIC", "PARTITION", "FROM", "TO", "LAG")
	for _, m := range o.Moves {
		t.row(m.Topic, m.Partition, m.From, m.To, m.Lag)
	}
	p.line("%s group %s.", verbFor("altered", o.DryRun), o.Group)
}
