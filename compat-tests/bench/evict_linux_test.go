package bench

import (
	"os"

	"golang.org/x/sys/unix"
)

// evict drops a file's clean pages from the page cache.
func evict(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}
