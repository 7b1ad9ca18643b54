package config

import (
	"slices"
	"strings"
)

// controllersOnly are the settings that the active controller reads from its own configuration.
var controllersOnly = strings.Fields(`
	auto.leader.rebalance.enable default.replication.factor delete.topic.enable
	leader.imbalance.check.interval.seconds log.segment.delete.delay.ms min.insync.replicas num.partitions
	offsets.topic.num.partitions offsets.topic.replication.factor offsets.topic.segment.bytes
	ottla.balance.delay.ms ottla.balance.enable ottla.balance.max.moves ottla.balance.rebuild.delay.ms
	ottla.max.partitions transaction.state.log.min.isr transaction.state.log.num.partitions
	transaction.state.log.replication.factor transaction.state.log.segment.bytes
	unclean.leader.election.enable`)

// IsForControllers reports whether a setting does nothing on a node that is only a broker.
func IsForControllers(name string) bool { return slices.Contains(controllersOnly, name) }

// roleWarnings names the settings that do nothing on a node that is only a broker.
func (c *Config) roleWarnings() []string {
	misplaced := slices.DeleteFunc(slices.Clone(controllersOnly), func(name string) bool {
		s := brokerSettings[name]
		v, given := c.static[name]
		return c.IsController || !given || v == s.def && !s.controllerChooses
	})
	if len(misplaced) == 0 {
		return nil
	}
	return []string{"these settings hold only if the controllers have them, and do nothing on this broker: " +
		strings.Join(misplaced, ", ")}
}
