package api

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A few bytes in a DescribeConfigs request ask for kilobytes of response, so the descriptions are
// limited.
const (
	// One request gets a description for each topic and for each group that has settings, and this many
	// more.
	maxSpareDescriptions = 1000
	// At most this many of them may be of brokers, whose descriptions are ten times as large.
	maxBrokerDescriptions = 100
)

// describeConfigs serves key 32. A node describes topics, the cluster's defaults and itself;
// clients send a question about another broker to that broker.
func describeConfigs(c *call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	image := c.image()
	cfg := c.Config.WithDynamic(image.ClusterSettings(), image.BrokerSettings(c.Config.NodeID)).
		InClusterOf(len(image.Brokers()))
	remaining := maxDescriptions(image)
	brokers := 0
	// Most topics have the same settings. They share one description, to save memory.
	described := make(map[string][]kmsg.DescribeConfigsResponseResourceConfig)

	resp := kmsg.NewPtrDescribeConfigsResponse()
	for _, r := range req.Resources {
		out := kmsg.NewDescribeConfigsResponseResource()
		out.ResourceType, out.ResourceName = r.ResourceType, r.ResourceName
		if r.ResourceType == kmsg.ConfigResourceTypeBroker {
			brokers++
		}
		var entries []config.Entry
		var code *kerr.Error
		var message string
		key := descriptionCacheKey(image, r)
		switch {
		case remaining <= 0 || r.ResourceType == kmsg.ConfigResourceTypeBroker && brokers > maxBrokerDescriptions:
			code, message = kerr.InvalidRequest, "the request repeats its resources too often"
		case described[key] != nil:
			out.Configs = described[key]
		default:
			entries, code, message = describeResource(cfg, image, r.ResourceType, r.ResourceName)
		}
		out.ErrorMessage = &message
		if code != nil {
			out.ErrorCode = code.Code
		} else if len(entries)+len(out.Configs) > 0 {
			remaining--
		}
		if len(r.ConfigNames) == 0 {
			out.Configs = slices.Grow(out.Configs, len(entries))
		}
		for _, e := range entries {
			// Kafka reads an empty filter as no filter, like a null one.
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, e.Name) {
				out.Configs = append(out.Configs, wireConfig(req, r.ResourceType, e))
			}
		}
		if key != "" && code == nil {
			described[key] = out.Configs
		}
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

func maxDescriptions(image *metadata.Image) int {
	return image.TopicCount() + image.ConfiguredGroupCount() + maxSpareDescriptions
}

// descriptionCacheKey returns a key that is equal for topics with equal descriptions. It returns "" for
// any resource that is not an existing topic.
func descriptionCacheKey(image *metadata.Image, r kmsg.DescribeConfigsRequestResource) string {
	topic := image.Topic(r.ResourceName)
	if r.ResourceType != kmsg.ConfigResourceTypeTopic || topic == nil {
		return ""
	}
	return fmt.Sprintf("%d %q %q", topic.Partition(0).MinISR, topic.Settings, r.ConfigNames)
}

func describeResource(
	cfg *config.Config, image *metadata.Image, kind kmsg.ConfigResourceType, name string,
) (entries []config.Entry, code *kerr.Error, message string) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		if err := metadata.CheckTopicName(name); err != nil {
			return nil, kerr.InvalidTopicException, err.Error()
		}
		topic := image.Topic(name)
		if topic == nil {
			return nil, kerr.UnknownTopicOrPartition, fmt.Sprintf("there is no topic %q", name)
		}
		return config.InEffectAt(image.Level(), describeTopicConfigs(cfg, topic)), nil, ""

	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		isBroker := kind == kmsg.ConfigResourceTypeBroker
		if isBroker && name == "" {
			return cfg.DescribeCluster(), nil, ""
		}
		if id, err := strconv.ParseInt(name, 10, 32); err != nil || int32(id) != cfg.NodeID {
			return nil, kerr.InvalidRequest,
				fmt.Sprintf("this is node %d, and cannot describe node %.20q", cfg.NodeID, name)
		}
		if isBroker {
			return cfg.DescribeBroker(), nil, ""
		}
		return nil, nil, "" // there are no loggers to tune

	case kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigResourceTypeClientMetrics:
		if name == "" {
			return nil, kerr.InvalidRequest, "the resource needs a name"
		}
		if kind == kmsg.ConfigResourceTypeGroupConfig {
			return cfg.DescribeGroup(image.GroupSettings(name)), nil, ""
		}
		return nil, nil, "" // subscriptions to client metrics have no settings
	}
	return nil, kerr.InvalidRequest, fmt.Sprintf("there is no resource type %d", int8(kind))
}

// describeTopicConfigs describes a topic's settings. The default of min.insync.replicas depends on the
// topic's replication factor, so it reports the value in effect. A tool that writes that value back then
// changes nothing.
func describeTopicConfigs(cfg *config.Config, topic *metadata.Topic) []config.Entry {
	entries := cfg.DescribeTopic(topic.Settings)
	minISR := strconv.Itoa(topic.Partition(0).MinISR)
	for i, e := range entries {
		// For this setting only the controllers' static configuration has an effect, not a broker's own.
		ignored := e.Source == kmsg.ConfigSourceStaticBrokerConfig && !cfg.IsController
		if e.Name == "min.insync.replicas" && (e.Source == kmsg.ConfigSourceDefaultConfig || ignored) {
			entries[i].Value = &minISR
			entries[i].Synonyms = []config.Synonym{{Name: e.Name, Value: minISR, Source: e.Source}}
		}
	}
	return entries
}

func wireConfig(
	req *kmsg.DescribeConfigsRequest, kind kmsg.ConfigResourceType, e config.Entry,
) kmsg.DescribeConfigsResponseResourceConfig {
	// The result points to copies of e's texts, so that it does not keep all of e alive.
	out := kmsg.NewDescribeConfigsResponseResourceConfig()
	out.Name, out.Value, out.ConfigType = e.Name, e.Value, e.Type
	out.Source, out.ReadOnly, out.IsSensitive = e.Source, e.ReadOnly, e.Sensitive
	// Version 0 has no source. To its clients a topic's default is whatever the topic inherits.
	out.IsDefault = e.Source == kmsg.ConfigSourceDefaultConfig ||
		kind == kmsg.ConfigResourceTypeTopic && e.Source != kmsg.ConfigSourceDynamicTopicConfig
	if req.IncludeDocumentation && e.Doc != "" {
		out.Documentation = new(e.Doc)
	}
	if !req.IncludeSynonyms {
		return out
	}
	for _, s := range e.Synonyms {
		synonym := kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: s.Name, Source: s.Source}
		if !e.Sensitive {
			synonym.Value = new(s.Value)
		}
		out.ConfigSynonyms = append(out.ConfigSynonyms, synonym)
	}
	return out
}

func authorizeDescribeConfigs(
	c *call, req *kmsg.DescribeConfigsRequest, serve func() *kmsg.DescribeConfigsResponse,
) *kmsg.DescribeConfigsResponse {
	refused := removeRefused(&req.Resources, func(r kmsg.DescribeConfigsRequestResource) *kmsg.DescribeConfigsResponseResource {
		answer := c.refuseConfigs(acl.DescribeConfigs, r.ResourceType, r.ResourceName)
		if answer == nil {
			return nil
		}
		return &kmsg.DescribeConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName,
			ErrorCode: answer.ErrorCode, ErrorMessage: answer.ErrorMessage,
		}
	})
	resp := serve()
	resp.Resources = append(resp.Resources, refused...)
	return resp
}
