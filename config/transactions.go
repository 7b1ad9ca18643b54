package config

import "time"

// Transactions holds the settings of transactions and of __transaction_state.
type Transactions struct {
	MaxTimeout         time.Duration
	IDExpiration       time.Duration
	VerifyPartitions   bool
	LoadBufferSize     int
	MaxIDsPerPartition int

	TopicPartitions        int32
	TopicReplicationFactor int16 // 0 unless the user gave one
	TopicMinISR            int   // 0 unless the user gave one
	TopicSegmentBytes      int64
}

var transactionRows = []*setting{
	{name: "transaction.max.timeout.ms", kind: integer, def: "900000", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.MaxTimeout = v.millis() },
		doc: "The longest transaction.timeout.ms that a producer may ask for."},
	{name: "transactional.id.expiration.ms", kind: integer, def: "604800000", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.IDExpiration = v.millis() },
		doc: "How long a transactional id is remembered after its last transaction."},
	{name: "ottla.max.transactional.ids.per.partition", kind: integer, def: "20000", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.MaxIDsPerPartition = v.int() },
		doc: "The maximum number of transactional ids in one partition of __transaction_state. At the " +
			"limit, a new id replaces one that has been idle for at least an hour. If there is none, " +
			"the new id is refused."},
	{name: "transaction.partition.verification.enable", kind: boolean, def: "true", dynamic: true,
		set: func(c *Config, v value) { c.Transactions.VerifyPartitions = v.bool() },
		doc: "Whether a leader checks with the coordinator that a producer has added the partition to " +
			"its transaction. It applies to clients that do not use transaction version 2 (KIP-890). " +
			"Without the check, a late write can leave a hanging transaction that blocks " +
			"read_committed consumers."},
	{name: "transaction.state.log.load.buffer.size", kind: integer, def: "5242880", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.LoadBufferSize = v.int() },
		doc: "How many bytes of __transaction_state a coordinator reads at a time while it loads its " +
			"transactional ids."},
	{name: "transaction.state.log.num.partitions", kind: integer, def: "50", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.TopicPartitions = int32(v.int64()) },
		doc: "The number of partitions that __transaction_state is created with."},
	{name: "transaction.state.log.replication.factor", kind: short, def: "1", valid: atLeast(1),
		controllerChooses: true, defDoc: "the number of brokers, up to 3, growing as they join",
		set: func(c *Config, v value) { c.Transactions.TopicReplicationFactor = int16(v.int64()) },
		doc: "The replication factor that __transaction_state is created with."},
	{name: "transaction.state.log.min.isr", kind: integer, def: "1", valid: atLeast(1),
		controllerChooses: true, defDoc: "as min.insync.replicas",
		set: func(c *Config, v value) { c.Transactions.TopicMinISR = v.int() },
		doc: "The min.insync.replicas that __transaction_state is created with."},
	{name: "transaction.state.log.segment.bytes", kind: integer, def: "104857600", valid: atLeast(1 << 20),
		set: func(c *Config, v value) { c.Transactions.TopicSegmentBytes = v.int64() },
		doc: "The segment.bytes that __transaction_state is created with."},
}
