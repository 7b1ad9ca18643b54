// Package machine assembles the state machine of one partition of __consumer_offsets from package group
// and every group type that Ottla serves. Its tests drive them together. The scenarios in
// testdata/scripts are the easiest way to see how groups behave.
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

// Groups is the [shard.Machine] of the group coordinator. Requests of a rebalance protocol go to
// Classic or Consumer, and all others to the embedded State.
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
	// Classic must come last, because a classic membership always reports that it is live.
	m.Register(m.Consumer, m.Classic)
	return m
}
