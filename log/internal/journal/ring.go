package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
)

const (
	// FilePrefix begins the names of a journal's files, which end in a number.
	FilePrefix = "ottla.journal."

	minFiles     = 16
	minFileBytes = 2 * vfs.BlockSize
	// maxFileBytes bounds what a start reads of a journal that has had little traffic.
	maxFileBytes = 16 << 20

	// growBytes is the step in which a file is filled with zeros. A sync of blocks that were written
	// before takes half as long as one that has to record a new size.
	growBytes = 256 << 10

	// dueAge is the longest that a filled file waits for its release. After 30 s the kernel would write all
	// the segments at once, and delay the journal's writes.
	dueAge = 20 * time.Second
	// dueEntries is the number of entries at which filled files are released. It bounds the memory that a
	// start needs to list them.
	dueEntries = 1 << 20
)

var zeros = sync.OnceValue(func() []byte { return vfs.AlignedBuffer(growBytes) })

// Files are some of a journal's files, by number, the oldest first.
type Files []int

// A ring is the files of a journal. Each file is free, is being written, or is filled and waits for its
// release. A file is free exactly if it is missing or begins with zeros.
//
// A lap is one use of a file, from free to filled. It has a random id, and consists of groups from the
// file's start on, each beginning at a block boundary. Releasing a file zeroes only its first block, so the
// groups of earlier laps remain behind those of the current one. Their lap id tells them apart.
//
// Calls of write do not overlap, and nor do those of release.
type ring struct {
	Options
	fileBytes int64
	fileCount int

	// These belong to the writer.
	lap  *lap   // nil between two laps
	next uint64 // the number of the next group

	mu     sync.Mutex // never held across I/O
	filled []filledFile
}

type lap struct {
	id       uint64
	number   int // of its file
	file     vfs.File
	position int64
	size     int64 // of the file
	entries  int
}

type filledFile struct {
	number  int
	since   time.Time
	entries int
}

func (r *ring) path(number int) string { return filepath.Join(r.Dir, fmt.Sprint(FilePrefix, number)) }

// write writes and syncs a group. After a failure the next group begins a new lap, since a failed sync of a
// file must not be retried.
func (r *ring) write(g *group) error {
	if r.lap != nil && r.lap.position+int64(wholeBlocks(len(g.data))) > r.fileBytes {
		r.endLap()
	}
	if r.lap == nil {
		if err := r.beginLap(); err != nil {
			return err
		}
	}
	blocks := g.seal(r.lap.id, r.next)
	end := r.lap.position + int64(len(blocks))
	size := max(r.lap.size, min((end+growBytes-1)/growBytes*growBytes, r.fileBytes))
	if size > r.lap.size && !r.HasRoom(size-r.lap.size) {
		return ErrFull
	}
	if err := r.lap.write(blocks, size); err != nil {
		r.endLap()
		return err
	}
	r.next++
	r.lap.entries += len(g.waiters)
	return nil
}

// write writes blocks at the lap's position, extends the file with zeros to size, and syncs it.
func (l *lap) write(blocks []byte, size int64) error {
	if _, err := l.file.WriteAt(blocks, l.position); err != nil {
		return err
	}
	l.position += int64(len(blocks))
	if from := max(l.position, l.size); from < size {
		if _, err := l.file.WriteAt(zeros()[:size-from], from); err != nil {
			return err
		}
	}
	l.size = size
	return l.file.Sync()
}

// beginLap takes the free file with the lowest number, so that a journal grows only as far as it must.
func (r *ring) beginLap() error {
	r.mu.Lock()
	number := 0
	for slices.ContainsFunc(r.filled, func(f filledFile) bool { return f.number == number }) {
		number++
	}
	r.mu.Unlock()
	if number == r.fileCount {
		return ErrFull
	}
	file, err := r.FS.OpenFile(r.path(number), os.O_WRONLY|os.O_CREATE|vfs.Direct)
	if err != nil {
		return err
	}
	size, err := file.Size()
	if err == nil {
		err = r.FS.SyncDir(r.Dir) // even if the file existed, its name may not be durable
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	r.lap = &lap{id: r.Random.Uint64(), number: number, file: file, size: size / vfs.BlockSize * vfs.BlockSize}
	return nil
}

func (r *ring) endLap() {
	if r.lap == nil {
		return
	}
	r.lap.file.Close() // every group that was reported as synced is on disk
	r.mu.Lock()
	r.filled = append(r.filled, filledFile{r.lap.number, time.Now(), r.lap.entries})
	r.mu.Unlock()
	r.lap = nil
	r.OnFilled()
}

// filledFiles returns the filled files, and whether they must be released even if the journal is busy.
func (r *ring) filledFiles() (files Files, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := 0
	for _, f := range r.filled {
		files, entries = append(files, f.number), entries+f.entries
	}
	old := len(files) > 0 && time.Since(r.filled[0].since) >= dueAge
	return files, old || len(files) >= r.fileCount/2 || entries >= dueEntries
}

// release frees the oldest first, so that the groups which are left have consecutive numbers.
func (r *ring) release(files Files) error {
	for _, number := range files {
		if err := r.overwrite(number, zeros()[:vfs.BlockSize], 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		r.mu.Lock()
		r.filled = r.filled[1:]
		r.mu.Unlock()
	}
	return nil
}

// overwrite durably replaces blocks of a file that is not being written.
func (r *ring) overwrite(number int, blocks []byte, position int64) error {
	file, err := r.FS.OpenFile(r.path(number), os.O_WRONLY|vfs.Direct)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(blocks, position)
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// remove deletes all files. It releases them first, because a power cut could undo any of the deletions.
func (r *ring) remove() error {
	filled, _ := r.filledFiles()
	if err := r.release(filled); err != nil {
		return err
	}
	numbers, err := r.list()
	for _, number := range numbers {
		err = errors.Join(err, r.FS.Remove(r.path(number)))
	}
	return err
}

// list returns the files that exist.
func (r *ring) list() (files Files, err error) {
	entries, err := r.FS.ReadDir(r.Dir)
	for _, entry := range entries {
		digits, ours := strings.CutPrefix(entry.Name(), FilePrefix)
		if number, err := strconv.Atoi(digits); ours && err == nil && strconv.Itoa(number) == digits {
			files = append(files, number)
		}
	}
	return files, err
}
