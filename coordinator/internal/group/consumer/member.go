package consumer

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A member belongs to a consumer group, whichever protocol it speaks.
type member struct {
	id       string
	records  memberRecords // which of the three below are in the log
	metadata memberMetadata
	target   assign.Set
	current  currentAssignment

	digest uint64 // of what the assignor is told about the member
	view   view

	session    shard.Timer
	revocation shard.Timer // for a classic member, the deadline of the request that it owes
	mustSync   bool        // a classic member between its JoinGroup and its SyncGroup

	awaitedSince time.Time // for the history: when the rebalance began that has it revoking
}

type memberRecords uint8

const (
	hasMetadata memberRecords = 1 << iota
	hasTarget
	hasAssignment
)

// A memberMetadata is what a member has said about itself.
type memberMetadata struct {
	instanceID, rackID     *string
	clientID, clientHost   string
	topics                 []string // sorted, each once
	regex, assignor        string   // empty for none
	rebalanceTimeoutMillis int32
	classic                *classic.Terms // nil unless it speaks the classic protocol
}

// A currentAssignment is where a member stands. It is never changed after it is made.
type currentAssignment struct {
	epoch, previousEpoch int32
	assigned             assign.Set // it may read these
	revoking             assign.Set // it has been told to stop, and has not confirmed
	waiting              bool       // others still hold part of its target
	// since has the epoch at which it got each partition of either set (KIP-1251).
	since map[assign.Partition]int32
}

// The epochs with which a member leaves.
const (
	leaveEpoch = -1
	awayEpoch  = -2 // a static member that will be back
)

// size estimates the memory that a member with this metadata holds.
func (p *memberMetadata) size() int {
	const perMember = 1024
	size := perMember + len(p.clientID) + len(p.regex) + len(text(p.instanceID)) + len(text(p.rackID)) +
		sizeOfNames(p.topics)
	if p.classic != nil {
		size += p.classic.Size()
	}
	return size
}

func sizeOfNames(names []string) (size int) {
	const perName = 32
	for _, name := range names {
		size += perName + len(name)
	}
	return size
}

// subscription returns topic names in the form that a member's metadata keeps.
func subscription(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
