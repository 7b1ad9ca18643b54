package log

import "fmt"

// maxReserve is the space at which producers stop.
const maxReserve = 256 << 20

// ReserveOf is how much of a volume is kept from producers: 256 MiB, or a twentieth of a small one.
func ReserveOf(total int64) int64 { return min(maxReserve, total/20) }

// A Use is what disk space is wanted for. Each use stops before the next, so that whatever clients
// send, there is room for the work that ends a shortage. The last of the reserve is left to
// checkpoints, catalogs and the cluster's metadata, which never ask.
type Use uint8

const (
	// ForRecords is what producers send, and its copies.
	ForRecords Use = iota
	// ForCoordinators is the records of the essential topics, such as offset commits.
	ForCoordinators
	// ForCompaction is also what shrinks the coordinators' topics.
	ForCompaction
	// ForMarkers ends transactions, for which readers wait.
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

// claimRoom comes before a write, and Host.EndClaim after it unless this fails.
func (d *Dir) claimRoom(use Use, bytes int) error {
	if !d.Host.Claim(use, int64(bytes)) {
		return nearlyFull(d)
	}
	return nil
}

// countRoom is for a write that has been made already, or with 0 bytes for one of unknown size.
func (d *Dir) countRoom(use Use, bytes int) error {
	err := d.claimRoom(use, bytes)
	if err == nil {
		d.Host.EndClaim(int64(bytes))
	}
	return err
}

func (p *place) roomToCompact() error { return p.measureRoom(ForCompaction) }
func (p *place) roomToCommit() error  { return p.measureRoom(ForCommit) }

// measureRoom asks the file system itself, which also sees what another program has just taken.
func (p *place) measureRoom(use Use) error {
	total, usable, err := p.dir.FS.Usage(p.dir.Path)
	if err == nil && !use.Fits(0, total, usable) {
		return nearlyFull(p.dir)
	}
	return nil
}

// CheckRoom fails with [ErrExhausted] if the disk is too full for any append to this log.
func (l *Log) CheckRoom() error {
	l.mu.Lock()
	use := l.useLocked()
	l.mu.Unlock()
	return l.place.Load().dir.countRoom(use, 0)
}

// useLocked is that of the log's records.
func (l *Log) useLocked() Use {
	if l.settings.Essential {
		return ForCoordinators
	}
	return ForRecords
}

func nearlyFull(dir *Dir) error {
	return fmt.Errorf("%w: the disk of %q is nearly full", ErrExhausted, dir.Path)
}
