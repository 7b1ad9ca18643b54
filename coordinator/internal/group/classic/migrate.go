package classic

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A Host is a group of another type that classic members can be in, and that can become a classic
// group. This file is the classic side of such a change, in both directions.
type Host interface {
	Server
	Live() bool
	HasMembers() bool
	// Erase ends the host. Its first batch does that, and also holds the successor's records.
	Erase(successor ...shard.Record) error
}

// A Handover is what a classic group passes on to the group that takes its place.
type Handover struct {
	ProtocolType string // empty if it never had a member
	Protocol     string
	Generation   int32
	Since        int64    // when it entered its state, in Unix milliseconds
	Members      []Member // oldest first
	// Tombstones end it in the log. They belong in the batch that begins its successor.
	Tombstones []shard.Record
}

// Handover changes nothing. The caller stores the successor, and then calls [Type.Dissolve].
func (s *Type) Handover(g *group.Group) (h Handover) {
	c := s.Of(g)
	if c == nil {
		return h
	}
	h = Handover{
		ProtocolType: c.protocolType, Protocol: c.protocol, Generation: c.generation,
		Since: c.since,
	}
	for _, m := range c.members {
		h.Members = append(h.Members, m.Member)
	}
	if c.stored != nil {
		h.Tombstones = []shard.Record{groupRecord(g.ID, nil)}
	}
	return h
}

// Dissolve forgets g's classic group. It stops the timers, and tells those who wait to join again.
func (s *Type) Dissolve(g *group.Group) {
	c := s.Of(g)
	if c == nil {
		return
	}
	for _, m := range c.members {
		c.answerJoin(m, JoinRefusal(m.ID, kerr.RebalanceInProgress))
		c.answerSync(m, SyncRefusal(kerr.RebalanceInProgress))
		s.Env.Cancel(&m.session)
	}
	for _, id := range slices.Sorted(maps.Keys(c.pending)) {
		c.removePending(c.pending[id])
	}
	s.Env.Cancel(&c.deadline)
	c.phase = empty // so that an assignment that is being stored is never handed out
	g.Set(s, nil)
}

// TakeOver makes g a classic group of these consumers in place of host, and starts a rebalance. They
// must have a protocol in common. If that cannot be stored, host stays as it is.
func (s *Type) TakeOver(g *group.Group, host Host, generation int32, heirs []Member) {
	members := make([]*member, len(heirs))
	for i, m := range heirs {
		members[i] = &member{Member: m}
	}
	draft := Group{
		protocolType: ConsumerProtocolType, protocol: electProtocol(members),
		generation: generation, since: s.Env.Now().UnixMilli(),
	}
	snapshot := draft.snapshot(members, "")
	snapshot.Leader = nil // which makes this coordinator, or the next, start a rebalance
	if err := host.Erase(groupRecord(g.ID, snapshot)); err != nil && host.Live() {
		return
	}
	s.Logger.Info("group changed to the classic protocol", "group", g.ID, "members", len(members))
	c := s.Of(g)
	c.Start()
	for _, m := range heirs {
		c.setTerms(c.byID[m.ID], m.Terms) // the snapshot has only the elected protocol
	}
}
