package store

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// SpareFile is in each log directory. It holds disk space, and nothing else.
const SpareFile = "ottla.spare"

const maxSpareBytes = 8 << 20

// A spare is the disk space that SpareFile owns. Unlike the reserve, no other program can take it.
//
// A deletion, retention, a start and a stop each have to write a little before they free anything. On a
// disk without a free block, WithSpare empties the file for them, and afterwards fills it again as far as
// it can.
type spare struct {
	mu       iomutex.Mutex // held to empty or fill the file
	complete bool          // the file has its full size
}

func spareBytes(total int64) int64 { return min(maxSpareBytes, log.ReserveOf(total)/8) }

// WithSpare implements [log.Host].
func (d *directory) WithSpare(work func() error) error {
	err := work()
	noSpace := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
	if !noSpace || !log.IsExhaustion(err) || errors.Is(err, log.ErrOffline) {
		return err
	}
	d.spare.mu.Lock()
	defer d.spare.mu.Unlock()
	d.spare.complete = false
	// A journaling file system reuses the freed blocks only after a sync.
	emptyErr := d.changeSpare(func(f vfs.File) error { return errors.Join(f.Truncate(0), f.Sync()) })
	if emptyErr != nil {
		return err
	}
	err = work()
	if u, measured := d.checkSpace(); measured {
		d.fillSpare(u)
	}
	return err
}

// refillSpare brings the spare file back to its full size, if the disk has enough room.
func (d *directory) refillSpare(u DirUsage) {
	d.spare.mu.Lock()
	defer d.spare.mu.Unlock()
	if !d.spare.complete && log.ForCoordinators.Fits(0, u.Total, u.Usable) {
		d.fillSpare(u)
	}
}

// fillSpare allocates as much of the spare file as it can. If it fails, refillSpare tries again.
func (d *directory) fillSpare(u DirUsage) {
	size := min(spareBytes(u.Total), u.Usable)
	if size <= 0 {
		return
	}
	if err := d.changeSpare(func(f vfs.File) error { return f.Allocate(size) }); err == nil {
		d.spare.complete = size == spareBytes(u.Total)
	}
}

func (d *directory) changeSpare(change func(vfs.File) error) error {
	file, err := d.FS.OpenFile(filepath.Join(d.Path, SpareFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	return errors.Join(change(file), file.Close())
}
