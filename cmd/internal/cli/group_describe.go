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
	Lag     *int64         `json:"lag"` // nil unless that of every partition is known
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
		Args: names(1, 1), ValidArgsFunction: a.complete((*session).groupNames),
		RunE: a.run(func(ctx context.Context, s *session, args []string) (view, error) {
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

// lags has a row for each partition that the group reads: those that it has committed in or is
// assigned, and for a group of consumers all others of those topics and of its subscriptions.
func (s *session) lags(ctx context.Context, m membership) ([]partitionLag, error) {
	// The offsets are read before the ends, so that none can seem to be beyond its end.
	offsets, err := s.committed(ctx, m.Name)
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
	spans := s.knownSpans(ctx, topics)

	rows := []partitionLag{}
	for _, id := range sortedIDs(owners) {
		row := partitionLag{Topic: id.topic, Partition: id.partition, Member: owners[id]}
		if offset, ok := offsets[id]; ok {
			row.Committed = &offset
		}
		if held, ok := spans[id]; ok {
			row.EndOffset, row.Lag = &held.end, lagIn(held, row.Committed)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// lagIn counts all that a partition holds if there is no commit. A commit past the end says nothing
// of what has been read, and gives nil.
func lagIn(held span, committed *int64) *int64 {
	switch {
	case committed == nil:
		return new(held.end - held.start)
	case *committed > held.end:
		return nil
	}
	return new(held.end - *committed)
}

func (s *session) warnOfCommitsPastEnd(rows []partitionLag) {
	past := slices.DeleteFunc(slices.Clone(rows), func(row partitionLag) bool { return row.EndOffset == nil || row.Lag != nil })
	if len(past) > 0 {
		warn(s.cmd, "the group has committed past the end of %s, such as %s, and would skip the records up to there: "+
			"records were lost, or the commit is wrong; see ottla group reset-offsets",
			counted(len(past), "partition"), partitionID{past[0].Topic, past[0].Partition})
	}
}

// visibleTopics asks one by one only if it must, since a single topic that is denied fails a request
// for several.
func (s *session) visibleTopics(ctx context.Context, topics []string) kadm.TopicDetails {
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

// totalLag is nil without rows too: nobody knows what such a group has yet to read.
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
