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
	Lag     *int64         `json:"lag"` // nil if that of a partition with an offset is not known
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
			if d.Offsets, err = s.lags(ctx, m); err != nil {
				return nil, groupError(m.Name, err)
			}
			d.Lag = totalLag(d.Offsets)
			if d.Rebalances, err = s.rebalances(ctx, m); err != nil {
				warn(s.cmd, "the rebalances are not shown: %v", err)
			}
			return d, nil
		}),
	}
}

// lags has a row for each partition that the group has committed in, or is assigned.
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
	ids := sortedIDs(owners)
	spans := s.knownSpans(ctx, s.visibleTopics(ctx, ids))

	rows := []partitionLag{}
	for _, id := range ids {
		row := partitionLag{Topic: id.topic, Partition: id.partition, Member: owners[id]}
		if offset, ok := offsets[id]; ok {
			row.Committed = &offset
		}
		if held, ok := spans[id]; ok {
			row.EndOffset = &held.end
		}
		if row.Committed != nil && row.EndOffset != nil {
			row.Lag = new(max(*row.EndOffset-*row.Committed, 0))
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// visibleTopics describes the topics of sorted partitions. It asks one by one only if it must,
// since a single topic that is denied fails a request for several.
func (s *session) visibleTopics(ctx context.Context, ids []partitionID) kadm.TopicDetails {
	var topics []string
	for _, id := range ids {
		topics = append(topics, id.topic)
	}
	if topics = slices.Compact(topics); len(topics) == 0 {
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

func totalLag(rows []partitionLag) *int64 {
	var total int64
	for _, row := range rows {
		if row.Lag != nil {
			total += *row.Lag
		} else if row.Committed != nil {
			return nil
		}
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
