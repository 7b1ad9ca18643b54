package metadata

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
)

// A snapshot has four parts: a version byte, the Raft index in 8 bytes, an entry whose records rebuild
// the image from nothing, and a CRC-32C of all that. The index and the checksum are big-endian.
const (
	snapshotVersion    = 1
	snapshotHeaderSize = 1 + 8
)

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// Snapshot encodes the image, in the format of its own level. Equal images give equal bytes.
func (m *Image) Snapshot() []byte {
	version, appendRecord := encodingAt(m.level)
	data := append(binary.BigEndian.AppendUint64([]byte{snapshotVersion}, m.index), version)
	m.eachRecord(func(r Record) { data = appendRecord(data, r) })
	return binary.BigEndian.AppendUint32(data, checksum(data))
}

// eachRecord visits the records that rebuild the image from nothing.
func (m *Image) eachRecord(visit func(Record)) {
	if m.clusterID != "" {
		visit(&CreateCluster{ClusterID: m.clusterID, Level: m.level})
	}
	if m.nextProducerID > 0 {
		visit(&ReserveProducerIDs{Next: m.nextProducerID})
	}
	for _, controller := range m.controllers {
		visit(&PutController{Controller: *controller})
	}
	for _, broker := range m.brokers {
		visit(&PutBroker{Broker: *broker})
	}
	for _, id := range slices.Sorted(maps.Keys(m.settings)) {
		visit(&SetBrokerSettings{ID: id, Settings: m.settings[id]})
	}
	for group, settings := range m.ConfiguredGroups() {
		visit(&SetGroupSettings{Group: group, Settings: settings})
	}
	for credential := range m.SCRAMCredentials() {
		visit(credential)
	}
	for acl := range m.acls.All() {
		visit(&AddACL{ACL: acl})
	}
	for entity, values := range m.quotas.All() {
		visit(&SetQuotas{Entity: entity, Values: values})
	}
	for r := range m.Removals() {
		visit(&SetRemoval{Removal: r, Due: true})
	}
	create := func(t *Topic, name string) {
		visit(&CreateTopic{Name: name, ID: t.ID, Settings: t.Settings, Grows: t.Grows})
		for i, p := range t.Partitions() {
			visit(&PutPartition{TopicID: t.ID, Index: i, Partition: *p})
		}
	}
	// Deleted topics come first. Each is created under its former name, which a live topic may have taken
	// since.
	for t := range m.DeletedTopics() {
		create(t, t.Deletion.Name)
		visit(t.KeepRecord())
	}
	for t := range m.Topics() {
		create(t, t.Name)
	}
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
