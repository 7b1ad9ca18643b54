package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func newGroupCommand(a *app) *cobra.Command {
	return newParentCommand("group", "List, describe, rewind and delete consumer groups",
		newGroupList(a), newGroupDescribe(a), newGroupReset(a), newGroupDelete(a))
}

func (s *clientSession) groupNames(ctx context.Context) ([]string, error) {
	groups, err := s.admin.ListGroups(ctx)
	return groups.Groups(), err
}

type groupList []listedGroup

type listedGroup struct {
	Name        string `json:"name"`
	Protocol    string `json:"protocol"` // classic or consumer
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
}

func (l groupList) render(p *page) {
	t := p.table("GROUP", "PROTOCOL", "STATE", "COORDINATOR")
	for _, g := range l {
		t.row(g.Name, g.Protocol, g.State, g.Coordinator)
	}
}

func newGroupList(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short:   "List groups",
		Example: "  ottla group list",
		Args:    argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			groups, err := s.admin.ListGroups(ctx)
			if err != nil && len(groups) == 0 {
				return nil, err
			} else if err != nil {
				err = fmt.Errorf("some groups may be missing: %w", err)
			}
			list := groupList{}
			for _, g := range groups.Sorted() {
				list = append(list, listedGroup{g.Group, strings.ToLower(g.GroupType), g.State, g.Coordinator})
			}
			return list, err
		}),
	}
}

// A membership describes a group and its members, under either group protocol. It has no offsets.
type membership struct {
	listedGroup
	Assignor string   `json:"assignor"`
	Members  []member `json:"members"`

	coordinatorAddress string
	// ofConsumers is set if the group's members are, or were, consumers that subscribe to topics. Such a
	// group is expected to read every partition of its topics.
	ofConsumers bool
	subscribed  []string
}

type member struct {
	ID         string             `json:"id"`
	InstanceID *string            `json:"instance_id"`
	ClientID   string             `json:"client_id"`
	Host       string             `json:"host"`
	Assignment map[string][]int32 `json:"assignment"`
}

// membership describes a group. It tries DescribeGroups first, and ConsumerGroupDescribe if there is no
// classic group of that name.
func (s *clientSession) membership(ctx context.Context, name string) (membership, error) {
	described, err := s.admin.DescribeGroups(ctx, name)
	if err != nil {
		return membership{}, err
	}
	g := described[name]
	m := membership{
		listedGroup: listedGroup{name, "classic", g.State, g.Coordinator.NodeID}, Assignor: g.Protocol,
		Members: []member{}, coordinatorAddress: addressOf(g.Coordinator.Host, g.Coordinator.Port),
	}
	if g.State == "Dead" || hasErrorCode(g.Err, kerr.GroupIDNotFound) {
		return m, s.describeConsumers(ctx, &m)
	}
	m.ofConsumers = g.ProtocolType == "consumer"
	for _, one := range g.Members {
		if joined, isConsumer := one.Join.AsConsumer(); isConsumer {
			m.subscribed = append(m.subscribed, joined.Topics...)
		}
		assignment := make(map[string][]int32)
		if assigned, isConsumer := one.Assigned.AsConsumer(); isConsumer {
			for _, topic := range assigned.Topics {
				assignment[topic.Topic] = nonNil(topic.Partitions)
			}
		}
		m.Members = append(m.Members,
			member{one.MemberID, one.InstanceID, one.ClientID, strings.TrimPrefix(one.ClientHost, "/"), assignment})
	}
	return m, brokerError(g.Err, g.ErrMessage)
}

// describeConsumers fills in a group that uses the consumer protocol (KIP-848).
func (s *clientSession) describeConsumers(ctx context.Context, m *membership) error {
	described, err := s.admin.DescribeConsumerGroups(ctx, m.Name)
	if err != nil {
		if versions, _ := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, s.client); versions != nil &&
			!kversion.FromApiVersionsResponse(versions).HasKey(kmsg.ConsumerGroupDescribe.Int16()) {
			return kerr.GroupIDNotFound // an old Kafka has no such groups
		}
		return err
	}
	g := described[m.Name]
	m.Protocol, m.State, m.Assignor = "consumer", g.State, g.AssignorName
	m.ofConsumers = true
	for _, one := range g.Members {
		m.subscribed = append(m.subscribed, one.SubscribedTopics...)
		assignment := make(map[string][]int32)
		for _, topic := range one.Assignment.Sorted() {
			assignment[topic.Topic] = nonNil(topic.Partitions)
		}
		m.Members = append(m.Members,
			member{one.MemberID, one.InstanceID, one.ClientID, strings.TrimPrefix(one.ClientHost, "/"), assignment})
	}
	return g.Err
}

func groupError(name string, err error) error {
	if hasErrorCode(err, kerr.GroupIDNotFound) {
		return failf(exitNotFound, "group %q does not exist", name)
	}
	return fmt.Errorf("group %q: %w", name, err)
}

// checkIdle returns an error if the group has members.
func (m membership) checkIdle() error {
	if len(m.Members) == 0 {
		return nil
	}
	return fmt.Errorf("it has %s, such as %s on %s: stop its consumers first",
		countOf(len(m.Members), "member"), m.Members[0].ClientID, m.Members[0].Host)
}

// committedOffsets returns a group's committed offsets.
func (s *clientSession) committedOffsets(ctx context.Context, group string) (map[partitionID]int64, error) {
	fetched, err := s.admin.FetchOffsets(ctx, group)
	offsets := make(map[partitionID]int64)
	fetched.Each(func(o kadm.OffsetResponse) {
		if o.Err == nil && o.At >= 0 {
			offsets[partitionID{o.Topic, o.Partition}] = o.At
		}
	})
	return offsets, errors.Join(err, fetched.Error())
}

func newGroupDelete(a *app) *cobra.Command {
	var ifExists, dryRun bool
	cmd := &cobra.Command{
		Use:     "delete GROUP...",
		Short:   "Delete groups that have no members, with their offsets",
		Example: "  ottla group delete billing --dry-run",
		Args:    argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).groupNames),
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			results := &outcomes{kind: "group", DryRun: dryRun}
			for _, name := range distinct(args) {
				detail, err := s.deleteGroup(ctx, name, dryRun)
				if ifExists && hasErrorCode(err, kerr.GroupIDNotFound) {
					results.add(name, "unchanged", "it does not exist")
				} else {
					results.record(name, "deleted", detail, err)
				}
			}
			return results.done()
		}),
	}
	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a group does not exist")
	registerDryRun(cmd, &dryRun)
	return cmd
}

// deleteGroup deletes a group that has no members. A dry run instead says how many offsets would be lost.
func (s *clientSession) deleteGroup(ctx context.Context, name string, dryRun bool) (string, error) {
	m, err := s.membership(ctx, name)
	if err == nil {
		err = m.checkIdle()
	}
	if err != nil {
		return "", err
	}
	if dryRun {
		offsets, err := s.committedOffsets(ctx, name)
		return countOf(len(offsets), "committed offset"), err
	}
	deleted, err := s.admin.DeleteGroup(ctx, name)
	return "", brokerError(err, deleted.ErrMessage)
}
