package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A resource is something that has settings.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func topicResource(name string) resource { return resource{kmsg.ConfigResourceTypeTopic, name} }

// brokerResource names one broker by its id, or the defaults of all brokers by "".
func brokerResource(id string) resource { return resource{kmsg.ConfigResourceTypeBroker, id} }

type (
	configEntry = kmsg.DescribeConfigsResponseResourceConfig
	synonym     = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

func describeConfigsRequest(r resource, names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name, ConfigNames: names},
	}}
}

func (c *client) describeConfigs(request *kmsg.DescribeConfigsRequest) kmsg.DescribeConfigsResponseResource {
	c.Helper()
	return only(c, call[*kmsg.DescribeConfigsResponse](c, request).Resources)
}

func (c *client) config(r resource, name string) configEntry {
	c.Helper()
	return only(c, c.describeConfigs(describeConfigsRequest(r, name)).Configs)
}

func (c *client) topicConfig(t topic, name string) string {
	c.Helper()
	return text(c.config(topicResource(t.name), name).Value)
}

// becomes checks the effect of a change on one setting.
func (c *client) becomes(r resource, name, value string, source kmsg.ConfigSource) {
	c.Helper()
	c.applied(name+" is "+value+" from "+source.String(), func() bool {
		entries := c.describeConfigs(describeConfigsRequest(r, name)).Configs
		return len(entries) == 1 && text(entries[0].Value) == value && entries[0].Source == source
	})
}

func TestDescribeConfigsListsATopicsOverridesAndKafkasDefaults(t *testing.T) {
	all(kmsg.DescribeConfigs).each(t, func(c *client) {
		topic := c.newTopic(1, "retention.bytes=5000000")
		reply := c.describeConfigs(describeConfigsRequest(topicResource(topic.name)))
		c.ok("describe", reply.ErrorCode)
		equal(c, "resource", resource{reply.ResourceType, reply.ResourceName}, topicResource(topic.name))
		for _, want := range []struct {
			name, value string
			kind        kmsg.ConfigType
		}{
			{"retention.bytes", "5000000", kmsg.ConfigTypeLong},
			{"cleanup.policy", "delete", kmsg.ConfigTypeList},
			{"compression.type", "producer", kmsg.ConfigTypeString},
			{"delete.retention.ms", "86400000", kmsg.ConfigTypeLong},
			{"flush.messages", "9223372036854775807", kmsg.ConfigTypeLong},
			{"flush.ms", "9223372036854775807", kmsg.ConfigTypeLong},
			{"index.interval.bytes", "4096", kmsg.ConfigTypeInt},
			{"max.compaction.lag.ms", "9223372036854775807", kmsg.ConfigTypeLong},
			{"max.message.bytes", "1048588", kmsg.ConfigTypeInt},
			{"message.timestamp.type", "CreateTime", kmsg.ConfigTypeString},
			{"min.cleanable.dirty.ratio", "0.5", kmsg.ConfigTypeDouble},
			{"min.compaction.lag.ms", "0", kmsg.ConfigTypeLong},
			{"retention.ms", "604800000", kmsg.ConfigTypeLong},
			{"segment.bytes", "1073741824", kmsg.ConfigTypeInt},
			{"segment.ms", "604800000", kmsg.ConfigTypeLong},
			{"unclean.leader.election.enable", "false", kmsg.ConfigTypeBoolean},
		} {
			got := find(c, reply.Configs, func(e configEntry) bool { return e.Name == want.name })
			source := kmsg.ConfigSourceDefaultConfig
			if want.name == "retention.bytes" {
				source = kmsg.ConfigSourceDynamicTopicConfig
			}
			equal(c, want.name, text(got.Value), want.value)
			equal(c, want.name+" source", got.Source, since(c, 1, source, -1))
			equal(c, want.name+" type", got.ConfigType, since(c, 3, want.kind, 0))
			equal(c, want.name+" flags", []bool{got.ReadOnly, got.IsSensitive}, []bool{false, false})
			equal(c, want.name+" synonyms", len(got.ConfigSynonyms), 0)
			equal(c, want.name+" documentation", got.Documentation, nil)
			if c.version == 0 { // Kafka 3.9 never sets this flag
				equal(c, want.name+" is default", got.IsDefault,
					differs(false, source == kmsg.ConfigSourceDefaultConfig))
			}
		}
		equal(c, "min.insync.replicas", c.topicConfig(topic, "min.insync.replicas"), "1")
	})
}

