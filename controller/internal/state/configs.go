package state

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// An alteration is the change to one resource in an AlterConfigs or IncrementalAlterConfigs request.
type alteration struct {
	resource
	edits   []settingEdit
	replace bool // AlterConfigs: whatever is not named is deleted
}

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

type settingEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alterConfigs serves key 33, v0-2.
func (d *draft) alterConfigs(req *kmsg.AlterConfigsRequest) (Decision, kmsg.Response) {
	var all []alteration
	for _, r := range req.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true}
		for _, c := range r.Configs {
			a.edits = append(a.edits,
				settingEdit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
		all = append(all, a)
	}
	resp := req.ResponseKind().(*kmsg.AlterConfigsResponse)
	for i, refused := range d.alterAll(all) {
		out := kmsg.AlterConfigsResponseResource{ResourceType: all[i].kind, ResourceName: all[i].name}
		out.ErrorCode, out.ErrorMessage = refused.Fields()
		resp.Resources = append(resp.Resources, out)
	}
	return d.decided(req.ValidateOnly), resp
}

// incrementalAlterConfigs serves key 44, v0-1.
func (d *draft) incrementalAlterConfigs(
	req *kmsg.IncrementalAlterConfigsRequest,
) (Decision, kmsg.Response) {
	var all []alteration
	for _, r := range req.Resources {
		all = append(all,
			alteration{resource: resource{r.ResourceType, r.ResourceName}, edits: r.Configs})
	}
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	for i, refused := range d.alterAll(all) {
		out := kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: all[i].kind, ResourceName: all[i].name,
		}
		out.ErrorCode, out.ErrorMessage = refused.Fields()
		resp.Resources = append(resp.Resources, out)
	}
	return d.decided(req.ValidateOnly), resp
}

func (d *draft) alterAll(all []alteration) []*refusal.Error {
	var resources []resource
	for _, a := range all {
		resources = append(resources, a.resource)
	}
	twice := repeated(resources)
	refusals := make([]*refusal.Error, len(all))
	for i, a := range all {
		if twice[a.resource] {
			refusals[i] = refusal.New(kerr.InvalidRequest, "Each resource must appear at most once.")
		} else {
			refusals[i] = d.alter(a)
		}
	}
	// Update the partitions in the same entry, so that no image has one min ISR in its settings and
	// another in its partitions.
	d.reviseTopics(d.reconfiguredTopics(), "a client changed the settings", nil)
	return refusals
}

// reconfiguredTopics yields the topics whose effective settings the draft's records may have changed.
func (d *draft) reconfiguredTopics() iter.Seq[*metadata.Topic] {
	var topics []*metadata.Topic
	for _, record := range d.Records {
		switch record := record.(type) {
		case *metadata.UpdateTopic:
			topics = append(topics, d.Image.TopicByID(record.ID))
		case *metadata.SetBrokerSettings:
			return d.Image.StoredTopics()
		}
	}
	return slices.Values(topics)
}

func (d *draft) alter(a alteration) *refusal.Error {
	var names, null []string
	for _, edit := range a.edits {
		names = append(names, edit.Name)
		if edit.Value == nil && edit.Op != kmsg.IncrementalAlterConfigOpDelete {
			null = append(null, edit.Name)
		}
	}
	switch {
	case len(repeated(names)) > 0:
		return refusal.New(kerr.InvalidRequest, "Error due to duplicate config keys")
	case null != nil:
		return refusal.New(kerr.InvalidRequest, "Null value not supported for : %s", strings.Join(null, ", "))
	case a.kind == kmsg.ConfigResourceTypeTopic:
		return d.alterTopic(a)
	case a.kind == kmsg.ConfigResourceTypeBroker:
		return d.alterBroker(a)
	case a.kind == kmsg.ConfigResourceTypeGroupConfig:
		return d.alterGroup(a)
	}
	return refusal.New(kerr.InvalidRequest,
		"Unknown resource type %d: only topics, brokers and groups have configs that can be altered.", a.kind)
}

