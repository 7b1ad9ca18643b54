// Package store keeps one voter's Raft state: its Raft id, term and vote, the latest snapshot, and the
// entries after that. It takes the place of Kafka's __cluster_metadata log directory and quorum-state
// file.
//
// [Open] returns a [Store] in a bbolt file. [Mem] is one in memory, for simulations. Both hold the same
// checksummed values and pass the same tests.
//
// The caller first calls Load. It then stages updates with Write, and must call Sync before it tells
// another node anything that depends on them.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

var (
	// ErrDamaged means that what is stored is not what was written.
	ErrDamaged = errors.New("the quorum's store is damaged")
	// ErrNewer means that a later release wrote the store.
	ErrNewer = errors.New("the quorum's store was written by a newer release of Ottla")
	// ErrFull means that the store's disk has no room. The store is as it was.
	ErrFull = errors.New("the disk of the quorum's store is full")

	errClosed = errors.New("the quorum's store is closed")
)

// A Store holds Raft's durable state. Only one goroutine may use it at a time.
type Store interface {
	// Load returns what has been synced.
	Load() (State, error)
	// Write stages an update. Until Sync has returned, a crash or Close loses it.
	Write(Update)
	// Sync makes the staged updates durable, either all or none of them. After [ErrFull] they stay
	// staged, except for those that are optional.
	Sync() error
	// Reserve allocates disk space for that many more bytes, or fails with [ErrFull]. The store keeps
	// some headroom beyond that, so that it can still be written after another program has filled the
	// disk.
	Reserve(bytes int) error
	// Close may be called more than once.
	Close() error
}

// State is the content of a Store. Fields that were never written are zero.
type State struct {
	RaftID   uint64
	Hard     *pb.HardState
	Snapshot *pb.Snapshot
	Entries  []*pb.Entry // follow the snapshot without a gap
}

// An Update changes the fields that it sets, in this order.
type Update struct {
	RaftID     uint64
	Hard       *pb.HardState
	Snapshot   *pb.Snapshot // also drops the entries that it covers
	DiscardLog bool         // drops every entry
	Entries    []*pb.Entry  // replace the log from the first one's index on

	// Optional marks an update that may be dropped if the disk is full, such as a snapshot that only
	// shortens the log.
	Optional bool
}

// A table is the ordered map under a Store, within one transaction.
type table interface {
	put(key, value []byte) error
	// drop deletes the keys from first to last, inclusive.
	drop(first, last []byte) error
	// each visits the keys in order.
	each(func(key, value []byte) error) error
}

// A key is one of these bytes. In the key of an entry, the entry's index follows.
const (
	keyEntry    = 'e'
	keyHard     = 'h'
	keyRaftID   = 'i'
	keySnapshot = 's'
)

// A value has three parts: a CRC-32C of the key and the other two parts, a version byte, and the payload.
const (
	version     = 1
	valueHeader = 5
)

func entryKey(index uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{keyEntry}, index)
}

func checksum(key, rest []byte) uint32 {
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, rest)
}

func seal(key []byte, version byte, payload []byte) []byte {
	value := append([]byte{0, 0, 0, 0, version}, payload...)
	binary.BigEndian.PutUint32(value, checksum(key, value[4:]))
	return value
}

func unseal(key, value []byte) ([]byte, error) {
	switch {
	case len(key) == 0, len(value) < valueHeader,
		binary.BigEndian.Uint32(value) != checksum(key, value[4:]):
		return nil, fmt.Errorf("%w: wrong checksum at key %x", ErrDamaged, key)
	case value[4] > version:
		return nil, fmt.Errorf("%w: it has version %d, and this release reads %d",
			ErrNewer, value[4], version)
	}
	return value[valueHeader:], nil
}

func write(t table, updates []Update) error {
	var err error
	put := func(key []byte, m proto.Message) {
		payload, failure := proto.Marshal(m)
		err = errors.Join(err, failure, t.put(key, seal(key, version, payload)))
	}
	drop := func(first, last uint64) {
		err = errors.Join(err, t.drop(entryKey(first), entryKey(last)))
	}
	const end = ^uint64(0)
	for _, u := range updates {
		if u.RaftID != 0 {
			key, id := []byte{keyRaftID}, binary.BigEndian.AppendUint64(nil, u.RaftID)
			err = errors.Join(err, t.put(key, seal(key, version, id)))
		}
		if u.Hard != nil {
			put([]byte{keyHard}, u.Hard)
		}
		if u.Snapshot != nil {
			put([]byte{keySnapshot}, u.Snapshot)
			drop(0, u.Snapshot.GetMetadata().GetIndex())
		}
		if u.DiscardLog {
			drop(0, end)
		}
		if len(u.Entries) > 0 {
			drop(u.Entries[0].GetIndex(), end)
		}
		for _, e := range u.Entries {
			put(entryKey(e.GetIndex()), e)
		}
	}
	return err
}

func read(t table) (State, error) {
	var s State
	if err := t.each(s.add); err != nil {
		return State{}, err
	}
	if err := s.check(); err != nil {
		return State{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return s, nil
}

func (s *State) add(key, value []byte) error {
	payload, err := unseal(key, value)
	if err != nil {
		return err
	}
	switch {
	case key[0] == keyRaftID && len(payload) == 8:
		s.RaftID = binary.BigEndian.Uint64(payload)
	case key[0] == keyHard:
		s.Hard = &pb.HardState{}
		err = proto.Unmarshal(payload, s.Hard)
	case key[0] == keySnapshot:
		s.Snapshot = &pb.Snapshot{}
		err = proto.Unmarshal(payload, s.Snapshot)
	case key[0] == keyEntry:
		e := &pb.Entry{}
		err = proto.Unmarshal(payload, e)
		s.Entries = append(s.Entries, e)
	default:
		err = errors.New("unknown key")
	}
	if err != nil {
		return fmt.Errorf("%w: key %x: %w", ErrDamaged, key, err)
	}
	return nil
}

// check detects values that are missing altogether, which no checksum can show.
func (s *State) check() error {
	formed := s.Snapshot != nil || s.Hard != nil || len(s.Entries) > 0
	if formed && (s.RaftID == 0 || s.Snapshot == nil || s.Hard == nil) {
		return errors.New("the Raft id, the vote or the snapshot is missing")
	}
	last := s.Snapshot.GetMetadata().GetIndex()
	for _, e := range s.Entries {
		last++
		if e.GetIndex() != last {
			return fmt.Errorf("entry %d is missing", last)
		}
	}
	if s.Hard.GetCommit() > last {
		return fmt.Errorf("entries %d to %d are missing", last+1, s.Hard.GetCommit())
	}
	return nil
}

// stage adds u to the staged updates. An update of the hard state alone is merged into the previous
// update. Changes of the commit index are not synced, and would otherwise pile up.
func stage(staged []Update, u Update) []Update {
	onlyHard := u.Hard != nil && u.RaftID == 0 && u.Snapshot == nil && !u.DiscardLog &&
		len(u.Entries) == 0
	if onlyHard && len(staged) > 0 {
		staged[len(staged)-1].Hard = u.Hard
		return staged
	}
	return append(staged, u)
}
