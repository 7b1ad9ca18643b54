package metadata

import (
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	pb "github.com/ottla-dev/ottla/controller/internal/metadatapb"
	"github.com/ottla-dev/ottla/internal/format"
)

// record returns nil if this release does not know the kind.
func (c *converter) record(message *pb.Record) Record {
	switch kind := message.Kind.(type) {
	case *pb.Record_Found:
		m := kind.Found
		return &CreateCluster{ClusterID: string(m.ClusterId), Level: narrow[format.Level](c, m.Level)}
	case *pb.Record_SetLevel:
		return &SetLevel{Level: narrow[format.Level](c, kind.SetLevel.Level)}
	case *pb.Record_PutBroker:
		return &PutBroker{Broker: c.broker(kind.PutBroker)}
	case *pb.Record_RemoveBroker:
		return &RemoveBroker{ID: kind.RemoveBroker.Id}
	case *pb.Record_PutController:
		return &PutController{Controller: c.controller(kind.PutController)}
	case *pb.Record_RemoveController:
		return &RemoveController{ID: kind.RemoveController.Id}
	case *pb.Record_SetBrokerSettings:
		m := kind.SetBrokerSettings
		return &SetBrokerSettings{ID: m.Id, Settings: settingsFromProto(m.Settings)}
	case *pb.Record_CreateTopic:
		m := kind.CreateTopic
		return &CreateTopic{
			Name: string(m.Name), ID: c.id(m.Id), Settings: settingsFromProto(m.Settings), Grows: m.Grows,
		}
	case *pb.Record_UpdateTopic:
		m := kind.UpdateTopic
		return &UpdateTopic{ID: c.id(m.Id), Settings: settingsFromProto(m.Settings), Grows: m.Grows}
	case *pb.Record_DeleteTopic:
		return &DeleteTopic{ID: c.id(kind.DeleteTopic.Id)}
	case *pb.Record_KeepTopic:
		m := kind.KeepTopic
		return &KeepTopic{ID: c.id(m.Id), At: m.At, Until: m.Until, Returning: m.Returning, By: string(m.By)}
	case *pb.Record_UndeleteTopic:
		return &UndeleteTopic{ID: c.id(kind.UndeleteTopic.Id)}
	case *pb.Record_SetRemoval:
		m := kind.SetRemoval
		return &SetRemoval{Removal: Removal{m.Broker, c.id(m.TopicId), m.Partition}, Due: m.Due}
	case *pb.Record_PutPartition:
		return c.putPartition(kind.PutPartition)
	case *pb.Record_ReserveProducerIds:
		return &ReserveProducerIDs{Next: kind.ReserveProducerIds.Next}
	case *pb.Record_AddAcl:
		return &AddACL{ACL: c.acl(kind.AddAcl)}
	case *pb.Record_RemoveAcl:
		return &RemoveACL{ACL: c.acl(kind.RemoveAcl)}
	case *pb.Record_SetQuotas:
		return c.setQuotas(kind.SetQuotas)
	case *pb.Record_SetScramCredential:
		return c.setSCRAMCredential(kind.SetScramCredential)
	case *pb.Record_SetGroupSettings:
		m := kind.SetGroupSettings
		return &SetGroupSettings{Group: string(m.Group), Settings: settingsFromProto(m.Settings)}
	}
	return nil
}

func (r *CreateCluster) toProto() *pb.Record {
	m := &pb.Found{ClusterId: []byte(r.ClusterID), Level: int32(r.Level)}
	return &pb.Record{Kind: &pb.Record_Found{Found: m}}
}

func (r *SetLevel) toProto() *pb.Record {
	m := &pb.SetLevel{Level: int32(r.Level)}
	return &pb.Record{Kind: &pb.Record_SetLevel{SetLevel: m}}
}

func (l Levels) toProto() *pb.Levels { return &pb.Levels{Min: int32(l.Min), Max: int32(l.Max)} }

func (c *converter) levels(m *pb.Levels) Levels {
	return Levels{Min: narrow[format.Level](c, m.GetMin()), Max: narrow[format.Level](c, m.GetMax())}
}

func (r *PutBroker) toProto() *pb.Record {
	b := &r.Broker
	m := &pb.Broker{
		Id: b.ID, Epoch: b.Epoch, Incarnation: b.Incarnation[:],
		Fenced: b.Fenced, ShuttingDown: b.ShuttingDown, Draining: b.Draining,
		Rack: []byte(b.Rack), InterBroker: []byte(b.InterBroker), Levels: b.Levels.toProto(),
	}
	for _, e := range b.Endpoints {
		m.Endpoints = append(m.Endpoints,
			&pb.Endpoint{Listener: []byte(e.Listener), Host: []byte(e.Host), Port: e.Port})
	}
	for _, id := range b.Directories {
		m.Directories = append(m.Directories, id[:])
	}
	return &pb.Record{Kind: &pb.Record_PutBroker{PutBroker: m}}
}

