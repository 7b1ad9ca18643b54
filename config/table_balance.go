package config

import (
	"math"
	"time"
)

// Balancing holds the settings of the moves that the controller plans.
type Balancing struct {
	Automatic    bool
	Delay        time.Duration
	RebuildAfter time.Duration // negative is never
	MaxMoves     int           // onto one broker
	Rate         int64         // bytes a second; 0 is unlimited
}

var balanceRows = []*setting{
	{name: "ottla.balance.enable", kind: boolean, def: "true", dynamic: true,
		set: func(c *Config, v value) { c.Balancing.Automatic = v.bool() },
		doc: "Whether replicas move unasked, to even out the brokers or to replace a dead one's."},
	{name: "ottla.balance.delay.ms", kind: long, def: "60000", valid: between(0, math.MaxInt32), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.Delay = v.millis() },
		doc: "How long every broker must have been healthy before they are evened out."},
	{name: "ottla.balance.rebuild.delay.ms", kind: long, def: "900000", valid: atLeast(-1), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.RebuildAfter = v.millisLimit() },
		doc: "How long a broker must have been dead before its replicas are rebuilt on others. -1 is never."},
	{name: "ottla.balance.max.moves", kind: integer, def: "8", valid: between(1, 1000), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.MaxMoves = v.int() },
		doc: "How many replicas one broker copies at a time for balancing."},
	{name: "ottla.balance.bytes.per.second", kind: long, def: "52428800", valid: atLeast(0), dynamic: true,
		set: func(c *Config, v value) { c.Balancing.Rate = v.int64() },
		doc: "The bytes a second that a broker sends for balancing, and as many that it fetches. 0 is no limit."},
}
