package config

import (
	"math"
	"time"
)

// Balancing holds the settings for the replica moves that the controller plans by itself.
type Balancing struct {
	Automatic    bool
	Delay        time.Duration
	RebuildAfter time.Duration // negative is never
	MaxMoves     int           // concurrent moves onto one broker
	Rate         int64         // bytes a second; 0 is unlimited
}

var balanceRows = []*setting{
	{name: "ottla.balance.enable", kind: boolean, def: "true", dynamic: true,
		set: func(c *Config, v value) { c.Balancing.Automatic = v.bool() },
		doc: "Whether the controller moves replicas automatically, to balance the brokers and to " +
			"replace the replicas of a dead broker."},
	{name: "ottla.balance.delay.ms", kind: long, def: "60000", valid: between(0, math.MaxInt32), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.Delay = v.millis() },
		doc: "How long all brokers must have been healthy before the controller balances them."},
	{name: "ottla.balance.rebuild.delay.ms", kind: long, def: "900000", valid: atLeast(-1), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.RebuildAfter = v.millisLimit() },
		doc: "How long a broker must have been dead before its replicas are rebuilt on other brokers. " +
			"-1 is never."},
	{name: "ottla.balance.max.moves", kind: integer, def: "8", valid: between(1, 1000), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.MaxMoves = v.int() },
		doc: "How many replicas one broker copies at a time for balancing."},
	{name: "ottla.balance.bytes.per.second", kind: long, def: "52428800", valid: atLeast(0), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.Rate = v.int64() },
		doc: "The maximum rate, in bytes a second, at which a broker sends data for balancing. The " +
			"same limit applies separately to what it fetches. 0 is no limit."},
}
