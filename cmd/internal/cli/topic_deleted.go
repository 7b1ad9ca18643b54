package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol"
)

// askTopics sends a request of Ottla's private API for topics to the first seed that answers.
func (s *clientSession) askTopics(ctx context.Context, req protocol.TopicsRequest) (protocol.TopicsReply, error) {
	seed, err := s.firstUsableSeed(ctx)
	if err != nil {
		return protocol.TopicsReply{}, err
	}
	return s.askTopicsAt(ctx, seed, req)
}

func (s *clientSession) askTopicsAt(
	ctx context.Context, address string, req protocol.TopicsRequest,
) (reply protocol.TopicsReply, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return reply, err
	}
	conn, _, err := s.connectDirect(ctx, address)
	if err != nil {
		return reply, failf(exitUnreachable, "%s: %w", address, err)
	}
	defer conn.close()
	body, err = conn.Call(protocol.TopicsKey, body)
	if ctx.Err() != nil {
		return reply, ctx.Err()
	} else if err != nil {
		return reply, failf(exitUnreachable,
			"%s hung up on a request for deleted topics, and may be Kafka or an older Ottla: %w", address, err)
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, err
	}
	return reply, brokerError(kerr.ErrorForCode(reply.ErrorCode), reply.ErrorMessage)
}

// deletedNamed returns the deleted topics of a name, the oldest first. If id is not empty, it returns only
// the one with that id. If there is none, the error is UNKNOWN_TOPIC_OR_PARTITION.
func (s *clientSession) deletedNamed(ctx context.Context, name, id string) ([]protocol.DeletedTopic, error) {
	if name == "" { // an empty name would list every deleted topic
		return nil, kerr.UnknownTopicOrPartition
	}
	reply, err := s.askTopics(ctx, protocol.TopicsRequest{Action: protocol.ListDeleted, Topic: name})
	found := slices.DeleteFunc(reply.Deleted, func(t protocol.DeletedTopic) bool { return id != "" && t.ID != id })
	if err == nil && len(found) == 0 {
		err = kerr.UnknownTopicOrPartition
	}
	return found, err
}

func (s *clientSession) deletedNames(ctx context.Context) (names []string, _ error) {
	reply, err := s.askTopics(ctx, protocol.TopicsRequest{Action: protocol.ListDeleted})
	for _, t := range reply.Deleted {
		names = append(names, t.Name)
	}
	return slices.Compact(names), err
}

type deletedList []protocol.DeletedTopic

func (s *clientSession) listDeleted(ctx context.Context) (output, error) {
	reply, err := s.askTopics(ctx, protocol.TopicsRequest{Action: protocol.ListDeleted})
	if err != nil {
		return nil, err
	}
	if reply.More {
		warn(s.cmd, "only the first %d deleted topics are shown", len(reply.Deleted))
	}
	return deletedList(nonNil(reply.Deleted)), nil
}

func (l deletedList) render(p *page) {
	t := p.table("TOPIC", "ID", "PARTITIONS", "REPLICAS", "DELETED", "KEPT UNTIL")
	for _, topic := range l {
		t.row(topic.Name, topic.ID, topic.Partitions, topic.Replicas, topic.DeletedAt.Format(time.RFC3339), keptUntil(topic))
	}
}

func keptUntil(topic protocol.DeletedTopic) string {
	if topic.PurgeAt == nil {
		return "purged"
	}
	return topic.PurgeAt.Format(time.RFC3339)
}

// recordDeleted is like record, but words "not found" for a command that looks among the deleted topics.
func (o *outcomes) recordDeleted(name, status, detail string, err error) {
	if exitCodeFor(err) != exitNotFound {
		o.record(name, status, detail, err)
		return
	}
	const absent = "no such deleted topic is kept: see ottla topic list --deleted"
	o.add(name, "failed", absent)
	o.errs = append(o.errs, failf(exitNotFound, "topic %q: %s", name, absent))
}

// oneTopicPerID checks that --id, if it is given, is a topic id and comes with only one name.
func oneTopicPerID(cmd *cobra.Command, args []string) error {
	id := cmd.Flag("id")
	if _, ok := protocol.ParseUUID(id.Value.String()); id.Changed && !ok {
		return usagef("--id %q is no topic id: see ottla topic list --deleted", id.Value)
	}
	if id.Changed && len(distinct(args)) > 1 {
		return usagef("--id names one topic, and %d are given", len(args))
	}
	return nil
}