func TestDescribeConfigsFiltersAndExplains(t *testing.T) {
	all(kmsg.DescribeConfigs).each(t, func(c *client) {
		topic := topicResource(c.newTopic(1, "cleanup.policy=compact").name)
		request := describeConfigsRequest(topic, "cleanup.policy", "no.such.setting")
		request.IncludeSynonyms, request.IncludeDocumentation = true, true
		got := only(c, c.describeConfigs(request).Configs)
		equal(c, "synonyms", got.ConfigSynonyms, since(c, 1, []synonym{
			{Name: "cleanup.policy", Value: new("compact"), Source: kmsg.ConfigSourceDynamicTopicConfig},
			{Name: "log.cleanup.policy", Value: new("delete"), Source: kmsg.ConfigSourceDefaultConfig},
		}, nil))
		if c.version >= 3 {
			c.explained("documentation", got.Documentation)
		}
		request.Resources[0].ConfigNames = []string{}
		c.check(len(c.describeConfigs(request).Configs) > 10, "an empty filter does not list everything")
	})
}

func TestDescribeConfigsListsABrokersSettings(t *testing.T) {
	all(kmsg.DescribeConfigs).each(t, func(c *client) {
		for _, want := range []configEntry{
			{Name: "node.id", Value: new("1"), Source: kmsg.ConfigSourceStaticBrokerConfig, ReadOnly: true},
			{Name: "auto.create.topics.enable", Value: new("true"), Source: kmsg.ConfigSourceDefaultConfig, ReadOnly: true},
			{Name: "log.segment.bytes", Value: new("1073741824"), Source: kmsg.ConfigSourceDefaultConfig},
		} {
			got := c.config(brokerResource("1"), want.Name)
			equal(c, want.Name, got.Value, want.Value)
			equal(c, want.Name+" source", got.Source, since(c, 1, want.Source, -1))
			equal(c, want.Name+" is read-only", got.ReadOnly, want.ReadOnly)
		}
		for _, got := range c.describeConfigs(describeConfigsRequest(brokerResource("1"))).Configs {
			c.check(c.version == 0 || got.Source > 0, "%s has source %d, on which Java throws", got.Name, got.Source)
			c.check(!got.IsSensitive || got.Value == nil, "%s is sensitive and shown", got.Name)
		}
	})
}

func TestLoggersAndClientMetricsHaveNoSettings(t *testing.T) {
	latest(kmsg.IncrementalAlterConfigs).each(t, func(c *client) {
		for r, setting := range map[resource]string{
			{kmsg.ConfigResourceTypeBrokerLogger, "1"}:           "root=WARN",
			{kmsg.ConfigResourceTypeClientMetrics, uniqueName()}: "interval.ms=60000",
		} {
			request := editRequest(r, editOf(opSet, setting))
			request.ValidateOnly = true
			c.code(setting, only(c, call[*kmsg.IncrementalAlterConfigsResponse](c, request).Resources).ErrorCode,
				differs(nil, kerr.InvalidRequest))
			reply := c.describeConfigs(describeConfigsRequest(r))
			c.ok("describe", reply.ErrorCode)
			equal(c, show(r)+" has settings", len(reply.Configs) > 0, differs(true, false))
		}
	})
}

func TestDescribeConfigsRefusals(t *testing.T) {
	all(kmsg.DescribeConfigs).each(t, func(c *client) {
		for r, want := range map[resource]*kerr.Error{
			topicResource(uniqueName()): kerr.UnknownTopicOrPartition,
			topicResource("no spaces"):  kerr.InvalidTopicException,
			brokerResource("7"):         kerr.InvalidRequest,
			brokerResource("one"):       kerr.InvalidRequest,
			{99, "x"}:                   kerr.InvalidRequest,
		} {
			reply := c.describeConfigs(describeConfigsRequest(r))
			c.code(show(r), reply.ErrorCode, want)
			equal(c, show(r)+" settings", len(reply.Configs), 0)
		}
	})
}