func (d *draft) alterTopic(a alteration) *refusal.Error {
	if a.name == "" {
		return refusal.New(kerr.InvalidRequest, "Default topic resources are not allowed.")
	}
	if err := metadata.CheckTopicName(a.name); err != nil {
		return refusal.New(kerr.InvalidTopicException, "%v", err)
	}
	t := d.Image.Topic(a.name)
	var current map[string]string
	if t != nil {
		current = t.Settings
	}
	settings, refused := a.applyTo(current, func() []config.Entry {
		return d.settings().DescribeTopic(nil)
	})
	if refused == nil {
		refused = cmp.Or(checkSettings(settings, config.ValidateTopic), d.checkFormatLevel(settings))
	}
	switch {
	case refused != nil:
		return refused
	case t == nil: // Kafka checks this last
		return refusal.New(kerr.UnknownTopicOrPartition, "The topic '%s' does not exist.", a.name)
	case !maps.Equal(settings, current):
		d.add(&metadata.UpdateTopic{ID: t.ID, Settings: settings, Grows: t.Grows})
	}
	return nil
}

// alterBroker alters one node's settings or, with an empty name, the cluster's defaults.
func (d *draft) alterBroker(a alteration) *refusal.Error {
	id := metadata.AllBrokers
	if a.name != "" {
		parsed, err := strconv.ParseInt(a.name, 10, 32)
		if err != nil {
			return refusal.New(kerr.InvalidRequest, "Node id must be an integer, but it is: %s", a.name)
		}
		id = int32(parsed)
		if d.Image.Broker(id) == nil && d.Image.Controller(id) == nil {
			return refusal.New(kerr.InvalidRequest, "No node with id %d found.", id)
		}
	}
	current, perBroker := d.Image.BrokerSettings(id), id != metadata.AllBrokers
	settings, refused := a.applyTo(current, func() []config.Entry {
		return d.Config.WithDynamic(d.Image.ClusterSettings(), nil).DescribeBroker()
	})
	if refused != nil {
		return refused
	}
	if _, ok := settings[minISRSetting]; ok && perBroker {
		return refusal.New(kerr.InvalidConfig,
			"Broker-level min.insync.replicas cannot be altered while ELR is enabled.")
	}
	validate := func(s map[string]string) error {
		return cmp.Or(config.ValidateDynamic(s, perBroker), d.checkCombined(id, s))
	}
	if refused := checkSettings(settings, validate); refused != nil {
		refused.Code = kerr.InvalidRequest
		return refused
	}
	if refused := d.checkFormatLevel(settings); refused != nil {
		return refused
	}
	if !maps.Equal(settings, current) {
		d.add(&metadata.SetBrokerSettings{ID: id, Settings: settings})
		d.effective = nil
		clear(d.policies)
	}
	return nil
}

// checkCombined checks new settings for id in combination with the other settings that apply to each
// affected broker: static ones, the cluster's defaults and the broker's own.
func (d *draft) checkCombined(id int32, settings map[string]string) error {
	if id != metadata.AllBrokers {
		return d.Config.CheckDynamic(d.Image.ClusterSettings(), settings)
	}
	err := d.Config.CheckDynamic(settings, nil)
	for _, b := range d.Image.Brokers() {
		if own := d.Image.BrokerSettings(b.ID); err == nil && len(own) > 0 {
			err = d.Config.CheckDynamic(settings, own)
		}
	}
	return err
}

// A group's settings outlive the group, and can be set for a group that does not exist. So only these
// limits bound them.
const maxConfiguredGroups, maxConfiguredGroupName = 50_000, 1000

