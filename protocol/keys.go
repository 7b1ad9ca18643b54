package protocol

import "github.com/twmb/franz-go/pkg/kmsg"

// The keys of Ottla's own APIs. They lie far above the keys that Kafka assigns, are never
// advertised in ApiVersions, and have no tagged fields in their headers.
const (
	// ControllerKey carries Raft messages, and the calls of any node to a controller.
	ControllerKey int16 = 30000
	// RebalancesKey asks a group's coordinator for its last rebalances. In version 0 the request is
	// the group's id, and the reply a [RebalancesReply] in JSON.
	RebalancesKey int16 = 30001
	// BalanceKey steers the moves of replicas that the controller plans. In version 0 the request is
	// a [BalanceRequest] in JSON, and the reply a [BalanceReply]. Any broker serves it, and every
	// action may be repeated.
	BalanceKey int16 = 30002
	// LagKey asks a broker for the offsets from which another node computes its consumer lag metrics.
	LagKey int16 = 30003
	// DisksKey asks a broker which disks have failed or are stalled. In version 0 the request is empty,
	// and the reply a [DisksReply] in JSON.
	DisksKey int16 = 30004
	// LendKey asks a broker for batches with which to patch a damaged replica of a partition that has no
	// leader, from format level 2 on. In version 0 the request is a [LendRequest] in JSON, and the reply
	// is record batches.
	LendKey int16 = 30020
	// TopicsKey lists, undeletes and purges deleted topics, and names a topic's producers. In version 0
	// the request is a [TopicsRequest] in JSON, and the reply a [TopicsReply]. Any broker serves it, and
	// every action may be repeated.
	TopicsKey int16 = 30010
)

// KeyName returns the name of an API, whether it is Kafka's or Ottla's, or "Unknown".
func KeyName(key int16) string {
	switch key {
	case ControllerKey:
		return "ControllerCall"
	case RebalancesKey:
		return "Rebalances"
	case BalanceKey:
		return "Balance"
	case LagKey:
		return "Lag"
	case LendKey:
		return "Lend"
	case DisksKey:
		return "Disks"
	case TopicsKey:
		return "Topics"
	}
	return kmsg.NameForKey(key)
}
