package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ottla-dev/ottla/protocol"
)

type groupDescription struct {
	membership
	Lag     *int64         `json:"lag"` // nil unless the lag of every partition is known
	Offsets []partitionLag `json:"offsets"`
	// Rebalances is nil if the coordinator did not give them.
	Rebalances []protocol.Rebalance `json:"rebalances"`
}

type partitionLag struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Committed *int64  `json:"committed"`
	EndOffset *int64  `json:"end_offset"`
	Lag       *int64  `json:"lag"`
	Member    *string `json:"member"`
}

func newGroupDescribe(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "describe GROUP",
		Short: "Show a group's lag, members and last rebalances",
		Example: `  ottla group describe billing
  ottla group describe billing --output json | jq .lag`,
		Args: argCount(1, 1), ValidArgsFunction: a.complete((*clientSession).groupNames),
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			m, err := s.membership(ctx, args[0])
			if err != nil {
				return nil, groupError(args[0], err)
			}
			d := groupDescription{membership: m}
			d.Offsets, err = s.lags(ctx, m)
			if err != nil {
				return nil, groupError(m.Name, err)
			}
			d.Lag = totalLag(d.Offsets)
			s.warnOfCommitsPastEnd(d.Offsets)
			d.Rebalances, err = s.rebalances(ctx, m)
			if err != nil {
				warn(s.cmd, "the rebalances are not shown: %v", err)
			}
			return d, nil
		}),
	}
}

// lags returns a row for each partition in which the group has an offset or an assignment. For a group of
// consumers it adds the other partitions of those topics, and the partitions of the subscribed topics.
func (s *clientSession) lags(ctx context.Context, m membership) ([]partitionLag, error) {
	// Read the committed offsets before the end offsets. In the other order, a commit made in between
	// could seem to be past the end.
	offsets, err := s.committedOffsets(ctx, m.Name)
	if err != nil {
		return nil, err
	}
	owners := make(map[partitionID]*string)
	for id := range offsets {
		owners[id] = nil
	}
	for _, one := range m.Members {
		for topic, partitions := range one.Assignment {
			for _, partition := range partitions {
				owners[partitionID{topic, partition}] = &one.ID
			}
		}
	}
	names := slices.Clone(m.subscribed)
	for id := range owners {
		names = append(names, id.topic)
	}
	slices.Sort(names)
	topics := s.visibleTopics(ctx, slices.Compact(names))
	if m.ofConsumers {
		topics.EachPartition(func(p kadm.PartitionDetail) {
			id := partitionID{p.Topic, p.Partition}
			if _, listed := owners[id]; !listed {
				owners[id] = nil
			}
		})
	}
	ranges := s.knownRanges(ctx, topics)

	rows := []partitionLag{}
	for _, id := range sortedIDs(owners) {
		row := partitionLag{Topic: id.topic, Partition: id.partition, Member: owners[id]}
		if offset, ok := offsets[id]; ok {
			row.Committed = &offset
		}
		if bounds, ok := ranges[id]; ok {
			row.EndOffset, row.Lag = &bounds.end, lagIn(bounds, row.Committed)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// lagIn returns a group's lag in one partition. Without a committed offset, the lag is all that the
// partition holds. A commit past the end does not show what was read, so the result is then nil.
func lagIn(bounds offsetRange, committed *int64) *int64 {
	switch {
	case committed == nil:
		return new(bounds.end - bounds.start)
	case *committed > bounds.end:
		return nil
	}
	return new(bounds.end - *committed)
}

func (s *clientSession) warnOfCommitsPastEnd(rows []partitionLag) {
	past := slices.DeleteFunc(slices.Clone(rows), func(row partitionLag) bool { return row.EndOffset == nil || row.Lag != nil })
	if len(past) > 0 {
		warn(s.cmd, "the group has committed past the end of %s, such as %s, and would skip the records up to there: "+
			"records were lost, or the commit is wrong; see ottla group reset-offsets",
			countOf(len(past), "partition"), partitionID{past[0].Topic, past[0].Partition})
	}
}

// visibleTopics describes those of the topics that the user may see. One denied topic fails the request
// for all of them, so after an error it asks for each topic separately.
func (s *clientSession) visibleTopics(ctx context.Context, topics []string) kadm.TopicDetails {
	if len(topics) == 0 {
		return nil
	}
	if all, err := s.admin.Metadata(ctx, topics...); err == nil {
		return all.Topics
	}
	visible := kadm.TopicDetails{}
	for _, name := range topics {
		if topic, err := s.topic(ctx, name); err != nil {
			warn(s.cmd, "some offsets are not known: %v", err)
		} else {
			visible[name] = topic
		}
	}
	return visible
}

// totalLag sums the rows. It returns nil if any lag is unknown, and also if there are no rows, because we
// then do not know what the group should read.
func totalLag(rows []partitionLag) *int64 {
	if len(rows) == 0 {
		return nil
	}
	var total int64
	for _, row := range rows {
		if row.Lag == nil {
			return nil
		}
		total += *row.Lag
	}
	return &total
}

func (d groupDescription) render(p *page) {
	f := p.fields()
	f.row("Group:", d.Name)
	f.row("State:", d.State)
	f.row("Protocol:", d.Protocol)
	f.row("Assignor:", d.Assignor)
	f.row("Coordinator:", d.Coordinator)
	f.row("Lag:", d.Lag)

	if len(d.Offsets) > 0 {
		t := p.table("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER")
		for _, o := range d.Offsets {
			t.row(o.Topic, o.Partition, o.Committed, o.EndOffset, o.Lag, o.Member)
		}
	}
	if len(d.Members) > 0 {
		t := p.table("MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS")
		for _, m := range d.Members {
			var partitions int
			for _, assigned := range m.Assignment {
				partitions += len(assigned)
			}
			t.row(m.ID, m.InstanceID, m.ClientID, m.Host, partitions)
		}
	}
	if len(d.Rebalances) > 0 {
		renderRebalances(p, d.Rebalances)
	}
}
