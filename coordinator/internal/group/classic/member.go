package classic

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A Member is the part of a member's state that is carried over when the group changes its type.
type Member struct {
	ID         string
	InstanceID *string // set for a static member (KIP-345)
	ClientID   string
	ClientHost string
	JoinParams
	Assignment []byte
}

// A member is a [Member] with its state in the current rebalance.
type member struct {
	Member

	sessionTimer shard.Timer
	isNew        bool // its first join has not been answered
	pendingSync  bool // it has sent no SyncGroup in this generation

	// The reply functions of its parked JoinGroup and SyncGroup, or nil.
	joinReply func(*kmsg.JoinGroupResponse)
	syncReply func(*kmsg.SyncGroupResponse)
}

// JoinParams are the timeouts and protocols that a member sends in every JoinGroup.
type JoinParams struct {
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	Protocols        []Protocol // in order of preference, with distinct names
}

// A Protocol is the name of an assignor that a member supports, and the member's metadata for it. For a
// consumer, the metadata is its subscription.
type Protocol struct {
	Name     string
	Metadata []byte
}

// NewJoinParams copies the offered protocols. If a name is repeated, the first one counts.
func NewJoinParams(sessionMillis, rebalanceMillis int32, offered []kmsg.JoinGroupRequestProtocol) JoinParams {
	if rebalanceMillis == -1 { // version 0 of the request and of the record has no rebalance timeout
		rebalanceMillis = sessionMillis
	}
	jp := JoinParams{SessionTimeout: millis(sessionMillis), RebalanceTimeout: millis(rebalanceMillis)}
	seen := map[string]bool{}
	for _, p := range offered {
		if !seen[p.Name] {
			seen[p.Name] = true
			jp.Protocols = append(jp.Protocols, Protocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	return jp
}

// Metadata returns the member's metadata for a protocol, or nil if it does not offer the protocol.
func (jp JoinParams) Metadata(name string) []byte {
	for _, p := range jp.Protocols {
		if p.Name == name {
			return p.Metadata
		}
	}
	return nil
}

func (jp JoinParams) sameProtocols(other JoinParams) bool {
	return slices.EqualFunc(jp.Protocols, other.Protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// Size estimates the bytes of memory that a member with these parameters takes.
func (jp JoinParams) Size() int {
	const perMember, perProtocol = 512, 96
	size := perMember
	for _, p := range jp.Protocols {
		size += perProtocol + len(p.Name) + len(p.Metadata)
	}
	return size
}

// selectProtocol chooses the group's protocol. Each member votes for the one that it prefers among
// those that all members support. A tie goes to the choice of the oldest member that voted for a tied
// protocol.
func selectProtocol(members []*member) string {
	support := map[string]int{}
	for _, m := range members {
		for _, p := range m.Protocols {
			support[p.Name]++
		}
	}
	var choices []string
	votes, most := map[string]int{}, 0
	for _, m := range members {
		for _, p := range m.Protocols {
			if support[p.Name] == len(members) {
				choices = append(choices, p.Name)
				votes[p.Name]++
				most = max(most, votes[p.Name])
				break
			}
		}
	}
	// A join is accepted only if some protocol stays common to all members, so choices is not empty.
	return choices[slices.IndexFunc(choices, func(name string) bool { return votes[name] == most })]
}

// AddSubscription adds the topics named in a consumer's metadata to topics, and reports whether
// it could be read. It reads only the fields of version 0, with which every version starts.
func AddSubscription(topics map[string]bool, metadata []byte) bool {
	r := kbin.Reader{Src: metadata}
	r.Int16()
	count := r.Int32()
	for i := int32(0); i < count && r.Ok(); i++ {
		topics[r.String()] = true
	}
	r.NullableBytes()
	return count >= 0 && r.Ok()
}
