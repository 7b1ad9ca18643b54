package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/format"
)

// An Entry describes one setting, as DescribeConfigs and CreateTopics report it.
type Entry struct {
	Name      string
	Value     *string // nil if unset or sensitive
	Source    kmsg.ConfigSource
	Type      kmsg.ConfigType
	ReadOnly  bool
	Sensitive bool
	Synonyms  []Synonym // in order of precedence
	Doc       string
}

// A Synonym is a value that a setting has, or would have if those with higher precedence were removed.
type Synonym struct {
	Name, Value string
	Source      kmsg.ConfigSource
}

// InClusterOf returns a copy of c for DescribeConfigs. The copy reports the defaults that the
// controller chooses in a cluster with this many brokers, for the replication factors and
// min.insync.replicas. Its fields are the same as c's.
func (c *Config) InClusterOf(brokers int) *Config {
	next := *c
	next.derived = map[string]value{}
	maps.Copy(next.derived, c.derived)
	factor := int64(min(max(brokers, 1), 3))
	next.derived["default.replication.factor"] = number(factor)
	next.derived["offsets.topic.replication.factor"] = number(factor)
	if cmp.Or(int64(c.DefaultReplicationFactor), factor) >= 3 {
		next.derived[minISRName] = "2"
	}
	return &next
}

// DescribeTopic describes every setting of a topic, sorted by name. [ValidateTopic] accepts every value
// in the result, so a tool can write them all back.
func (c *Config) DescribeTopic(overrides map[string]string) []Entry {
	const aboutAll = 48
	entries := make([]Entry, 0, aboutAll)
	for _, s := range table {
		v, overridden := s.override(overrides)
		if s.topic == "" || s.hidden && !overridden {
			continue
		}
		synonyms := c.synonyms(s)
		if overridden {
			own := Synonym{s.topic, string(v), kmsg.ConfigSourceDynamicTopicConfig}
			synonyms = slices.Insert(synonyms, 0, own)
		} else {
			v, _ = c.resolve(s)
		}
		entries = append(entries, s.entry(s.topic, new(string(v)), synonyms))
	}
	return sortEntries(entries)
}

// InEffectAt removes from a topic's description the settings that have no effect at a format level.
func InEffectAt(level format.Level, entries []Entry) []Entry {
	return slices.DeleteFunc(entries, func(e Entry) bool { return e.Name == DurabilityName && level < format.Level2 })
}

// DescribeBroker describes this broker's settings, sorted by name. Of Kafka's settings that have
// no effect, it lists only those that can be altered.
func (c *Config) DescribeBroker() []Entry {
	var entries []Entry
	for _, s := range brokerSettings {
		synonyms := c.synonyms(s)
		e := s.entry(s.name, nil, synonyms)
		if len(synonyms) > 0 && !e.Sensitive {
			e.Value = &synonyms[0].Value
		}
		e.ReadOnly = !s.dynamic
		if !s.hidden || e.Source != kmsg.ConfigSourceDefaultConfig {
			entries = append(entries, e)
		}
	}
	for name, v := range c.static {
		if s, target := rowOf(name); target != "" {
			e := s.entry(name, new(string(v)), []Synonym{{name, string(v), kmsg.ConfigSourceStaticBrokerConfig}})
			e.ReadOnly = true
			entries = append(entries, e)
		}
	}
	custom := map[string]Entry{}
	for name := range c.cluster {
		custom[name] = customEntry(name, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	}
	for name := range c.broker {
		custom[name] = customEntry(name, kmsg.ConfigSourceDynamicBrokerConfig)
	}
	maps.DeleteFunc(custom, func(name string, _ Entry) bool { return brokerSettings[name] != nil })
	return sortEntries(slices.AppendSeq(entries, maps.Values(custom)))
}

// DescribeCluster describes the dynamic settings that all brokers share, sorted by name.
func (c *Config) DescribeCluster() []Entry {
	const source = kmsg.ConfigSourceDynamicDefaultBrokerConfig
	var entries []Entry
	for name, v := range c.cluster {
		s := brokerSettings[name]
		if s == nil {
			entries = append(entries, customEntry(name, source))
			continue
		}
		entries = append(entries, s.entry(name, new(string(v)), []Synonym{{name, string(v), source}}))
	}
	return sortEntries(entries)
}

// synonyms lists the candidates of s, starting at the first one under the setting's own name, as Kafka
// does. So log.retention.ms has no synonyms if only log.retention.hours has a value.
func (c *Config) synonyms(s *setting) []Synonym {
	all := c.candidates(s)
	first := slices.IndexFunc(all, func(other Synonym) bool { return other.Name == s.name })
	if first < 0 {
		return nil
	}
	return all[first:]
}

func (s *setting) entry(name string, v *string, synonyms []Synonym) Entry {
	e := Entry{Name: name, Value: v, Source: kmsg.ConfigSourceDefaultConfig, Type: s.kind,
		Synonyms: synonyms, Doc: s.doc}
	if len(synonyms) > 0 {
		e.Source = synonyms[0].Source
	}
	e.Sensitive = s.isSecret()
	if e.Sensitive {
		e.Value = nil
		for i := range synonyms {
			synonyms[i].Value = ""
		}
	}
	return e
}

// customEntry describes a dynamic setting that is not in the table. It hides the value, which could be
// a secret.
func customEntry(name string, source kmsg.ConfigSource) Entry {
	return Entry{Name: name, Source: source, ReadOnly: true, Sensitive: true,
		Synonyms: []Synonym{{Name: name, Source: source}}}
}

func sortEntries(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries
}
