package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// jumpName is the name of the empty file that records a log's latest jump.
const jumpName = jumpPrefix + "%d-%d-%d"

const jumpPrefix = "ottla.jump-"

// A jump is a batch whose base offset or leader epoch does not follow from the batch before it: it comes
// after a gap in the offsets, or it begins a leader epoch.
//
// No checksum covers those two fields. If the last batch of the tail is a jump, a recovery cannot tell from
// the data whether the jump is real or damage. With a wrongly raised offset or epoch, the log would win an
// election against longer logs.
//
// So from format level 2 on, a log records its latest jump in the name of a file, before it writes the
// batch. That costs no sync of its own, and the name is durable before the segment counts as synced. A last
// batch with a later jump than the recorded one is therefore damaged or was never synced. Recovery
// truncates it, unless the journal has the same batch.
type jump struct {
	from, base int64 // the log end offset before the batch, and the batch's base offset
	epoch      int32
}

func jumpOf(b record.Batch, end int64, lastEpoch int32) (jump, bool) {
	return jump{from: end, base: b.BaseOffset(), epoch: b.LeaderEpoch()}, b.BaseOffset() != end || b.LeaderEpoch() != lastEpoch
}

func (j jump) name() string { return fmt.Sprintf(jumpName, j.from, j.base, j.epoch) }

func parseJump(name string) (j jump, ok bool) {
	if !strings.HasPrefix(name, jumpPrefix) {
		return jump{}, false
	}
	_, err := fmt.Sscanf(name, jumpName, &j.from, &j.base, &j.epoch)
	return j, err == nil && j.name() == name
}

// A jumpFile is the state of that file. If it does not exist, recovery checks nothing. Once it exists it
// must be kept up to date at any format level, or a real jump would look like damage.
type jumpFile struct {
	jump
	exists bool
}

// contradicts reports whether j differs from the recorded jump and does not come before it.
func (n jumpFile) contradicts(j jump) bool { return n.exists && j.from >= n.from && j != n.jump }

// set creates or renames the file so that it records j. If the disk has no room for that, set leaves the
// log without the file.
func (n *jumpFile) set(p *partitionDir, j jump) error {
	fsys, err := p.logDir.FS, fs.ErrNotExist
	if n.exists {
		err = fsys.Rename(p.file(n.name()), p.file(j.name()))
	}
	if IsExhaustion(err) {
		err = fsys.Remove(p.file(n.name()))
		n.exists = err != nil
		return err
	}
	if errors.Is(err, fs.ErrNotExist) { // also after a move, which does not copy the file
		n.exists = false
		var file vfs.File
		file, err = fsys.OpenFile(p.file(j.name()), os.O_WRONLY|os.O_CREATE)
		if IsExhaustion(err) {
			return nil
		} else if err == nil {
			err = file.Close()
		}
	}
	if err == nil {
		*n = jumpFile{jump: j, exists: true}
	}
	return err
}

// noteJumps records the last jump among batches that are about to be written. The caller holds the writing
// lock.
func (l *Log) noteJumps(t appendState, data []byte) error {
	var last jump
	found := false
	for end, epoch := t.end, t.lastEpoch; len(data) > 0; {
		b := record.Batch(data)
		if j, jumps := jumpOf(b, end, epoch); jumps {
			last, found = j, true
		}
		end, epoch, data = b.LastOffset()+1, b.LeaderEpoch(), data[b.Size():]
	}
	if !found || !l.jumpFile.exists && l.host().Level() < format.Level2 {
		return nil
	}
	err := l.jumpFile.set(l.partitionDir.Load(), last)
	l.mu.Lock()
	l.syncs.dirChanges++
	l.mu.Unlock()
	return l.failUnlessExhausted(err)
}

// loadJumpFile finds the jump file among the log's files. A crash during its renaming may leave two, and
// then both are removed.
func (r *Recovery) loadJumpFile() error {
	files := jumpFilesAmong(r.paths)
	if len(files) != 1 {
		return removeAll(r.partitionDir.logDir.FS, files)
	}
	r.log.jumpFile.jump, r.log.jumpFile.exists = parseJump(filepath.Base(files[0]))
	return nil
}

// checkLastJump compares the last jump that the scan found with the jump file. If they differ, it truncates
// a last batch that is that jump and that the journal does not confirm. It then updates the file.
func (r *Recovery) checkLastJump() error {
	l := r.log
	if r.lastJump == nil || !l.jumpFile.contradicts(*r.lastJump) {
		return nil
	}
	inJournal, err := r.journalHas(*r.lastJump)
	if err != nil {
		return err
	}
	if r.endsInJump && !inJournal {
		l.logger.Warn("cutting the last batch of the log, which is damaged or was never synced", "offset", r.lastJump.from)
		r.outcome = Truncated
		if err := l.Truncate(r.lastJump.from); err != nil && !errors.Is(err, ErrExhausted) {
			return err
		}
	}
	l.syncs.dirChanges++
	return l.jumpFile.set(r.partitionDir, *r.lastJump)
}

func jumpFilesAmong(paths map[string]bool) (files []string) {
	for path := range paths {
		if _, ok := parseJump(filepath.Base(path)); ok {
			files = append(files, path)
		}
	}
	slices.Sort(files)
	return files
}

func removeAll(fsys vfs.FS, paths []string) error {
	for _, path := range paths {
		if err := fsys.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