func alterConfigsRequest(r resource, settings ...string) *kmsg.AlterConfigsRequest {
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: r.kind, ResourceName: r.name,
		Configs: mapped(settings, func(setting string) kmsg.AlterConfigsRequestResourceConfig {
			name, value := splitSetting(setting)
			return kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value}
		}),
	}}}
}

// replaceConfigs sends AlterConfigs and returns its error code.
func (c *client) replaceConfigs(r resource, settings ...string) int16 {
	c.Helper()
	reply := only(c, call[*kmsg.AlterConfigsResponse](c, alterConfigsRequest(r, settings...)).Resources)
	equal(c, "resource", resource{reply.ResourceType, reply.ResourceName}, r)
	return reply.ErrorCode
}

func TestAlterConfigsReplacesEveryOverride(t *testing.T) {
	all(kmsg.AlterConfigs).each(t, func(c *client) {
		topic := topicResource(c.newTopic(1, "retention.ms=12345678").name)
		validate := alterConfigsRequest(topic, "segment.ms=5000")
		validate.ValidateOnly = true
		c.ok("validate", only(c, call[*kmsg.AlterConfigsResponse](c, validate).Resources).ErrorCode)
		c.newTopic(1) // lets Kafka catch up
		c.becomes(topic, "segment.ms", "604800000", kmsg.ConfigSourceDefaultConfig)

		c.ok("alter", c.replaceConfigs(topic, "retention.bytes=5000000"))
		c.becomes(topic, "retention.bytes", "5000000", kmsg.ConfigSourceDynamicTopicConfig)
		c.becomes(topic, "retention.ms", "604800000", kmsg.ConfigSourceDefaultConfig)
	})
}

func TestAlterConfigsAcceptsAllThatDescribeConfigsReports(t *testing.T) {
	all(kmsg.AlterConfigs).each(t, func(c *client) {
		topic := topicResource(c.newTopic(1).name)
		var settings []string
		for _, entry := range c.describeConfigs(describeConfigsRequest(topic)).Configs {
			if entry.Value != nil {
				settings = append(settings, entry.Name+"="+*entry.Value)
			}
		}
		c.ok("write back", c.replaceConfigs(topic, settings...))
		c.becomes(topic, "cleanup.policy", "delete", kmsg.ConfigSourceDynamicTopicConfig)
		c.newTopic(1, settings...)
	})
}

// badTopicSettings are refused with INVALID_CONFIG.
func badTopicSettings() []string {
	return []string{
		"no.such.setting=1", "retention.ms=soon", "retention.ms=-2", "cleanup.policy=shred",
		"compression.type=brotli", "segment.bytes=1000", "min.insync.replicas=0",
		"min.cleanable.dirty.ratio=1.5", "max.message.bytes=3000000000", "message.timestamp.type=Now",
	}
}

func TestAlterConfigsRefusals(t *testing.T) {
	all(kmsg.AlterConfigs).each(t, func(c *client) {
		topic := topicResource(c.newTopic(1, "segment.ms=5000").name)
		for _, setting := range badTopicSettings() {
			c.code(setting, c.replaceConfigs(topic, setting), kerr.InvalidConfig)
		}
		c.code("named twice", c.replaceConfigs(topic, "flush.ms=1", "flush.ms=2"), kerr.InvalidRequest)
		c.code("null value", c.replaceConfigs(topic, "flush.ms"), kerr.InvalidRequest)
		c.code("missing topic", c.replaceConfigs(topicResource(uniqueName()), "flush.ms=1"),
			kerr.UnknownTopicOrPartition)
		c.code("unknown kind", c.replaceConfigs(resource{99, "x"}, "flush.ms=1"), kerr.InvalidRequest)
		c.becomes(topic, "segment.ms", "5000", kmsg.ConfigSourceDynamicTopicConfig)
	})
}

