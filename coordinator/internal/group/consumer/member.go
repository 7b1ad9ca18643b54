package consumer

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A member is a member of a consumer group. It may use either protocol.
type member struct {
	id       string
	records  memberRecords // which of metadata, target and current have a record in the log
	metadata memberMetadata
	target   assign.Set
	current  currentAssignment

	hash      uint64 // its share of the group's input hash
	regexView regexView

	sessionTimer   shard.Timer
	rebalanceTimer shard.Timer // bounds a revocation, or a classic member's next JoinGroup or SyncGroup
	pendingSync    bool        // a classic member between its JoinGroup and its SyncGroup

	revokingSince time.Time // for the history: the start of the rebalance that made it revoke
}

type memberRecords uint8

const (
	hasMetadata memberRecords = 1 << iota
	hasTarget
	hasAssignment
)

// A memberMetadata is what a member has sent about itself: Kafka's ConsumerGroupMemberMetadataValue.
type memberMetadata struct {
	instanceID, rackID     *string
	clientID, clientHost   string
	topics                 []string // sorted, each once
	regex, assignor        string   // empty for none
	rebalanceTimeoutMillis int32
	classic                *classic.JoinParams // nil unless it speaks the classic protocol
}

// A currentAssignment is a member's epoch and the partitions that it holds now. It is immutable.
type currentAssignment struct {
	epoch, previousEpoch int32
	assigned             assign.Set // the partitions that it may read
	pendingRevocation    assign.Set // it has been told to revoke these, and has not confirmed
	unreleased           bool       // other members still hold part of its target assignment
	// assignmentEpochs holds the epoch at which the member got each partition of the two sets
	// (KIP-1251).
	assignmentEpochs map[assign.Partition]int32
}

// The epochs with which a member leaves.
const (
	leaveEpoch       = -1
	staticLeaveEpoch = -2 // a static member that will be back
)

// size estimates the memory that a member with this metadata holds.
func (md *memberMetadata) size() int {
	const perMember = 1024
	size := perMember + len(md.clientID) + len(md.regex) + len(valueOrEmpty(md.instanceID)) + len(valueOrEmpty(md.rackID)) +
		sizeOfNames(md.topics)
	if md.classic != nil {
		size += md.classic.Size()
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

// sortedTopics returns a sorted copy of names without repeats.
func sortedTopics(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
