// Package machine is the state machine of one partition of __consumer_offsets: package group, with
// every type of group that Ottla serves. Its tests drive them together.
package machine

import (
	"log/slog"
	"sync/atomic"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/group/consumer"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// Settings are the broker settings that the machine follows.
type Settings struct {
	group.Settings
	Classic  classic.Settings
	Consumer config.ConsumerGroups
}

// Counters are shared by all the shards of a broker.
type Counters struct {
	group.Counters
	ClassicRebalances, ConsumerRebalances atomic.Int64
}

// Groups is a [shard.Machine]. Each type serves the requests of its own protocol.
type Groups struct {
	*group.State
	Classic  *classic.Type
	Consumer *consumer.Type
}

// New returns a machine that has no groups.
func New(
	env *shard.Env, logger *slog.Logger, settings Settings, topics group.Topics, counters *Counters,
) *Groups {
	m := &Groups{State: group.New(env, logger, settings.Settings, topics, &counters.Counters)}
	m.Classic = classic.New(m.State, settings.Classic, &counters.ClassicRebalances)
	m.Consumer = consumer.New(m.State, m.Classic, settings.Consumer, &counters.ConsumerRebalances)
	m.Register(m.Consumer, m.Classic)
	return m
}
