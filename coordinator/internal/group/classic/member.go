package classic

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A Member is what a member of a classic group has said and been given. It outlasts a change of the
// group's type.
type Member struct {
	ID         string
	InstanceID *string // set for a static member (KIP-345)
	ClientID   string
	ClientHost string
	Terms
	Assignment []byte
}

// A member is a Member and where it stands in the current rebalance.
type member struct {
	Member

	session  shard.Timer
	isNew    bool // its first join has not been answered
	mustSync bool // it has sent no SyncGroup in this generation

	// The replies of its parked requests, or nil.
	joining func(*kmsg.JoinGroupResponse)
	syncing func(*kmsg.SyncGroupResponse)
}

// Terms are what a member states anew with each join.
type Terms struct {
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	Protocols        []Protocol // best first, with distinct names
}

// A Protocol is a way to assign partitions, and what the member tells the leader under it.
type Protocol struct {
	Name     string
	Metadata []byte
}

// NewTerms copies what it keeps of offered.
func NewTerms(sessionMillis, rebalanceMillis int32, offered []kmsg.JoinGroupRequestProtocol) Terms {
	if rebalanceMillis == -1 { // the first version of the request, and of the record, has none
		rebalanceMillis = sessionMillis
	}
	t := Terms{SessionTimeout: millis(sessionMillis), RebalanceTimeout: millis(rebalanceMillis)}
	seen := map[string]bool{}
	for _, p := range offered {
		if !seen[p.Name] {
			seen[p.Name] = true
			t.Protocols = append(t.Protocols, Protocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	return t
}

// Metadata returns nil if the member does not offer the protocol.
func (t Terms) Metadata(name string) []byte {
	for _, p := range t.Protocols {
		if p.Name == name {
			return p.Metadata
		}
	}
	return nil
}

func (t Terms) sameProtocols(other Terms) bool {
	return slices.EqualFunc(t.Protocols, other.Protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// Size estimates the memory that a member on these terms holds.
func (t Terms) Size() int {
	const perMember, perProtocol = 512, 96
	size := perMember
	for _, p := range t.Protocols {
		size += perProtocol + len(p.Name) + len(p.Metadata)
	}
	return size
}

// electProtocol lets each member vote for its favourite among the protocols that all support.
// A tie goes to the choice of the oldest member among those tied.
func electProtocol(members []*member) string {
	support := map[string]int{}
	for _, m := range members {
		for _, p := range m.Protocols {
			support[p.Name]++
		}
	}
	var ballots []string
	votes, most := map[string]int{}, 0
	for _, m := range members {
		for _, p := range m.Protocols {
			if support[p.Name] == len(members) {
				ballots = append(ballots, p.Name)
				votes[p.Name]++
				most = max(most, votes[p.Name])
				break
			}
		}
	}
	// Joins admit only members that keep some protocol common to all, so there is a ballot.
	return ballots[slices.IndexFunc(ballots, func(name string) bool { return votes[name] == most })]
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
