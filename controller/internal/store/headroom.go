package store

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// The file has disk space allocated beyond its last page, which no other program can take. On a full
// disk, this headroom lets the node go on writing elections, registrations and deletions. Their pages are
// reused after the next snapshot.
const (
	headroom = 4 << 20
	// headroomStep is allocated in addition, so that only a few writes have to allocate.
	headroomStep = 256 << 10
)

func (b *bolt) Reserve(bytes int) error {
	_, used := b.extent()
	wanted := used + int64(bytes) + headroom
	if wanted <= b.allocated {
		return nil
	}
	file, err := vfs.OS().OpenFile(b.db.Path(), os.O_WRONLY)
	if err == nil {
		err = errors.Join(file.Allocate(wanted+headroomStep), file.Close())
	}
	if err == nil {
		b.allocated = wanted + headroomStep
	} else if isFull(err) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return nil // any other fault will show in the next write, if it matters
}

// extent returns the id of the newest transaction and the end of its last page, or zeros if the
// file is closed.
func (b *bolt) extent() (id int, used int64) {
	_ = catchPanic(func() error {
		return b.db.View(func(tx *bbolt.Tx) error {
			id, used = tx.ID(), tx.Size()
			return nil
		})
	})
	return id, used
}

// isFull reports whether err means a full disk. It compares the text, because bbolt does not wrap the
// error when it fails to grow the file.
func isFull(err error) bool {
	return strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error())
}
