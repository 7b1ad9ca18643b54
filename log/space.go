package log

import "fmt"

// maxReserve is the free space at which produces to a large volume are refused.
const maxReserve = 256 << 20

// ReserveOf returns the reserve of a volume, which is the space that producers may not use: 256 MiB, or a
// twentieth of a small volume.
func ReserveOf(total int64) int64 { return min(maxReserve, total/20) }

// A Use is what disk space is wanted for. As the disk fills, the uses are refused in the order of their
// constants. So whatever clients send, there is room for the work that frees space. The last of the reserve
// is left to checkpoints, catalogs and the cluster's metadata, which do not ask for room.
type Use uint8

const (
	// ForRecords is the records of producers, on a leader or a follower, and the copies that moves make.
	ForRecords Use = iota
	// ForCoordinators is the records of the coordinators' topics, such as offset commits.
	ForCoordinators
	// ForCompaction is the cleaner's output. It outlasts ForCoordinators, since only compaction shrinks the
	// coordinators' topics.
	ForCompaction
	// ForMarkers is transaction markers, for which read_committed consumers wait.
	ForMarkers
	// ForCommit is a change of a log's files that cannot be put off once it has begun.
	ForCommit
)

// reserveParts has, in 32nds of the reserve, what must be free for a write to begin, and what must
// be left after it.
var reserveParts = [...]struct{ before, after int64 }{
	ForRecords:      {32, 24},
	ForCoordinators: {16, 12},
	ForCompaction:   {8, 8},
	ForMarkers:      {6, 4},
	ForCommit:       {1, 1},
}

// Fits reports whether a write of that many bytes may go to a volume.
func (u Use) Fits(bytes, total, usable int64) bool {
	reserve, parts := ReserveOf(total), reserveParts[u]
	return usable >= reserve*parts.before/32 && usable-bytes >= reserve*parts.after/32
}

// claimRoom is called before a write. Unless it fails, the caller must call Host.EndClaim after the write.
func (d *Dir) claimRoom(use Use, bytes int) error {
	granted := d.Host.ClaimSpace(use, int64(bytes))
	if !granted {
		return nearlyFull(d)
	}
	return nil
}

// countRoom accounts for a write that has already been made, and fails if there was no room for it. With 0
// bytes it only checks that the use is still allowed.
func (d *Dir) countRoom(use Use, bytes int) error {
	err := d.claimRoom(use, bytes)
	if err == nil {
		d.Host.EndClaim(int64(bytes))
	}
	return err
}

func (p *partitionDir) checkRoomToCompact() error { return p.measureRoom(ForCompaction) }
func (p *partitionDir) checkRoomToCommit() error  { return p.measureRoom(ForCommit) }

// measureRoom asks the file system and not the host, so it also sees space that another program has just
// taken.
func (p *partitionDir) measureRoom(use Use) error {
	total, usable, err := p.logDir.FS.Usage(p.logDir.Path)
	if err == nil && !use.Fits(0, total, usable) {
		return nearlyFull(p.logDir)
	}
	return nil
}

// CheckRoom fails with [ErrExhausted] if the disk is too full for any append to this log.
func (l *Log) CheckRoom() error {
	l.mu.Lock()
	use := l.useLocked()
	l.mu.Unlock()
	return l.partitionDir.Load().logDir.countRoom(use, 0)
}

// useLocked returns the Use that the log's own records count as.
func (l *Log) useLocked() Use {
	if l.settings.Essential {
		return ForCoordinators
	}
	return ForRecords
}

func nearlyFull(dir *Dir) error {
	return fmt.Errorf("%w: the disk of %q is nearly full", ErrExhausted, dir.Path)
}
