package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A member belongs to a classic group.
type member struct {
	id         string
	instanceID *string // set for a static member (KIP-345)
	clientID   string
	clientHost string
	terms
	assignment []byte

	session  shard.Timer
	isNew    bool // its first join has not been answered
	mustSync bool // it has sent no SyncGroup in this generation

	// The replies of its parked requests, or nil.
	joining func(*kmsg.JoinGroupResponse)
	syncing func(*kmsg.SyncGroupResponse)
}

// terms are what a member states anew with each join.
type terms struct {
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
	protocols        []memberProtocol // best first, with distinct names
}

type memberProtocol struct {
	name     string
	metadata []byte
}

func newTerms(sessionMillis, rebalanceMillis int32, offered []kmsg.JoinGroupRequestProtocol) terms {
	if rebalanceMillis == -1 { // the first version of the request, and of the record, has none
		rebalanceMillis = sessionMillis
	}
	t := terms{sessionTimeout: millis(sessionMillis), rebalanceTimeout: millis(rebalanceMillis)}
	seen := map[string]bool{}
	for _, p := range offered {
		if !seen[p.Name] {
			seen[p.Name] = true
			t.protocols = append(t.protocols, memberProtocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	return t
}

func (t terms) metadata(name string) []byte {
	for _, p := range t.protocols {
		if p.name == name {
			return p.metadata
		}
	}
	return nil
}

func (t terms) sameProtocols(other terms) bool {
	return slices.EqualFunc(t.protocols, other.protocols, func(a, b memberProtocol) bool {
		return a.name == b.name && bytes.Equal(a.metadata, b.metadata)
	})
}

// size estimates the memory that a member on these terms holds.
func (t terms) size() int {
	const perMember, perProtocol = 512, 96
	size := perMember
	for _, p := range t.protocols {
		size += perProtocol + len(p.name) + len(p.metadata)
	}
	return size
}

// electProtocol lets each member vote for its favourite among the protocols that all support.
// A tie goes to the choice of the oldest member among those tied.
func electProtocol(members []*member) string {
	support := map[string]int{}
	for _, m := range members {
		for _, p := range m.protocols {
			support[p.name]++
		}
	}
	var ballots []string
	votes, most := map[string]int{}, 0
	for _, m := range members {
		for _, p := range m.protocols {
			if support[p.name] == len(members) {
				ballots = append(ballots, p.name)
				votes[p.name]++
				most = max(most, votes[p.name])
				break
			}
		}
	}
	// Joins admit only members that keep some protocol common to all, so there is a ballot.
	return ballots[slices.IndexFunc(ballots, func(name string) bool { return votes[name] == most })]
}

// addSubscription adds the topics named in a consumer's metadata to topics, and reports whether
// it could be read. It reads only the fields of version 0, with which every version starts.
func addSubscription(topics map[string]bool, metadata []byte) bool {
	r := kbin.Reader{Src: metadata}
	r.Int16()
	count := r.Int32()
	for i := int32(0); i < count && r.Ok(); i++ {
		topics[r.String()] = true
	}
	r.NullableBytes()
	return count >= 0 && r.Ok()
}