type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig

const (
	opSet      = kmsg.IncrementalAlterConfigOpSet
	opDelete   = kmsg.IncrementalAlterConfigOpDelete
	opAppend   = kmsg.IncrementalAlterConfigOpAppend
	opSubtract = kmsg.IncrementalAlterConfigOpSubtract
)

func editOf(op kmsg.IncrementalAlterConfigOp, setting string) edit {
	name, value := splitSetting(setting)
	return edit{Name: name, Op: op, Value: value}
}

func editRequest(r resource, edits ...edit) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name, Configs: edits},
	}}
}

// editConfigs sends IncrementalAlterConfigs and returns its error code.
func (c *client) editConfigs(r resource, edits ...edit) int16 {
	c.Helper()
	reply := only(c, call[*kmsg.IncrementalAlterConfigsResponse](c, editRequest(r, edits...)).Resources)
	equal(c, "resource", resource{reply.ResourceType, reply.ResourceName}, r)
	if reply.ErrorCode > 0 { // an unknown server error keeps its cause to itself
		c.explained("refusal", reply.ErrorMessage)
	}
	return reply.ErrorCode
}

func (c *client) setTopicConfig(t topic, name, value string) {
	c.Helper()
	c.ok("set "+name, c.editConfigs(topicResource(t.name), editOf(opSet, name+"="+value)))
	c.becomes(topicResource(t.name), name, value, kmsg.ConfigSourceDynamicTopicConfig)
}

func TestIncrementalAlterConfigsChangesOnlyWhatItNames(t *testing.T) {
	all(kmsg.IncrementalAlterConfigs).each(t, func(c *client) {
		const overridden = kmsg.ConfigSourceDynamicTopicConfig
		topic := topicResource(c.newTopic(1, "retention.ms=12345678", "segment.ms=5000").name)
		validate := editRequest(topic, editOf(opDelete, "segment.ms"))
		validate.ValidateOnly = true
		c.ok("validate", only(c, call[*kmsg.IncrementalAlterConfigsResponse](c, validate).Resources).ErrorCode)

		c.ok("edit", c.editConfigs(topic, editOf(opSet, "flush.ms=9000"), editOf(opDelete, "retention.ms"),
			editOf(opDelete, "retention.bytes"), editOf(opAppend, "cleanup.policy=compact")))
		c.becomes(topic, "flush.ms", "9000", overridden)
		c.becomes(topic, "retention.ms", "604800000", kmsg.ConfigSourceDefaultConfig)
		c.becomes(topic, "cleanup.policy", "delete,compact", overridden)
		c.becomes(topic, "segment.ms", "5000", overridden)

		c.ok("append again", c.editConfigs(topic, editOf(opAppend, "cleanup.policy=compact")))
		c.ok("subtract", c.editConfigs(topic, editOf(opSubtract, "cleanup.policy=delete")))
		c.becomes(topic, "cleanup.policy", "compact", overridden)
	})
}

