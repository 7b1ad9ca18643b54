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

// A spare is disk space that no other program can take, as it can the reserve. A deletion and
// retention each write a little before they free anything, and so do a start and a stop. On a disk
// without a free block they borrow the spare, which takes back at once what they have left.
type spare struct {
	turn  iomutex.Mutex // held to borrow or fill it
	whole bool
}

func spareBytes(total int64) int64 { return min(maxSpareBytes, log.ReserveOf(total)/8) }

// WithSpare implements [log.Host].
func (d *directory) WithSpare(work func() error) error {
	err := work()
	noSpace := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
	if !noSpace || !log.IsExhaustion(err) || errors.Is(err, log.ErrOffline) {
		return err
	}
	d.spare.turn.Lock()
	defer d.spare.turn.Unlock()
	d.spare.whole = false
	// A journal hands out freed blocks only after a sync.
	if d.changeSpare(func(f vfs.File) error { return errors.Join(f.Truncate(0), f.Sync()) }) != nil {
		return err
	}
	err = work()
	if u, measured := d.checkSpace(); measured {
		d.fillSpare(u)
	}
	return err
}

// keepSpare makes the spare whole, if the disk has room to give.
func (d *directory) keepSpare(u DirUsage) {
	d.spare.turn.Lock()
	defer d.spare.turn.Unlock()
	if !d.spare.whole && log.ForCoordinators.Fits(0, u.Total, u.Usable) {
		d.fillSpare(u)
	}
}

// fillSpare takes as much as it can. If it fails, keepSpare tries again.
func (d *directory) fillSpare(u DirUsage) {
	size := min(spareBytes(u.Total), u.Usable)
	if size > 0 && d.changeSpare(func(f vfs.File) error { return f.Allocate(size) }) == nil {
		d.spare.whole = size == spareBytes(u.Total)
	}
}

func (d *directory) changeSpare(change func(vfs.File) error) error {
	file, err := d.FS.OpenFile(filepath.Join(d.Path, SpareFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	return errors.Join(change(file), file.Close())
}