func (c *converter) broker(m *pb.Broker) Broker {
	b := Broker{
		ID: m.Id, Epoch: m.Epoch, Incarnation: c.id(m.Incarnation),
		Fenced: m.Fenced, ShuttingDown: m.ShuttingDown, Draining: m.Draining,
		Rack: string(m.Rack), InterBroker: string(m.InterBroker), Levels: c.levels(m.Levels),
	}
	for _, e := range m.Endpoints {
		b.Endpoints = append(b.Endpoints,
			Endpoint{Listener: string(e.Listener), Host: string(e.Host), Port: e.Port})
	}
	for _, id := range m.Directories {
		b.Directories = append(b.Directories, c.id(id))
	}
	return b
}

func (r *RemoveBroker) toProto() *pb.Record {
	m := &pb.RemoveNode{Id: r.ID}
	return &pb.Record{Kind: &pb.Record_RemoveBroker{RemoveBroker: m}}
}

func (r *PutController) toProto() *pb.Record {
	c := &r.Controller
	m := &pb.Controller{
		Id: c.ID, Address: []byte(c.Address), IsBroker: c.IsBroker, Levels: c.Levels.toProto(),
	}
	return &pb.Record{Kind: &pb.Record_PutController{PutController: m}}
}

func (c *converter) controller(m *pb.Controller) Controller {
	return Controller{
		ID: m.Id, Address: string(m.Address), IsBroker: m.IsBroker, Levels: c.levels(m.Levels),
	}
}

func (r *RemoveController) toProto() *pb.Record {
	m := &pb.RemoveNode{Id: r.ID}
	return &pb.Record{Kind: &pb.Record_RemoveController{RemoveController: m}}
}

func (r *SetBrokerSettings) toProto() *pb.Record {
	m := &pb.SetBrokerSettings{Id: r.ID, Settings: settingsToProto(r.Settings)}
	return &pb.Record{Kind: &pb.Record_SetBrokerSettings{SetBrokerSettings: m}}
}

func (r *CreateTopic) toProto() *pb.Record {
	m := &pb.CreateTopic{
		Name: []byte(r.Name), Id: r.ID[:], Settings: settingsToProto(r.Settings), Grows: r.Grows,
	}
	return &pb.Record{Kind: &pb.Record_CreateTopic{CreateTopic: m}}
}

func (r *UpdateTopic) toProto() *pb.Record {
	m := &pb.UpdateTopic{Id: r.ID[:], Settings: settingsToProto(r.Settings), Grows: r.Grows}
	return &pb.Record{Kind: &pb.Record_UpdateTopic{UpdateTopic: m}}
}

func (r *DeleteTopic) toProto() *pb.Record {
	m := &pb.DeleteTopic{Id: r.ID[:]}
	return &pb.Record{Kind: &pb.Record_DeleteTopic{DeleteTopic: m}}
}

func (r *PutPartition) toProto() *pb.Record {
	p := &r.Partition
	m := &pb.PutPartition{
		TopicId: r.TopicID[:], Index: r.Index,
		Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Epoch: p.Epoch,
		Replicas: p.Replicas, Isr: p.ISR, Elr: p.ELR, LastKnownElr: p.LastKnownELR,
		Adding: p.Adding, Removing: p.Removing, Offline: p.Offline,
		MinIsr: int64(p.MinISR), Recovering: p.Recovering, SyncRequested: p.SyncRequested,
		Pinned: p.Pinned, Move: int32(p.Move), Factor: int64(p.Factor),
	}
	if end := p.FinalEnd; end != nil {
		m.FinalEnd = &pb.LogEnd{LastEpoch: end.LastEpoch, Offset: end.Offset}
	}
	for _, h := range p.Awaited {
		home := &pb.LogHome{Broker: h.Broker}
		for _, dir := range h.Directories {
			home.Directories = append(home.Directories, dir[:])
		}
		m.Awaited = append(m.Awaited, home)
	}
	return &pb.Record{Kind: &pb.Record_PutPartition{PutPartition: m}}
}

func (c *converter) putPartition(m *pb.PutPartition) *PutPartition {
	return &PutPartition{TopicID: c.id(m.TopicId), Index: m.Index, Partition: Partition{
		Leader: m.Leader, LeaderEpoch: m.LeaderEpoch, Epoch: m.Epoch,
		Replicas: brokerList(m.Replicas), ISR: brokerList(m.Isr),
		ELR: brokerList(m.Elr), LastKnownELR: brokerList(m.LastKnownElr),
		Adding: brokerList(m.Adding), Removing: brokerList(m.Removing), Offline: brokerList(m.Offline),
		MinISR: int(m.MinIsr), Recovering: m.Recovering, SyncRequested: m.SyncRequested,
		Pinned: m.Pinned, Move: narrow[MoveReason](c, m.Move), Factor: int(m.Factor),
		FinalEnd: logEnd(m.FinalEnd), Awaited: c.logHomes(m.Awaited),
	}}
}

