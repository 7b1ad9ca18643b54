// Package checkpoint reads and writes ottla.checkpoint, which describes the synced part of one log.
//
// Kafka spreads this information over recovery-point-offset-checkpoint, replication-offset-checkpoint,
// log-start-offset-checkpoint, cleaner-offset-checkpoint, leader-epoch-checkpoint and the producer
// snapshots. Here it is one file for each log, with a checksum, that is replaced atomically. It also lists
// every segment with its size, so a start notices a file that is missing or short.
//
// The file's version is the format level at which it was written. docs/internals/formats.md has the bytes.
package checkpoint

import (
	"fmt"
	"path/filepath"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol"
)

// File is the checkpoint's name in a log's directory.
const File = "ottla.checkpoint"

const (
	version1 = 1
	version2 = 2
)

// A Checkpoint describes the synced prefix of a log.
type Checkpoint struct {
	TopicID              protocol.TopicID
	Start, HighWatermark int64
	Compaction           cleaner.Progress
	Intent               Intent

	// Moves and Remade decide between two directories that hold the same partition. Moves counts the moves
	// between log directories. Remade is the time at which the log was created, if an earlier log of its
	// name may have survived in another log directory, and otherwise 0.
	Moves  uint32
	Remade int64

	Segments        []segment.Summary // never empty; the last may have grown since
	Epochs          []EpochStart
	Unreplicated    []Transaction // those whose marker is not below the high watermark
	DamagedSegments []int64       // the bases of segments that were found damaged
	Producers       []byte        // as in a .snapshot file
	Seen            []int64       // when each of the producers was last seen
}

// An EpochStart is the first offset of a leader epoch.
type EpochStart struct {
	Epoch  int32
	Offset int64
}

// A Transaction is the offsets of a transaction's first record and of its marker.
type Transaction struct{ First, Marker int64 }

// An Intent is a change to the segment files that a checkpoint has committed to. The checkpoint
// describes the files as they will be, and is written again, without the intent, once they are.
type Intent struct {
	Kind IntentKind
	Base int64
}

// An IntentKind says what happens at an intent's Base. The values are stored.
type IntentKind uint8

const (
	// NoIntent means that the files are as the checkpoint describes them.
	NoIntent IntentKind = 0
	// Reset deletes every segment, and makes an empty one.
	Reset IntentKind = 1
	// Swap gives the cleaned file the data file's name.
	Swap IntentKind = 2
)

// RecoveryPoint is the offset up to which the checkpoint describes the log. A recovery scans from there.
func (c *Checkpoint) RecoveryPoint() int64 { return c.Segments[len(c.Segments)-1].Next }

// Read returns the checkpoint in a log's directory, and the level that it was written at. It fails
// with [vfs.ErrDamaged] or [vfs.ErrNewer] for a file that it cannot use.
func Read(fsys vfs.FS, dir string) (*Checkpoint, format.Level, error) {
	path := filepath.Join(dir, File)
	version, payload, err := vfs.ReadVersioned(fsys, path, version2)
	if err != nil {
		return nil, 0, err
	}
	decode, level := decodeV1, format.Level1
	if version == version2 {
		decode, level = decodeV2, format.Level2
	}
	c, ok := decode(payload)
	if !ok {
		return nil, 0, fmt.Errorf("%q: %w", path, vfs.ErrDamaged)
	}
	return c, level, nil
}

// Write durably replaces the checkpoint in a log's directory.
func (c *Checkpoint) Write(fsys vfs.FS, dir string, level format.Level) error {
	path := filepath.Join(dir, File)
	if level < format.Level2 {
		return vfs.WriteVersioned(fsys, path, version1, encodeV1(c))
	}
	payload, err := encodeV2(c)
	if err != nil {
		return err
	}
	return vfs.WriteVersioned(fsys, path, version2, payload)
}
