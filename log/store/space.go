package store

import (
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/log"
)

const (
	// unmeasuredPart says that 1/8 of the room above the reserve may be written before the volume is
	// measured again. So up to 8 directories can share a volume without passing its reserve.
	unmeasuredPart = 8
	// refusalLasts is how long a directory counts as full after a batch was too large for its room.
	refusalLasts = 10 * time.Second
)

// claims keeps appends from running past the reserve between two measurements of the volume. While
// there is plenty of room an append costs two atomic additions, and near the reserve a statfs.
type claims struct {
	begun, ended atomic.Int64 // the bytes of all claims so far
	unmeasured   atomic.Int64 // begun may rise to this without a measurement
	refusedAt    atomic.Int64 // when a batch was last refused for its size, in Unix milliseconds
}

// ClaimSpace implements [log.Host].
func (d *directory) ClaimSpace(use log.Use, bytes int64) bool {
	c := &d.claims
	begun := c.begun.Add(bytes)
	if begun < c.unmeasured.Load() {
		return true
	}
	others := max(0, begun-bytes-c.ended.Load()) // writes under way, which the measurement may miss
	u, measured := d.checkSpace()
	// If the volume cannot be measured, allow the write. It will report what is wrong with the disk.
	if !measured || use.Fits(bytes, u.Total, u.Usable-others) {
		return true
	}
	if use == log.ForRecords && use.Fits(0, u.Total, u.Usable-others) {
		c.refusedAt.Store(time.Now().UnixMilli())
		d.setFull(u)
	}
	d.EndClaim(bytes)
	return false
}

// EndClaim implements [log.Host].
func (d *directory) EndClaim(bytes int64) { d.claims.ended.Add(bytes) }

// checkSpace measures the volume, and reports whether it could.
func (d *directory) checkSpace() (DirUsage, bool) {
	if d.Err() != nil {
		d.disk.usage.Store(new(DirUsage))
		return DirUsage{}, false
	}
	ended := d.claims.ended.Load()
	var u DirUsage
	u.Total, u.Usable, u.Err = d.FS.Usage(d.Path)
	d.disk.usage.Store(&u)
	if u.Err != nil {
		d.probe()
		return u, false
	}
	d.claims.unmeasured.Store(ended + (u.Usable-log.ReserveOf(u.Total))/unmeasuredPart)
	d.setFull(u)
	return u, true
}

func (d *directory) setFull(u DirUsage) {
	full := u.Usable < log.ReserveOf(u.Total) || time.Since(time.UnixMilli(d.claims.refusedAt.Load())) < refusalLasts
	was := d.disk.full.Swap(full)
	if full && !was {
		d.Logger.Error("disk is nearly full, so appends are refused: free space or lower retention",
			"dir", d.Path, "usable_bytes", u.Usable)
	} else if was && !full {
		d.Logger.Info("disk has room again", "dir", d.Path)
	}
}

// maintainSpace runs every second. It measures the volume and refills the spare file.
func (d *directory) maintainSpace() {
	if u, measured := d.checkSpace(); measured {
		d.refillSpare(u)
	}
}