func (c *converter) logHomes(messages []*pb.LogHome) (homes []LogHome) {
	for _, m := range messages {
		home := LogHome{Broker: m.Broker}
		for _, dir := range m.Directories {
			home.Directories = append(home.Directories, c.id(dir))
		}
		homes = append(homes, home)
	}
	return homes
}

func logEnd(m *pb.LogEnd) *LogEnd {
	if m == nil {
		return nil
	}
	return &LogEnd{LastEpoch: m.LastEpoch, Offset: m.Offset}
}

// brokerList removes a list's spare capacity. Images share the list, and an append into that capacity
// would be visible to others.
func brokerList(ids []int32) []int32 {
	if len(ids) == 0 {
		return nil
	}
	return slices.Clip(ids)
}

func (r *ReserveProducerIDs) toProto() *pb.Record {
	m := &pb.ReserveProducerIDs{Next: r.Next}
	return &pb.Record{Kind: &pb.Record_ReserveProducerIds{ReserveProducerIds: m}}
}

func (r *AddACL) toProto() *pb.Record {
	return &pb.Record{Kind: &pb.Record_AddAcl{AddAcl: r.ACL.toProto()}}
}

func (r *RemoveACL) toProto() *pb.Record {
	return &pb.Record{Kind: &pb.Record_RemoveAcl{RemoveAcl: r.ACL.toProto()}}
}

func (acl ACL) toProto() *pb.ACL {
	return &pb.ACL{
		ResourceType: int32(acl.ResourceType), Name: []byte(acl.Name), Pattern: int32(acl.Pattern),
		Principal: []byte(acl.Principal), Host: []byte(acl.Host),
		Operation: int32(acl.Operation), Permission: int32(acl.Permission),
	}
}

func (c *converter) acl(m *pb.ACL) ACL {
	return ACL{
		ResourceType: narrow[kmsg.ACLResourceType](c, m.ResourceType),
		Name:         string(m.Name),
		Pattern:      narrow[kmsg.ACLResourcePatternType](c, m.Pattern),
		Principal:    string(m.Principal),
		Host:         string(m.Host),
		Operation:    narrow[kmsg.ACLOperation](c, m.Operation),
		Permission:   narrow[kmsg.ACLPermissionType](c, m.Permission),
	}
}

func (r *SetQuotas) toProto() *pb.Record {
	e := &r.Entity
	m := &pb.SetQuotas{User: e.User.toProto(), ClientId: e.ClientID.toProto(), Ip: e.IP.toProto()}
	for _, name := range slices.Sorted(maps.Keys(r.Values)) {
		m.Values = append(m.Values, &pb.Quota{Name: []byte(name), Value: r.Values[name]})
	}
	return &pb.Record{Kind: &pb.Record_SetQuotas{SetQuotas: m}}
}

func (c *converter) setQuotas(m *pb.SetQuotas) *SetQuotas {
	r := &SetQuotas{Entity: Entity{
		User: entityName(m.User), ClientID: entityName(m.ClientId), IP: entityName(m.Ip),
	}}
	if len(m.Values) > 0 {
		r.Values = make(map[string]float64, len(m.Values))
	}
	for _, quota := range m.Values {
		if math.IsNaN(quota.Value) {
			c.err = errors.New("a quota is not a number")
		}
		r.Values[string(quota.Name)] = quota.Value
	}
	return r
}

func (n EntityName) toProto() *pb.EntityName {
	return &pb.EntityName{Present: n.Present, Default: n.Default, Name: []byte(n.Name)}
}

func entityName(m *pb.EntityName) EntityName {
	return EntityName{Present: m.GetPresent(), Default: m.GetDefault(), Name: string(m.GetName())}
}

func (r *SetSCRAMCredential) toProto() *pb.Record {
	c := &r.Credential
	m := &pb.SetSCRAMCredential{
		User: []byte(r.User), Mechanism: int32(r.Mechanism), Iterations: c.Iterations,
		Salt: []byte(c.Salt), StoredKey: []byte(c.StoredKey), ServerKey: []byte(c.ServerKey),
	}
	return &pb.Record{Kind: &pb.Record_SetScramCredential{SetScramCredential: m}}
}

func (c *converter) setSCRAMCredential(m *pb.SetSCRAMCredential) *SetSCRAMCredential {
	return &SetSCRAMCredential{
		User: string(m.User), Mechanism: narrow[SCRAMMechanism](c, m.Mechanism),
		Credential: SCRAMCredential{
			Iterations: m.Iterations,
			Salt:       string(m.Salt), StoredKey: string(m.StoredKey), ServerKey: string(m.ServerKey),
		},
	}
}

func (r *SetGroupSettings) toProto() *pb.Record {
	m := &pb.SetGroupSettings{Group: []byte(r.Group), Settings: settingsToProto(r.Settings)}
	return &pb.Record{Kind: &pb.Record_SetGroupSettings{SetGroupSettings: m}}
}
