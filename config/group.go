package config

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ConsumerGroups holds the settings of groups that use the consumer protocol (KIP-848).
type ConsumerGroups struct {
	Group              // the settings of a group without overrides
	MaxSize            int
	Assignors          []string // the first is the default
	Upgrade, Downgrade bool     // whether a group with members may convert from, and to, the classic protocol
}

// Group holds the settings in effect for one consumer group.
type Group struct {
	SessionTimeout, HeartbeatInterval, AssignmentInterval time.Duration
}

var consumerGroupRows = []*setting{
	{name: "group.consumer.session.timeout.ms", kind: integer, def: "45000", valid: atLeast(1),
		set: func(c *Config, v value) { c.Consumers.SessionTimeout = v.millis() },
		doc: "How long a member may go without a heartbeat before it is removed. A group can override " +
			"it with consumer.session.timeout.ms."},
	groupBound("group.consumer.min.session.timeout.ms", "45000", 1,
		"The lowest session timeout that a group may have."),
	groupBound("group.consumer.max.session.timeout.ms", "60000", 1,
		"The highest session timeout that a group may have."),
	{name: "group.consumer.heartbeat.interval.ms", kind: integer, def: "5000", valid: atLeast(1),
		set: func(c *Config, v value) { c.Consumers.HeartbeatInterval = v.millis() },
		doc: "How often members send heartbeats. A group can override it with " +
			"consumer.heartbeat.interval.ms."},
	groupBound("group.consumer.min.heartbeat.interval.ms", "5000", 1,
		"The lowest heartbeat interval that a group may have."),
	groupBound("group.consumer.max.heartbeat.interval.ms", "15000", 1,
		"The highest heartbeat interval that a group may have."),
	{name: "group.consumer.assignment.interval.ms", kind: integer, def: "1000", valid: atLeast(0), dynamic: true,
		set: func(c *Config, v value) { c.Consumers.AssignmentInterval = v.millis() },
		doc: "The minimum time between two assignments of a group, so that members which start " +
			"together share one. A group can override it with consumer.assignment.interval.ms."},
	groupBound("group.consumer.min.assignment.interval.ms", "0", 0,
		"The lowest assignment interval that a group may have."),
	groupBound("group.consumer.max.assignment.interval.ms", "15000", 0,
		"The highest assignment interval that a group may have."),
	{name: "group.consumer.max.size", kind: integer, def: "20000", valid: atLeast(1),
		set: func(c *Config, v value) { c.Consumers.MaxSize = v.int() },
		doc: "The maximum number of members in a group of the consumer protocol."},
	{name: "group.consumer.assignors", kind: list, def: "uniform,range", valid: oneOf("uniform", "range"),
		set: func(c *Config, v value) { c.Consumers.Assignors = v.list() },
		doc: "The assignors that members may ask for. The first is the default."},
	{name: "group.consumer.migration.policy", kind: text, def: "bidirectional",
		valid: oneOf("bidirectional", "upgrade", "downgrade", "disabled"),
		set: func(c *Config, v value) {
			c.Consumers.Upgrade = v == "bidirectional" || v == "upgrade"
			c.Consumers.Downgrade = v == "bidirectional" || v == "downgrade"
		},
		doc: "In which directions a group with members may change between the classic and consumer protocols."},
}

// groupBound returns the row of a minimum or maximum. It sets no field, and is used only to validate
// other settings.
func groupBound(name string, def value, least int64, doc string) *setting {
	return &setting{
		name: name, kind: integer, def: def, valid: atLeast(least), doc: doc, set: func(*Config, value) {},
	}
}

// A groupSetting is a duration that a group may override, within bounds that the broker sets. Its value
// is the suffix X that its four names share: consumer.X on the group, and group.consumer.X,
// group.consumer.min.X and group.consumer.max.X on the broker.
type groupSetting string

const (
	assignmentInterval groupSetting = "assignment.interval.ms"
	heartbeatInterval  groupSetting = "heartbeat.interval.ms"
	sessionTimeout     groupSetting = "session.timeout.ms"
)

var groupSettings = []groupSetting{assignmentInterval, heartbeatInterval, sessionTimeout}

func (g groupSetting) name() string  { return "consumer." + string(g) }
func (g groupSetting) row() *setting { return brokerSettings["group.consumer."+string(g)] }

// override returns the group's own value, if it has one that this release can read.
func (g groupSetting) override(overrides map[string]string) (value, bool) {
	text, given := overrides[g.name()]
	if !given {
		return "", false
	}
	v, err := g.row().parse(g.name(), text)
	return v, err == nil
}

func (c *Config) checkBounds(g groupSetting, name string, v value) error {
	lowName, highName := "group.consumer.min."+string(g), "group.consumer.max."+string(g)
	low, _ := c.get(lowName)
	high, _ := c.get(highName)
	if v.int64() < low.int64() || v.int64() > high.int64() {
		return invalid(name, "is %s but must be from %s to %s, which the brokers' %s and %s allow",
			v, low, high, lowName, highName)
	}
	return nil
}

// Group returns the settings in effect for a group with these overrides.
func (c *Config) Group(overrides map[string]string) Group {
	group := c.Consumers.Group
	if v, ok := sessionTimeout.override(overrides); ok {
		group.SessionTimeout = v.millis()
	}
	if v, ok := heartbeatInterval.override(overrides); ok {
		group.HeartbeatInterval = v.millis()
	}
	if v, ok := assignmentInterval.override(overrides); ok {
		group.AssignmentInterval = v.millis()
	}
	return group
}

// ValidateGroup checks the whole set of a group's overrides.
func (c *Config) ValidateGroup(overrides map[string]string) error {
	var names []string
	for _, g := range groupSettings {
		names = append(names, g.name())
	}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		i := slices.Index(names, name)
		if i < 0 {
			return invalid(name, "is not a setting of consumer groups%s", suggest(name, names))
		}
		v, err := groupSettings[i].row().parse(name, overrides[name])
		if err == nil {
			err = c.checkBounds(groupSettings[i], name, v)
		}
		if err != nil {
			return err
		}
	}
	return c.Group(overrides).checkHeartbeat("consumer.")
}

func (g Group) checkHeartbeat(prefix string) error {
	if g.HeartbeatInterval >= g.SessionTimeout {
		return invalid(prefix+string(heartbeatInterval), "is %d but must be below %s%s (%d)",
			g.HeartbeatInterval.Milliseconds(), prefix, sessionTimeout, g.SessionTimeout.Milliseconds())
	}
	return nil
}

func (c *Config) checkConsumerGroups() error {
	if len(c.Consumers.Assignors) == 0 {
		return invalid("group.consumer.assignors", "is empty: name uniform, range or both")
	}
	for _, g := range groupSettings {
		v, _ := c.resolve(g.row())
		if err := c.checkBounds(g, g.row().name, v); err != nil {
			return err
		}
	}
	return c.Consumers.checkHeartbeat("group.consumer.")
}

// DescribeGroup describes every setting of a group, sorted by name.
func (c *Config) DescribeGroup(overrides map[string]string) []Entry {
	var entries []Entry
	for _, g := range groupSettings {
		synonyms := c.synonyms(g.row())
		if v, ok := g.override(overrides); ok {
			synonyms = slices.Insert(synonyms, 0, Synonym{g.name(), string(v), kmsg.ConfigSourceGroupConfig})
		}
		entries = append(entries, g.row().entry(g.name(), &synonyms[0].Value, synonyms))
	}
	return entries
}
