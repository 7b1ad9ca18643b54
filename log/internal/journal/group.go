package journal

import (
	"encoding/binary"
	"hash/crc32"
	"iter"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// A Token is a random number that identifies a log in the journal. An entry is replayed only into a log
// that still has its token, so a log drops its token before it truncates. Zero means no token.
type Token uint64

// A Kind says what an entry holds, and what is known about its log once the entry is on disk. The
// values are stored.
type Kind uint8

const (
	// Batches is an append. The log is durable up to the entry's End.
	Batches Kind = 1
	// BatchesAfterUnsynced is an append that follows one which is neither synced nor in the journal. It can
	// be replayed if that one has survived, but does not show that the log is durable up to its End.
	BatchesAfterUnsynced Kind = 2
	// SyncNote has no data. It says that the log's segments are synced up to the entry's End.
	SyncNote Kind = 3
)

// An Entry is one write to a segment, or a [SyncNote].
type Entry struct {
	Token    Token
	Kind     Kind
	End      int64 // the log's end offset after the write
	Segment  int64 // the segment's base offset
	Position int64
	Data     []byte
}

// A Listener is told whether an entry was synced. It is called with no lock of the journal held, and must
// not wait for the disk. Entries of different groups may be reported in any order.
type Listener interface {
	Synced(token Token, end int64)
	// Failed means that the entry may not be on disk. No later entry is reported as synced before this.
	Failed(token Token, end int64)
}

const (
	magic   = "OTLJ"
	version = 1

	headerBytes      = 30
	checkedFrom      = 10 // the checksum covers the rest of the header, and the entries
	entryHeaderBytes = 33

	// maxGroupBytes is the most that gathers during one sync.
	maxGroupBytes = 4 << 20
	// idleGroupBytes is the buffer that a group begins with, and keeps while the journal is idle.
	idleGroupBytes = 16 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A header begins each group. Its lap id tells the group from the file's earlier contents, which may
// include any bytes that a client has sent.
type header struct {
	version  uint16
	checksum uint32
	lap      uint64 // the id of the lap: see ring
	number   uint64 // counts the groups, across files
	length   int    // with the header, and without the padding to a whole block
}

func parseHeader(data []byte) (h header, ok bool) {
	if len(data) < headerBytes {
		return header{}, false
	}
	return header{
		version:  binary.BigEndian.Uint16(data[4:]),
		checksum: binary.BigEndian.Uint32(data[6:]),
		lap:      binary.BigEndian.Uint64(data[10:]),
		number:   binary.BigEndian.Uint64(data[18:]),
		length:   int(binary.BigEndian.Uint32(data[26:])),
	}, string(data[:len(magic)]) == magic
}

// A group is the entries that one sync covers.
type group struct {
	data    []byte // with room for the header; aligned, and its capacity is whole blocks
	waiters []waiter
}

type waiter struct {
	listener Listener
	token    Token
	end      int64
}

func newGroup() *group { return &group{data: vfs.AlignedBuffer(idleGroupBytes)[:headerBytes]} }

func (g *group) empty() bool { return len(g.data) == headerBytes }

func (g *group) reset() {
	clear(g.waiters)
	g.data, g.waiters = g.data[:headerBytes], g.waiters[:0]
}

// add appends an entry. It returns false if the group would become larger than limit.
func (g *group) add(e Entry, limit int) bool {
	size := len(g.data) + entryHeaderBytes + len(e.Data)
	if size > limit {
		return false
	}
	if size > cap(g.data) {
		g.data = append(vfs.AlignedBuffer(min(limit, wholeBlocks(2*size)))[:0], g.data...)
	}
	data := binary.BigEndian.AppendUint64(g.data, uint64(e.Token))
	data = append(data, byte(e.Kind))
	data = binary.BigEndian.AppendUint64(data, uint64(e.End))
	data = binary.BigEndian.AppendUint64(data, uint64(e.Segment))
	data = binary.BigEndian.AppendUint32(data, uint32(e.Position))
	data = binary.BigEndian.AppendUint32(data, uint32(len(e.Data)))
	g.data = append(data, e.Data...)
	return true
}

// seal writes the header, and returns the group as whole blocks.
func (g *group) seal(lap, number uint64) []byte {
	copy(g.data, magic)
	binary.BigEndian.PutUint16(g.data[4:], version)
	binary.BigEndian.PutUint64(g.data[10:], lap)
	binary.BigEndian.PutUint64(g.data[18:], number)
	binary.BigEndian.PutUint32(g.data[26:], uint32(len(g.data)))
	binary.BigEndian.PutUint32(g.data[6:], crc32.Checksum(g.data[checkedFrom:], castagnoli))
	blocks := g.data[:wholeBlocks(len(g.data))]
	clear(blocks[len(g.data):])
	return blocks
}

// entriesOf yields the entries of a group that has passed its checksum, each with the position of its data
// in the group.
func entriesOf(data []byte) iter.Seq2[Entry, int] {
	return func(yield func(Entry, int) bool) {
		for at := headerBytes; len(data)-at >= entryHeaderBytes; {
			fields := data[at:]
			at += entryHeaderBytes
			length := int64(binary.BigEndian.Uint32(fields[29:]))
			if length > int64(len(data)-at) {
				return
			}
			e := Entry{
				Token:    Token(binary.BigEndian.Uint64(fields)),
				Kind:     Kind(fields[8]),
				End:      int64(binary.BigEndian.Uint64(fields[9:])),
				Segment:  int64(binary.BigEndian.Uint64(fields[17:])),
				Position: int64(binary.BigEndian.Uint32(fields[25:])),
				Data:     data[at : at+int(length)],
			}
			if !yield(e, at) {
				return
			}
			at += len(e.Data)
		}
	}
}

func wholeBlocks(bytes int) int { return (bytes + vfs.BlockSize - 1) / vfs.BlockSize * vfs.BlockSize }
