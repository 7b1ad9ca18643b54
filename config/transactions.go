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
	TopicMinISR            int   // likewise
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
		doc: "The most transactional ids in one partition of __transaction_state. Past it, a new id " +
			"replaces one that has been idle for an hour, or is refused."},
	{name: "transaction.partition.verification.enable", kind: boolean, def: "true", dynamic: true,
		set: func(c *Config, v value) { c.Transactions.VerifyPartitions = v.bool() },
		doc: "Whether a leader confirms that an older producer has added the partition to its " +
			"transaction. Without it, a late write can block read_committed consumers."},
	{name: "transaction.state.log.load.buffer.size", kind: integer, def: "5242880", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.LoadBufferSize = v.int() },
		doc: "The bytes that a coordinator reads at a time while it loads its transactional ids."},
	{name: "transaction.state.log.num.partitions", kind: integer, def: "50", valid: atLeast(1),
		set: func(c *Config, v value) { c.Transactions.TopicPartitions = int32(v.int64()) },
		doc: "The partitions that __transaction_state is created with."},
	{name: "transaction.state.log.replication.factor", kind: short, def: "1", valid: atLeast(1),
		byCluster: true, defDoc: "the number of brokers, up to 3, growing as they join",
		set: func(c *Config, v value) { c.Transactions.TopicReplicationFactor = int16(v.int64()) },
		doc: "The replicas that __transaction_state is created with."},
	{name: "transaction.state.log.min.isr", kind: integer, def: "1", valid: atLeast(1),
		byCluster: true, defDoc: "as min.insync.replicas",
		set: func(c *Config, v value) { c.Transactions.TopicMinISR = v.int() },
		doc: "The min.insync.replicas that __transaction_state is created with."},
	{name: "transaction.state.log.segment.bytes", kind: integer, def: "104857600", valid: atLeast(1 << 20),
		set: func(c *Config, v value) { c.Transactions.TopicSegmentBytes = v.int64() },
		doc: "The segment.bytes that __transaction_state is created with."},
}