func newTopicUndelete(a *app) *cobra.Command {
	req := protocol.TopicsRequest{Action: protocol.Undelete}
	cmd := &cobra.Command{
		Use:   "undelete TOPIC...",
		Short: "Bring deleted topics back, with their records, settings and offsets",
		Long: `Bring deleted topics back, with their records, settings and their groups' offsets.

A deleted topic is kept for 24 hours, unless file.delete.delay.ms says otherwise or a disk fills up.
Of several with one name, this takes the one that was deleted last.`,
		Example: `  ottla topic undelete orders
  ottla topic undelete orders --replace    # a producer has created it again
  ottla topic undelete orders --id 6Vp1mN0GQvW7b1XcYk2t9A`,
		Args: argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).deletedNames),
		PreRunE: oneTopicPerID,
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			results := &outcomes{kind: "topic", DryRun: req.DryRun}
			for _, name := range distinct(args) {
				req.Topic = name
				detail, err := s.undeleteTopic(ctx, req)
				results.recordDeleted(name, "undeleted", detail, err)
			}
			return results.done()
		}),
	}
	cmd.Flags().StringVar(&req.ID, "id", "", "take the deleted topic with this `ID`, and not the latest")
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "first delete a topic that has taken the name")
	registerDryRun(cmd, &req.DryRun)
	return cmd
}

func (s *clientSession) undeleteTopic(ctx context.Context, req protocol.TopicsRequest) (string, error) {
	found, err := s.deletedNamed(ctx, req.Topic, req.ID)
	if err != nil {
		return "", err
	}
	latest := found[len(found)-1]
	req.ID = latest.ID
	reply, err := s.askTopics(ctx, req)
	detail := countOf(latest.Partitions, "partition") + ", deleted at " + latest.DeletedAt.Format(time.RFC3339)
	if len(found) > 1 {
		detail += fmt.Sprintf(", the latest of %d", len(found))
	}
	if reply.Replaced != "" {
		detail += ", in place of the topic with id " + reply.Replaced
	}
	return detail, err
}

// purgeFlags are the flags of "ottla topic purge".
type purgeFlags struct {
	id                    string
	all, ifExists, dryRun bool
}

func newTopicPurge(a *app) *cobra.Command {
	var p purgeFlags
	cmd := &cobra.Command{
		Use:   "purge TOPIC...",
		Short: "End deleted topics now, for good",
		Long: `End deleted topics now, for good, and free their space.

It touches only what ottla topic list --deleted shows, and never a topic that is in use.`,
		Example: "  ottla topic delete orders && ottla topic purge orders\n  ottla topic purge orders --all",
		Args:    argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).deletedNames),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if err := checkExclusive(cmd, "id", "all"); err != nil {
				return err
			}
			return oneTopicPerID(cmd, args)
		},
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			results := &outcomes{kind: "topic", DryRun: p.dryRun}
			for _, name := range distinct(args) {
				detail, err := p.run(ctx, s, name)
				if p.ifExists && hasErrorCode(err, kerr.UnknownTopicOrPartition) {
					results.add(name, "unchanged", "none is kept")
				} else {
					results.recordDeleted(name, "purged", detail, err)
				}
			}
			return results.done()
		}),
	}
	cmd.Flags().StringVar(&p.id, "id", "", "purge only the deleted topic with this `ID`")
	cmd.Flags().BoolVar(&p.all, "all", false, "purge every deleted topic of the name")
	cmd.Flags().BoolVar(&p.ifExists, "if-exists", false, "succeed if no such deleted topic is kept")
	registerDryRun(cmd, &p.dryRun)
	return cmd
}

func (p *purgeFlags) run(ctx context.Context, s *clientSession, name string) (string, error) {
	found, err := s.deletedNamed(ctx, name, p.id)
	if err != nil {
		return "", err
	}
	if len(found) > 1 && !p.all {
		return "", fmt.Errorf("%d deleted topics have that name: choose one with --id, or say --all", len(found))
	}
	for _, topic := range found {
		req := protocol.TopicsRequest{Action: protocol.Purge, Topic: name, ID: topic.ID, DryRun: p.dryRun}
		if _, err := s.askTopics(ctx, req); err != nil {
			return "", err
		}
	}
	if len(found) > 1 {
		return fmt.Sprintf("%d of that name", len(found)), nil
	}
	return "", nil
}

// undeleteHint says whether, and until when, a topic that was just deleted can be undeleted. It returns ""
// if the cluster does not say.
func (s *clientSession) undeleteHint(ctx context.Context, name string, id protocol.TopicID) string {
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	found, err := s.deletedNamed(ctx, name, id.String())
	switch {
	case err == nil:
		return "ottla topic undelete brings it back until " + keptUntil(found[0])
	case hasErrorCode(err, kerr.UnsupportedVersion):
		return "for good; after ottla cluster upgrade, deleted topics are kept for a day"
	}
	return ""
}
