package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type topicDescription struct {
	Name       string                 `json:"name"`
	ID         string                 `json:"id"`
	Internal   bool                   `json:"internal"`
	Settings   []topicSetting         `json:"settings"`
	Partitions []partitionDescription `json:"partitions"`
}

type topicSetting struct {
	Name   string  `json:"name"`
	Value  *string `json:"value"`
	Source string  `json:"source"` // topic, broker or default
}

type partitionDescription struct {
	Partition   int32   `json:"partition"`
	Leader      *int32  `json:"leader"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	StartOffset *int64  `json:"start_offset"`
	EndOffset   *int64  `json:"end_offset"`
	Bytes       *int64  `json:"bytes"` // of the leader's copy
}

func newTopicDescribe(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     "describe TOPIC",
		Short:   "Show a topic's partitions, offsets, sizes and settings",
		Example: "  ottla topic describe orders\n  ottla topic describe orders --all-settings",
		Args:    argCount(1, 1), ValidArgsFunction: a.complete((*clientSession).topicNames),
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			topic, err := s.topic(ctx, args[0])
			if err != nil {
				return nil, err
			}
			settings, err := s.topicSettings(ctx, topic.Topic)
			if exitCodeFor(err) == exitDenied {
				warn(s.cmd, "the settings are not shown: %v", err)
			} else if err != nil {
				return nil, err
			}
			return topicDescription{
				Name: topic.Topic, ID: protocol.FormatUUID(topic.ID), Internal: topic.IsInternal,
				Settings:   nonNil(slices.DeleteFunc(settings, func(s topicSetting) bool { return !all && s.Source == "default" })),
				Partitions: s.describePartitions(ctx, topic),
			}, nil
		}),
	}
	cmd.Flags().BoolVar(&all, "all-settings", false, "include the settings that have their default value")
	return cmd
}

func (s *clientSession) topicSettings(ctx context.Context, topic string) ([]topicSetting, error) {
	described, err := s.admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	resource, err := described.On(topic, func(r *kadm.ResourceConfig) error { return brokerError(r.Err, r.ErrMessage) })
	var settings []topicSetting
	for _, c := range resource.Configs {
		source := "broker"
		switch c.Source {
		case kmsg.ConfigSourceDynamicTopicConfig:
			source = "topic"
		case kmsg.ConfigSourceDefaultConfig:
			source = "default"
		}
		settings = append(settings, topicSetting{c.Key, c.Value, source})
	}
	slices.SortFunc(settings, func(a, b topicSetting) int { return strings.Compare(a.Name, b.Name) })
	return settings, err
}

func (s *clientSession) describePartitions(ctx context.Context, topic kadm.TopicDetail) []partitionDescription {
	topics := kadm.TopicDetails{topic.Topic: topic}
	ranges := s.knownRanges(ctx, topics)

	// Sizes need the right to describe the cluster, which many users of a topic lack.
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	dirs, _ := s.admin.DescribeAllLogDirs(ctx, topics.TopicsSet())

	var described []partitionDescription
	for _, p := range topic.Partitions.Sorted() {
		d := partitionDescription{Partition: p.Partition, Replicas: nonNil(p.Replicas), ISR: nonNil(p.ISR)}
		if p.Leader >= 0 {
			d.Leader = &p.Leader
		}
		if bounds, known := ranges[partitionID{p.Topic, p.Partition}]; known {
			d.StartOffset, d.EndOffset = &bounds.start, &bounds.end
		}
		if stored, known := dirs[p.Leader].LookupPartition(p.Topic, p.Partition); known {
			d.Bytes = &stored.Size
		}
		described = append(described, d)
	}
	return described
}

func (d topicDescription) render(p *page) {
	f := p.fields()
	f.row("Topic:", d.Name)
	f.row("ID:", d.ID)
	f.row("Partitions:", len(d.Partitions))

	t := p.table("PARTITION", "LEADER", "REPLICAS", "ISR", "START", "END", "SIZE")
	for _, part := range d.Partitions {
		t.row(part.Partition, part.Leader, part.Replicas, part.ISR, part.StartOffset, part.EndOffset,
			ifKnown(part.Bytes, formatBytes))
	}
	if len(d.Settings) > 0 {
		t = p.table("SETTING", "VALUE", "SOURCE")
		for _, s := range d.Settings {
			t.row(s.Name, s.Value, s.Source)
		}
	}
}