func (d *draft) alterGroup(a alteration) *refusal.Error {
	switch {
	case a.name == "":
		return refusal.New(kerr.InvalidRequest, "Default group resources are not allowed.")
	case len(a.name) > maxConfiguredGroupName:
		return refusal.New(kerr.InvalidRequest, "A group with settings needs an id of at most %d bytes.",
			maxConfiguredGroupName)
	}
	current := d.Image.GroupSettings(a.name)
	settings, refused := a.applyTo(current, func() []config.Entry { return nil })
	if refused == nil {
		refused = checkSettings(settings, d.settings().ValidateGroup)
	}
	switch {
	case refused != nil || maps.Equal(settings, current):
		return refused
	case current == nil && d.Image.ConfiguredGroupCount() >= maxConfiguredGroups:
		return refusal.New(kerr.PolicyViolation, "%d groups have settings, which is the limit: delete the "+
			"settings of groups that are gone.", maxConfiguredGroups)
	}
	d.add(&metadata.SetGroupSettings{Group: a.name, Settings: settings})
	return nil
}

// applyTo returns the settings after the alteration. Appending to or subtracting from a list that is not
// set starts from the value that the resource inherits.
func (a alteration) applyTo(
	current map[string]string, inherited func() []config.Entry,
) (map[string]string, *refusal.Error) {
	settings := map[string]string{}
	if !a.replace {
		maps.Copy(settings, current)
	}
	for _, edit := range a.edits {
		switch edit.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			settings[edit.Name] = *edit.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(settings, edit.Name)
		case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
			if !config.IsList(edit.Name) {
				return nil, refusal.New(kerr.InvalidConfig,
					"Can't %s to key %s because its type is not LIST.", edit.Op, edit.Name)
			}
			list, ok := settings[edit.Name]
			if !ok {
				list = valueIn(inherited(), edit.Name)
			}
			settings[edit.Name] = editList(list, edit)
		default:
			return nil, refusal.New(kerr.InvalidRequest, "Unknown operations type %d", edit.Op)
		}
	}
	return settings, nil
}

func valueIn(entries []config.Entry, name string) string {
	for _, entry := range entries {
		if entry.Name == name && entry.Value != nil {
			return *entry.Value
		}
	}
	return ""
}

func editList(list string, edit settingEdit) string {
	items, given := splitList(list), splitList(*edit.Value)
	skip := map[string]bool{}
	if edit.Op == kmsg.IncrementalAlterConfigOpAppend {
		items = append(items, given...)
	} else {
		for _, item := range given {
			skip[item] = true
		}
	}
	var kept []string
	for _, item := range items {
		if !skip[item] {
			kept = append(kept, item)
			skip[item] = true
		}
	}
	return strings.Join(kept, ",")
}

func splitList(list string) (items []string) {
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// maxSettingLength is the longest string that the older DescribeConfigs versions can carry.
const maxSettingLength = math.MaxInt16

// maxSettingsSize bounds the settings of one resource. The names alone are no bound, because a broker
// resource accepts any name.
const maxSettingsSize = 1 << 20

// checkFormatLevel refuses ottla.durability below format level 2. It would have no effect there, and the
// first release does not know it.
func (d *draft) checkFormatLevel(settings map[string]string) *refusal.Error {
	if _, set := settings[config.DurabilityName]; !set {
		return nil
	}
	if err := d.Image.Level().Require(format.Level2, config.DurabilityName); err != nil {
		return refusal.New(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

func checkSettings(settings map[string]string, validate func(map[string]string) error) *refusal.Error {
	size := 0
	for name, value := range settings {
		if max(len(name), len(value)) > maxSettingLength {
			return refusal.New(kerr.InvalidConfig, "The configuration value cannot be added because it "+
				"exceeds the maximum value size of %d bytes.", maxSettingLength)
		}
		size += len(name) + len(value)
	}
	if size > maxSettingsSize {
		return refusal.New(kerr.InvalidConfig, "The configs of one resource would take %d bytes, "+
			"and at most %d are allowed.", size, maxSettingsSize)
	}
	if err := validate(settings); err != nil {
		return refusal.New(kerr.InvalidConfig, "%v", err)
	}
	return nil
}
