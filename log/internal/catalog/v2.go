package catalog

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/log"
	pb "github.com/ottla-dev/ottla/log/internal/catalog/catalogpb"
	"github.com/ottla-dev/ottla/protocol"
)

func encodeCatalogV2(c Catalog) ([]byte, error) {
	var m pb.Catalog
	if c.CleanEpoch != Unclean {
		m.CleanEpoch = &c.CleanEpoch
	}
	for _, id := range c.Logs {
		m.Logs = append(m.Logs, idToV2(id))
	}
	return proto.Marshal(&m)
}

func decodeCatalogV2(payload []byte) (Catalog, bool) {
	var m pb.Catalog
	if err := proto.Unmarshal(payload, &m); err != nil {
		return Catalog{}, false
	}
	logs, ok := idsFromV2(m.Logs)
	c := Catalog{CleanEpoch: Unclean, Logs: logs}
	if m.CleanEpoch != nil {
		c.CleanEpoch = *m.CleanEpoch
	}
	return c, ok
}

func encodeAmendmentsV2(a Amendments) ([]byte, error) {
	var m pb.Amendments
	for _, id := range slices.SortedFunc(maps.Keys(a), log.ID.Compare) {
		if a[id] {
			m.Added = append(m.Added, idToV2(id))
		} else {
			m.Removed = append(m.Removed, idToV2(id))
		}
	}
	return proto.Marshal(&m)
}

func decodeAmendmentsV2(payload []byte) (Amendments, bool) {
	var m pb.Amendments
	if err := proto.Unmarshal(payload, &m); err != nil {
		return nil, false
	}
	ids, ok := idsFromV2(slices.Concat(m.Added, m.Removed))
	a := Amendments{}
	for i, id := range ids {
		a[id] = i < len(m.Added)
	}
	return a, ok
}

func idToV2(id log.ID) *pb.Log {
	return &pb.Log{TopicId: id.TopicID[:], Partition: id.Partition, Topic: []byte(id.Topic)}
}

func idsFromV2(logs []*pb.Log) (ids []log.ID, ok bool) {
	for _, l := range logs {
		if len(l.TopicId) != len(protocol.TopicID{}) {
			return nil, false
		}
		topicID := protocol.TopicID(l.TopicId)
		ids = append(ids, log.ID{Topic: string(l.Topic), TopicID: topicID, Partition: l.Partition})
	}
	return ids, true
}
