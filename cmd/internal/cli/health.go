package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	healthInterval = 250 * time.Millisecond
	shownSubjects  = 8
)

// health is the output of "ottla cluster health".
type health struct {
	Healthy  bool      `json:"healthy"`
	Problems []problem `json:"problems"`

	brokers, partitions, inSync int
	unchecked                   error // why the controllers and the disks were not looked at
}

type problem struct {
	Kind     string   `json:"kind"`
	Subjects []string `json:"subjects"` // node ids, directories or partitions
	Fix      string   `json:"fix,omitempty"`

	meaning string
}

func newClusterHealth(a *app) *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Check that every node is up and every partition is in sync",
		Long: `Check that every node is up and every partition is in sync.

The exit status is 0 if so, 7 if not, and 3 if no broker answers.`,
		Example: `  ottla cluster health
  ottla cluster health --wait 5m    # between the steps of a rolling restart`,
		Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := a.target.resolve(cmd)
			if err != nil {
				return err
			}
			h, err := r.awaitHealth(cmd, wait)
			if err != nil {
				return err
			}
			if h.unchecked != nil {
				warn(cmd, "the controllers and the disks were not checked: %v", h.unchecked)
			}
			if !h.Healthy {
				err = failf(exitUnhealthy, "the cluster is not healthy")
			}
			return errors.Join(err, a.format.print(cmd.OutOrStdout(), h))
		},
	}
	cmd.Flags().DurationVar(&wait, "wait", 0, "keep checking for up to `DURATION`, until the cluster is there and healthy")
	return cmd
}

func (r *resolvedTarget) awaitHealth(cmd *cobra.Command, wait time.Duration) (*health, error) {
	var bar *progress
	defer func() { bar.end() }()
	for deadline := time.Now().Add(wait); ; {
		h, err := r.checkHealth(cmd)
		if err == nil && h.Healthy || time.Now().After(deadline) || ExitCode(err) == exitDenied {
			return h, err
		}
		if bar == nil {
			bar = newProgress(cmd.ErrOrStderr(), "waiting for a broker", unknownTotal, inItems)
		}
		if err == nil {
			bar.relabel(fmt.Sprintf("waiting: %s; partitions in sync, of %d", h.Problems[0].Kind, h.partitions))
			bar.set(int64(h.inSync))
		}
		select {
		case <-time.After(healthInterval):
		case <-cmd.Context().Done():
			return nil, errInterrupted
		}
	}
}

func (r *resolvedTarget) checkHealth(cmd *cobra.Command) (*health, error) {
	s, err := r.open(cmd)
	if err != nil {
		return nil, err
	}
	defer s.close()
	ctx, cancel := context.WithTimeout(cmd.Context(), s.timeout)
	defer cancel()
	c, err := s.describeCluster(ctx)
	if err != nil {
		return nil, s.explain(err)
	}
	h := &health{Problems: []problem{}, brokers: len(c.Brokers), partitions: c.Partitions}
	h.noteDisks(s.diskFaults(ctx, c)) // these come first, since they may cause the other problems
	h.noteLost(c.lostPartitions())
	h.checkNodes(c)
	h.checkPartitions(ctx, s, c.topics)
	if cmd.Context().Err() != nil {
		// An interrupt makes requests fail, and those failures are not the cluster's problems.
		return nil, errInterrupted
	}
	h.Healthy = len(h.Problems) == 0
	return h, nil
}

// note adds subjects to the problem of the given kind, and creates that problem if it is new.
func (h *health) note(kind, meaning string, subjects ...string) {
	i := slices.IndexFunc(h.Problems, func(p problem) bool { return p.Kind == kind })
	if i < 0 {
		i = len(h.Problems)
		h.Problems = append(h.Problems, problem{Kind: kind, Subjects: []string{}, meaning: meaning})
	}
	h.Problems[i].Subjects = append(h.Problems[i].Subjects, subjects...)
}

func (h *health) checkNodes(c *clusterStatus) {
	if exitCodeFor(c.quorumErr) == exitDenied {
		h.unchecked = c.quorumErr
	} else if c.quorumErr != nil {
		h.note("no_controller", "no controller answers, so nothing can fail over")
	}
	for _, voter := range c.Controllers {
		if voter.State == "down" {
			h.note("controller_down", "the quorum can lose fewer others", fmt.Sprint(voter.ID))
		}
	}
	for _, b := range c.Brokers {
		_, answered := c.dirs[b.ID]
		if b.State == "down" {
			h.note("broker_down", "it is registered and does not serve", fmt.Sprint(b.ID))
		} else if !answered && exitCodeFor(c.dirsErr) != exitDenied {
			h.note("broker_unreachable", "it does not answer from here; see ottla doctor", fmt.Sprint(b.ID))
		}
	}
}

func (h *health) checkPartitions(ctx context.Context, s *clientSession, topics kadm.TopicDetails) {
	var underReplicated []kadm.PartitionDetail
	var affected []string
	adding := s.reassignments(ctx, topics)
	for _, topic := range topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			switch {
			case p.Leader < 0:
				h.note("no_leader", "it cannot be read or written", partitionID{p.Topic, p.Partition}.String())
			case slices.ContainsFunc(p.Replicas, func(id int32) bool {
				return !slices.Contains(p.ISR, id) && !slices.Contains(adding[p.Topic][p.Partition].AddingReplicas, id)
			}):
				underReplicated = append(underReplicated, p)
				affected = append(affected, p.Topic)
			default:
				h.inSync++
			}
		}
	}
	minISR := s.minISRs(ctx, slices.Compact(affected))
	for _, p := range underReplicated {
		if name := (partitionID{p.Topic, p.Partition}).String(); len(p.ISR) < minISR[p.Topic] {
			h.note("under_min_isr", "writes with acks=all fail", name)
		} else {
			h.note("under_replicated", "a replica is behind or away", name)
		}
	}
}

// reassignments returns the reassignments in progress, if the user may see them. A replica that one of
// them is still adding does not make its partition under-replicated.
func (s *clientSession) reassignments(ctx context.Context, topics kadm.TopicDetails) kadm.ListPartitionReassignmentsResponses {
	var behind kadm.TopicsSet
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if len(p.ISR) < len(p.Replicas) {
			behind.Add(p.Topic, p.Partition)
		}
	})
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	moving, _ := s.admin.ListPartitionReassignments(ctx, behind)
	return moving
}

// minISRs returns the min.insync.replicas of those topics whose settings the user may see.
func (s *clientSession) minISRs(ctx context.Context, topics []string) map[string]int {
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	described, _ := s.admin.DescribeTopicConfigs(ctx, topics...)
	minISR := make(map[string]int)
	for _, topic := range described {
		for _, setting := range topic.Configs {
			if setting.Key == "min.insync.replicas" {
				minISR[topic.Name], _ = strconv.Atoi(setting.MaybeValue())
			}
		}
	}
	return minISR
}

func (h *health) render(p *page) {
	if h.Healthy {
		p.line("Healthy: %s up, %s in sync.", countOf(h.brokers, "broker"), countOf(h.partitions, "partition"))
		return
	}
	t := p.table("PROBLEM", "MEANING", "WHERE")
	for _, found := range h.Problems {
		where := strings.Join(found.Subjects[:min(len(found.Subjects), shownSubjects)], ", ")
		if more := len(found.Subjects) - shownSubjects; more > 0 {
			where += fmt.Sprintf(" and %d more", more)
		}
		t.row(found.Kind, found.meaning, where)
	}
	for _, found := range h.Problems {
		if found.Fix != "" {
			p.line("To fix %s: %s.", found.Kind, found.Fix)
		}
	}
}
