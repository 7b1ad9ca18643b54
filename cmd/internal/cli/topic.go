package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol"
)

func newTopicCommand(a *app) *cobra.Command {
	return newParentCommand("topic", "Create, list, describe, alter, delete and undelete topics",
		newTopicCreate(a), newTopicList(a), newTopicDescribe(a), newTopicAlter(a), newTopicDelete(a),
		newTopicUndelete(a), newTopicPurge(a))
}

func (s *clientSession) topicNames(ctx context.Context) ([]string, error) {
	topics, err := s.admin.ListTopics(ctx)
	return topics.Names(), err
}

// settingsFlag collects name=value pairs. A value may hold commas, as cleanup.policy does.
type settingsFlag map[string]*string

func (f settingsFlag) String() string { return "" }
func (f settingsFlag) Type() string   { return "name=value" }

func (f settingsFlag) Set(pair string) error {
	name, value, found := strings.Cut(pair, "=")
	if !found || name == "" {
		return errors.New("it must be name=value")
	}
	f[name] = &value
	return nil
}

func newTopicCreate(a *app) *cobra.Command {
	var partitions int32
	var replicas int16
	var ifNotExists, dryRun bool
	settings := settingsFlag{}
	cmd := &cobra.Command{
		Use:   "create TOPIC...",
		Short: "Create topics",
		Example: `  ottla topic create orders
  ottla topic create orders payments --partitions 12 --replicas 3
  ottla topic create prices --set cleanup.policy=compact --if-not-exists`,
		Args: argCount(1, unlimited), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			create := s.admin.CreateTopics
			if dryRun {
				create = s.admin.ValidateCreateTopics
			}
			const brokerDefault = -1
			if !s.cmd.Flag("partitions").Changed {
				partitions = brokerDefault
			}
			if !s.cmd.Flag("replicas").Changed {
				replicas = brokerDefault
			}
			created, err := create(ctx, partitions, replicas, settings, distinct(args)...)
			if err != nil {
				return nil, err
			}
			results := &outcomes{kind: "topic", DryRun: dryRun}
			for _, t := range created.Sorted() {
				var shape string
				if t.NumPartitions > 0 { // the broker leaves it out if the user may not describe the topic's settings
					shape = countOf(t.NumPartitions, "partition") + ", " + countOf(int(t.ReplicationFactor), "replica")
				}
				if ifNotExists && hasErrorCode(t.Err, kerr.TopicAlreadyExists) {
					results.add(t.Topic, "unchanged", "it exists")
				} else {
					results.record(t.Topic, "created", shape, brokerError(t.Err, t.ErrMessage))
				}
			}
			return results.done()
		}),
	}
	flags := cmd.Flags()
	flags.Int32VarP(&partitions, "partitions", "p", 0, "give each topic `N` partitions (default: the broker's)")
	flags.Int16VarP(&replicas, "replicas", "r", 0, "keep `N` copies of each partition (default: the broker's)")
	flags.Var(settings, "set", "give the topics a setting; may be repeated")
	flags.BoolVar(&ifNotExists, "if-not-exists", false, "leave a topic that exists as it is, and succeed")
	registerDryRun(cmd, &dryRun)
	return cmd
}

type topicList []listedTopic

type listedTopic struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	Internal   bool   `json:"internal"`
}

func (l topicList) render(p *page) {
	t := p.table("TOPIC", "PARTITIONS", "REPLICAS")
	for _, topic := range l {
		t.row(topic.Name, topic.Partitions, topic.Replicas)
	}
}

func newTopicList(a *app) *cobra.Command {
	var internal, deleted bool
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short:   "List topics",
		Example: "  ottla topic list\n  ottla topic list --deleted\n  ottla topic list --output json | jq -r '.[].name'",
		Args:    argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			if deleted {
				return s.listDeleted(ctx)
			}
			topics, err := s.admin.ListTopicsWithInternal(ctx)
			if err != nil {
				return nil, err
			}
			list := topicList{}
			for _, t := range topics.Sorted() {
				if internal || !t.IsInternal {
					list = append(list, listedTopic{t.Topic, len(t.Partitions), len(t.Partitions[0].Replicas), t.IsInternal})
				}
			}
			return list, nil
		}),
	}
	cmd.Flags().BoolVar(&internal, "internal", false, "include the broker's own topics")
	cmd.Flags().BoolVar(&deleted, "deleted", false, "list the deleted topics that can still be undeleted")
	return cmd
}

func newTopicDelete(a *app) *cobra.Command {
	var ifExists, dryRun bool
	cmd := &cobra.Command{
		Use:   "delete TOPIC...",
		Short: "Delete topics, with all their records",
		Long: `Delete topics, with all their records.

The cluster keeps a deleted topic for 24 hours: see ottla topic undelete and ottla topic purge.
With --dry-run this names the producers and groups that use each topic.`,
		Example: "  ottla topic delete orders --dry-run\n  ottla topic delete orders payments --if-exists",
		Args:    argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).topicNames),
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			results := &outcomes{kind: "topic", DryRun: dryRun}
			for _, name := range distinct(args) {
				detail, users, err := s.deleteTopic(ctx, name, dryRun)
				if ifExists && hasErrorCode(err, kerr.UnknownTopicOrPartition) {
					results.add(name, "unchanged", "it does not exist")
				} else {
					results.record(name, "deleted", detail, err)
					results.Results[len(results.Results)-1].topicUsers = users
				}
			}
			return results.done()
		}),
	}
	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a topic does not exist")
	registerDryRun(cmd, &dryRun)
	return cmd
}

// deleteTopic deletes a topic, and returns the detail for its line of output. A dry run instead returns
// the topic's size, and the producers and groups that use it.
func (s *clientSession) deleteTopic(ctx context.Context, name string, dryRun bool) (string, *topicUsers, error) {
	described, err := s.admin.Metadata(kadm.WithAuthorizedOps(ctx), name)
	if err != nil {
		return "", nil, err
	}
	topic := described.Topics[name]
	switch {
	case topic.Err != nil:
		return "", nil, topic.Err
	case topic.IsInternal:
		return "", nil, errors.New("it holds the cluster's own state, and this command does not delete it")
	case !dryRun:
		if deleted, err := s.admin.DeleteTopic(ctx, name); err != nil {
			return "", nil, brokerError(err, deleted.ErrMessage)
		}
		return s.undeleteHint(ctx, name, protocol.TopicID(topic.ID)), nil, nil
	case !slices.Contains(topic.AuthorizedOperations, kadm.OpDelete):
		return "", nil, kerr.TopicAuthorizationFailed
	}
	size := countOf(len(topic.Partitions), "partition")
	if ranges := s.knownRanges(ctx, described.Topics); len(ranges) == len(topic.Partitions) {
		var records int64
		for _, bounds := range ranges {
			records += bounds.end - bounds.start
		}
		size += ", up to " + countOf(records, "record")
	}
	return size, s.usersOf(ctx, name, described.Brokers), nil
}
