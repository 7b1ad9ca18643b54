package classic

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// The schema is Kafka's. A key starts with its type and a value with its version.
const (
	groupKeyType  = 2
	groupVersion  = 3
	newestVersion = 4
)

// Owns implements [group.Type].
func (s *Type) Owns(keyType uint16) bool { return keyType == groupKeyType }

// Replay implements [group.Type].
func (s *Type) Replay(r shard.Record) error {
	var key kmsg.GroupMetadataKey
	r.Value = bytes.Clone(r.Value) // the value keeps slices of what it is decoded from
	value, err := shard.Decode[kmsg.GroupMetadataValue](r, &key, newestVersion)
	if err == nil && value != nil {
		err = checkMembers(value.Members)
	}
	if err != nil {
		return fmt.Errorf("group record: %w", err)
	}
	s.apply(key.Group, value)
	return nil
}

// apply sets a group's snapshot, or removes it if value is nil.
func (s *Type) apply(id string, value *kmsg.GroupMetadataValue) {
	g := s.Ensure(id)
	s.ensure(g).stored = value
	s.DropIfNoRecords(g)
}

// store writes and applies a group's snapshot, or its tombstone if value is nil.
func (s *Type) store(id string, value *kmsg.GroupMetadataValue) error {
	if err := s.Write(id, groupRecord(id, value)); err != nil {
		return err
	}
	s.apply(id, value)
	return nil
}

// Erase implements [group.Type]. It writes the classic tombstone even if g has another type, which does
// no harm.
func (s *Type) Erase(g *group.Group) error {
	if err := s.store(g.ID, nil); err != nil {
		return err
	}
	s.Forget(g)
	return nil
}

// checkMembers refuses a snapshot with an empty member id, or a repeated member id or instance id. No
// coordinator writes one, and it would corrupt the group's maps.
func checkMembers(members []kmsg.GroupMetadataValueMember) error {
	ids, instances := map[string]bool{"": true}, map[string]bool{}
	for _, m := range members {
		if ids[m.MemberID] || m.InstanceID != nil && instances[*m.InstanceID] {
			return fmt.Errorf("member %q has no id, or shares one", m.MemberID)
		}
		ids[m.MemberID] = true
		if m.InstanceID != nil {
			instances[*m.InstanceID] = true
		}
	}
	return nil
}

func groupRecord(id string, value *kmsg.GroupMetadataValue) shard.Record {
	key := kmsg.GroupMetadataKey{Version: groupKeyType, Group: id}
	r := shard.Record{Key: key.AppendTo(nil)}
	if value != nil {
		r.Value = value.AppendTo(nil)
	}
	return r
}

// snapshot describes the group as it would be with these members and this leader.
func (c *Group) snapshot(members []*member, leader string) *kmsg.GroupMetadataValue {
	value := &kmsg.GroupMetadataValue{
		Version: groupVersion, ProtocolType: c.protocolType, Generation: c.generation,
		CurrentStateTimestamp: c.since,
	}
	if len(members) > 0 {
		value.Protocol, value.Leader = new(c.protocol), &leader
	}
	for _, m := range members {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			RebalanceTimeoutMillis: int32(m.RebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(m.SessionTimeout.Milliseconds()),
			Subscription:           m.Metadata(c.protocol),
			Assignment:             m.Assignment,
		})
	}
	return value
}

// restore is the inverse of snapshot. Every member gets a full session timeout, because it could not
// reach a coordinator during the load.
func (c *Group) restore(value *kmsg.GroupMetadataValue) {
	c.protocolType, c.generation = value.ProtocolType, value.Generation
	c.since = value.CurrentStateTimestamp
	if value.Protocol != nil {
		c.protocol = *value.Protocol
	}
	for _, stored := range value.Members {
		m := &member{Member: Member{
			ID: stored.MemberID, InstanceID: stored.InstanceID, Assignment: stored.Assignment,
			ClientID: stored.ClientID, ClientHost: stored.ClientHost,
			JoinParams: NewJoinParams(stored.SessionTimeoutMillis, stored.RebalanceTimeoutMillis, nil),
		}}
		m.Protocols = []Protocol{{c.protocol, stored.Subscription}}
		c.add(m)
		c.renewSession(m)
		c.phase = stable
		if value.Leader != nil && *value.Leader == m.ID {
			c.leader = m.ID
		}
	}
	c.readSubscriptions()
	switch {
	case len(c.members) > c.state.settings.MaxSize:
		c.rebalance(cause{reason: "the group is larger than group.max.size"})
	case len(c.members) > 0 && value.Leader == nil:
		c.rebalance(cause{reason: "the last member of the consumer protocol is gone"})
	}
}
