package metadata

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
)

// A snapshot is a version byte, the Raft index in 8 bytes, an entry whose records
// rebuild the image from nothing, and a CRC-32C of all that. Both are big-endian.
const (
	snapshotVersion    = 1
	snapshotHeaderSize = 1 + 8
)

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// Snapshot encodes the image. Equal images give equal bytes.
func (m *Image) Snapshot() []byte {
	header := binary.BigEndian.AppendUint64([]byte{snapshotVersion}, m.index)
	c := codec{data: append(header, entryVersion)}
	if m.clusterID != "" {
		c.write(&Found{ClusterID: m.clusterID, Level: m.level})
	}
	if m.nextProducerID > 0 {
		c.write(&ReserveProducerIDs{Next: m.nextProducerID})
	}
	for _, controller := range m.controllers {
		c.write(&PutController{Controller: *controller})
	}
	for _, broker := range m.brokers {
		c.write(&PutBroker{Broker: *broker})
	}
	for _, id := range slices.Sorted(maps.Keys(m.settings)) {
		c.write(&SetBrokerSettings{ID: id, Settings: m.settings[id]})
	}
	for group, settings := range m.ConfiguredGroups() {
		c.write(&SetGroupSettings{Group: group, Settings: settings})
	}
	for credential := range m.SCRAMCredentials() {
		c.write(credential)
	}
	for acl := range m.acls.All() {
		c.write(&AddACL{ACL: acl})
	}
	for entity, values := range m.quotas.All() {
		c.write(&SetQuotas{Entity: entity, Values: values})
	}
	for t := range m.Topics() {
		c.write(&CreateTopic{Name: t.Name, ID: t.ID, Settings: t.Settings, Grows: t.Grows})
		for i, p := range t.Partitions() {
			c.write(&PutPartition{TopicID: t.ID, Index: i, Partition: *p})
		}
	}
	return binary.BigEndian.AppendUint32(c.data, checksum(c.data))
}

// Restore reverses [Image.Snapshot].
func Restore(snapshot []byte) (*Image, error) {
	end := len(snapshot) - crc32.Size
	if end < snapshotHeaderSize || checksum(snapshot[:end]) != binary.BigEndian.Uint32(snapshot[end:]) {
		return nil, fmt.Errorf("%w: the snapshot does not match its checksum", errDamaged)
	}
	if snapshot[0] != snapshotVersion {
		return nil, fmt.Errorf("snapshot version %d: %w", snapshot[0], ErrNewer)
	}
	records, err := Decode(snapshot[snapshotHeaderSize:end])
	if err != nil {
		return nil, fmt.Errorf("reading the snapshot: %w", err)
	}
	return Empty().Apply(binary.BigEndian.Uint64(snapshot[1:]), records)
}