func TestIncrementalAlterConfigsRefusesAResourceAsAWhole(t *testing.T) {
	all(kmsg.IncrementalAlterConfigs).each(t, func(c *client) {
		topic, good := topicResource(c.newTopic(1).name), editOf(opSet, "segment.ms=5000")
		for _, setting := range badTopicSettings() {
			c.code(setting, c.editConfigs(topic, good, editOf(opSet, setting)), kerr.InvalidConfig)
		}
		c.code("lags crossed", c.editConfigs(topic, editOf(opSet, "min.compaction.lag.ms=9"),
			editOf(opSet, "max.compaction.lag.ms=5")), kerr.InvalidConfig)
		c.code("append to a number", c.editConfigs(topic, editOf(opAppend, "flush.ms=1")), kerr.InvalidConfig)
		c.code("named twice", c.editConfigs(topic, good, good), kerr.InvalidRequest)
		c.code("null value", c.editConfigs(topic, editOf(opSet, "flush.ms")), kerr.InvalidRequest)
		c.code("missing topic", c.editConfigs(topicResource(uniqueName()), good), kerr.UnknownTopicOrPartition)
		c.code("unknown kind", c.editConfigs(resource{99, "x"}, good), kerr.InvalidRequest)
		c.code("unknown operation", c.editConfigs(topic, editOf(9, "flush.ms=1")),
			differs(kerr.UnknownServerError, kerr.InvalidRequest))
		for _, setting := range []string{"node.id=2", "log.retention.ms=soon"} {
			c.code(setting, c.editConfigs(brokerResource("1"), editOf(opSet, setting)), kerr.InvalidRequest)
		}
		c.code("broker by name", c.editConfigs(brokerResource("one"), editOf(opSet, "log.retention.ms=1")),
			kerr.InvalidRequest)
		c.newTopic(1) // lets Kafka catch up
		c.becomes(topic, "segment.ms", "604800000", kmsg.ConfigSourceDefaultConfig)
	})
}

const batchAccepted, batchRefused = true, false

// wantLargeBatch checks whether partition 0 accepts a batch with a 1000-byte value.
func (c *client) wantLargeBatch(t topic, want bool) {
	c.Helper()
	c.applied("the size limit is in force", func() bool {
		return (c.produce(t, 0, batchOf(strings.Repeat("x", 1000)).encode()).ErrorCode == 0) == want
	})
}

func TestBrokerSettingsApplyLiveInOrderOfPrecedence(t *testing.T) {
	all(kmsg.IncrementalAlterConfigs).run(t, func(c *client) {
		topic, cluster, broker := c.newTopic(1), brokerResource(""), brokerResource("1")
		described := topicResource(topic.name)

		c.ok("set the cluster's", c.editConfigs(cluster, editOf(opSet, "message.max.bytes=500")))
		c.becomes(cluster, "message.max.bytes", "500", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		c.becomes(described, "max.message.bytes", "500", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		c.wantLargeBatch(topic, batchRefused)

		c.ok("set the broker's", c.editConfigs(broker, editOf(opSet, "message.max.bytes=5000")))
		c.becomes(broker, "message.max.bytes", "5000", kmsg.ConfigSourceDynamicBrokerConfig)
		c.wantLargeBatch(topic, batchAccepted)

		c.setTopicConfig(topic, "max.message.bytes", "600")
		c.wantLargeBatch(topic, batchRefused)

		c.ok("clear the cluster's", c.editConfigs(cluster, editOf(opDelete, "message.max.bytes")))
		c.ok("clear the broker's", c.replaceConfigs(broker))
		c.becomes(broker, "message.max.bytes", "1048588", kmsg.ConfigSourceDefaultConfig)
	})
}

func (c *client) listResources(kinds ...int8) *kmsg.ListConfigResourcesResponse {
	c.Helper()
	return call[*kmsg.ListConfigResourcesResponse](c, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds})
}

func TestListConfigResourcesListsByKind(t *testing.T) {
	all(kmsg.ListConfigResources).each(t, func(c *client) {
		topic, broker := topicResource(c.newTopic(1).name), brokerResource("1")
		list := func(kinds ...int8) []resource {
			response := c.listResources(kinds...)
			c.ok("list", response.ErrorCode)
			return mapped(response.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) resource {
				return resource{kmsg.ConfigResourceType(r.Type), r.Name}
			})
		}
		everything := list()
		if c.version == 0 { // lists only client metrics subscriptions
			equal(c, "subscriptions", everything, nil)
			return
		}
		c.check(slices.Contains(everything, topic) && slices.Contains(everything, broker),
			"the topic or the broker is not among all resources")
		topics := list(int8(topic.kind))
		c.check(slices.Contains(topics, topic) && !slices.Contains(topics, broker), "wrong list of topics")
		equal(c, "brokers", list(int8(broker.kind)), []resource{broker})
		c.code("unknown kind", c.listResources(99).ErrorCode, kerr.UnsupportedVersion)
	})
}
