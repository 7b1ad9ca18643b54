package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

func newClusterAcceptLoss(a *app) *cobra.Command {
	var l acceptedLoss
	cmd := &cobra.Command{
		Use:   "accept-loss [TOPIC...]",
		Short: "Give up the records of logs that are missing, and bring their partitions back",
		Long: `Give up the records of logs that are missing, and bring their partitions back.

A partition stays offline when a broker starts without its log and no other replica can be shown to
be complete. If the volume is only not mounted, stop the broker, mount it and start it again instead.

Otherwise this command elects the most complete replica that is running, or else starts the partition
empty. Offsets are then used again, so reset the groups that read it. Without a TOPIC it takes every
partition that "ottla cluster health" lists as log_missing, and no other. It leaves out those with a
replica on a broker that is down, since that replica may be complete.`,
		Example: `  ottla cluster accept-loss --dry-run
  ottla cluster accept-loss orders`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.run(l.run),
	}
	cmd.Flags().BoolVar(&l.DryRun, "dry-run", false, "list the partitions, and change nothing")
	cmd.Flags().BoolVar(&l.force, "force", false, "also give up the records on brokers that are down")
	return cmd
}

// An acceptedLoss is what "ottla cluster accept-loss" did, or would do.
type acceptedLoss struct {
	DryRun     bool            `json:"dry_run"`
	Partitions []lostPartition `json:"partitions"`

	force bool
}

// A lostPartition has no leader, and has a replica on a running broker that lacks the log.
type lostPartition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	MissingOn []int32 `json:"missing_on"`
	Down      []int32 `json:"down"` // the brokers that have one of its replicas and are not running
	Error     string  `json:"error,omitempty"`
}

// lostPartitions lists the partitions that are offline because a log is missing, sorted by topic and
// number.
func (c *clusterStatus) lostPartitions() []lostPartition {
	lost := []lostPartition{}
	for _, topic := range c.topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			if p.Leader >= 0 {
				continue
			}
			missingOn := slices.DeleteFunc(slices.Clone(p.OfflineReplicas), func(id int32) bool { return !c.lacksLog(id, p) })
			if len(missingOn) > 0 {
				down := slices.DeleteFunc(slices.Clone(p.Replicas), c.isUp)
				lost = append(lost, lostPartition{Topic: p.Topic, Partition: p.Partition, MissingOn: missingOn, Down: down})
			}
		}
	}
	return lost
}

func (c *clusterStatus) isUp(broker int32) bool {
	return slices.ContainsFunc(c.Brokers, func(b *brokerStatus) bool { return b.ID == broker && b.State == "up" })
}

// lacksLog reports whether a broker certainly has no log of p. It returns false for a broker that did not
// answer or has a failed directory, since the log may be there.
func (c *clusterStatus) lacksLog(broker int32, p kadm.PartitionDetail) bool {
	dirs, answered := c.dirs[broker]
	for _, dir := range dirs {
		if _, found := dir.Topics[p.Topic][p.Partition]; found || dir.Err != nil {
			return false
		}
	}
	return answered
}

func (h *health) noteLost(lost []lostPartition) {
	found := problem{
		Kind: "log_missing", meaning: "a broker started without the log, so the partition stays offline",
		Fix: "start any broker that is down. If a volume is not mounted, stop its broker, mount it and start it. " +
			"If the records are gone for good, run ottla cluster accept-loss",
	}
	for _, p := range lost {
		for _, id := range p.MissingOn {
			found.Subjects = append(found.Subjects, fmt.Sprintf("%d:%s", id, partitionID{p.Topic, p.Partition}))
		}
	}
	if len(found.Subjects) > 0 {
		h.Problems = append(h.Problems, found)
	}
}

func (l *acceptedLoss) run(ctx context.Context, s *clientSession, topics []string) (output, error) {
	c, err := s.describeCluster(ctx)
	if err != nil {
		return nil, err
	}
	if exitCodeFor(c.dirsErr) == exitDenied {
		return nil, c.dirsErr
	}
	for _, topic := range topics {
		if !c.topics.Has(topic) {
			return nil, failf(exitNotFound, "topic %q does not exist; see ottla topic list", topic)
		}
	}
	l.Partitions = slices.DeleteFunc(c.lostPartitions(), func(p lostPartition) bool {
		return len(topics) > 0 && !slices.Contains(topics, p.Topic)
	})
	var chosen kadm.TopicsSet
	for i, p := range l.Partitions {
		if len(p.Down) > 0 && !l.force {
			l.Partitions[i].Error = fmt.Sprintf("broker %d may have its records: start it, or use --force", p.Down[0])
		} else {
			chosen.Add(p.Topic, p.Partition)
		}
	}
	var results kadm.ElectLeadersResults
	if len(chosen) > 0 && !l.DryRun { // an empty set would mean every partition
		results, err = s.admin.ElectLeaders(ctx, kadm.ElectLiveReplica, chosen)
		if err != nil {
			return nil, err
		}
	}
	for i, p := range l.Partitions {
		if result := results[p.Topic][p.Partition]; result.Err != nil {
			l.Partitions[i].Error = result.Err.Error()
		}
	}
	if slices.ContainsFunc(l.Partitions, func(p lostPartition) bool { return p.Error != "" }) {
		return l, errors.New("some partitions stay offline")
	}
	return l, nil
}

func (l *acceptedLoss) render(p *page) {
	if len(l.Partitions) == 0 {
		p.line("No partition is waiting for a missing log.")
		return
	}
	t := p.table("PARTITION", "MISSING ON", "RESULT")
	for _, lost := range l.Partitions {
		result := "has a leader again"
		if lost.Error != "" {
			result = lost.Error
		} else if l.DryRun {
			result = "would get a leader"
		}
		t.row(partitionID{lost.Topic, lost.Partition}.String(), strings.Trim(fmt.Sprint(lost.MissingOn), "[]"), result)
	}
	p.line("A partition that lost records uses their offsets again. Reset the groups that read it with ottla group reset-offsets.")
}
