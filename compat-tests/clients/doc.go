// Package clients runs one scenario with each of eight real Kafka clients, and checks with kcat
// what consumer groups guarantee.
//
// The scenario is Go, and a client takes part through a small program under drivers/ with three
// commands:
//
//	create  BOOTSTRAP TOPIC PARTITIONS REPLICAS
//	produce BOOTSTRAP TOPIC CODEC
//	consume BOOTSTRAP TOPIC GROUP CLIENT_ID
//
// BOOTSTRAP is a comma-separated list of addresses. produce sends the lines "KEY VALUE" of its
// standard input, and exits 0 once all are acknowledged. consume starts from the group's commits,
// or else from the beginning, prints "PARTITION OFFSET KEY VALUE" for each record, commits as it
// goes, outlives a restart of the brokers, and leaves the group on SIGTERM. The Java and
// confluent-kafka drivers use the protocol that the environment's GROUP_PROTOCOL names.
//
// Drivers keep their client's defaults, but for acks=all, idempotence, checks of CRCs, and timers
// that would slow the test.
package clients
