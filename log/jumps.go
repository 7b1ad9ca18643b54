package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// jumpName is the name of the empty file that notes a jump.
const jumpName = "ottla.jump-%d-%d-%d"

// A jump is a batch whose base offset or leader epoch does not follow from the batch before: it comes
// after a gap, or begins an epoch. No checksum covers those fields. If the last batch that a recovery
// finds beyond the checkpoint is a jump, nothing in the data says whether that is damage, and with a
// raised offset or epoch the log would win an election against longer ones.
//
// So from format level 2 on, a log notes its latest jump in the name of a file, before it writes the
// batch. That costs no sync of its own, and is durable before the batch counts as synced. A later
// jump than the noted one is therefore damaged or was never synced, and may be cut either way.
type jump struct {
	from, base int64 // where the log ended, and where the batch begins
	epoch      int32
}

func jumpOf(b record.Batch, end int64, lastEpoch int32) (jump, bool) {
	return jump{from: end, base: b.BaseOffset(), epoch: b.LeaderEpoch()}, b.BaseOffset() != end || b.LeaderEpoch() != lastEpoch
}

func (j jump) name() string { return fmt.Sprintf(jumpName, j.from, j.base, j.epoch) }

func parseJump(name string) (j jump, ok bool) {
	_, err := fmt.Sscanf(name, jumpName, &j.from, &j.base, &j.epoch)
	return j, err == nil && j.name() == name
}

// A jumpNote is the file. Without one nothing is known, so once there is one it is always kept up.
type jumpNote struct {
	jump
	exists bool
}

// contradicts reports that a jump is not one that the log had noted.
func (n jumpNote) contradicts(j jump) bool { return n.exists && j.from >= n.from && j != n.jump }

// set does without the note if there is no room for it.
func (n *jumpNote) set(p *place, j jump) error {
	fsys, err := p.dir.FS, fs.ErrNotExist
	if n.exists {
		err = fsys.Rename(p.file(n.name()), p.file(j.name()))
	}
	if IsExhaustion(err) {
		err = fsys.Remove(p.file(n.name()))
		n.exists = err != nil
		return err
	}
	if errors.Is(err, fs.ErrNotExist) { // also after a move, which leaves the note behind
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
		*n = jumpNote{jump: j, exists: true}
	}
	return err
}

// noteJumps notes the last jump among batches that are about to be written. The caller holds the
// writing lock.
func (l *Log) noteJumps(t tail, data []byte) error {
	var last jump
	found := false
	for end, epoch := t.end, t.lastEpoch; len(data) > 0; {
		b := record.Batch(data)
		if j, jumps := jumpOf(b, end, epoch); jumps {
			last, found = j, true
		}
		end, epoch, data = b.LastOffset()+1, b.LeaderEpoch(), data[b.Size():]
	}
	if !found || !l.jumpNote.exists && l.host().Level() < format.Level2 {
		return nil
	}
	err := l.jumpNote.set(l.place.Load(), last)
	l.mu.Lock()
	l.syncs.nameChanges++
	l.mu.Unlock()
	return l.check(err)
}

// loadJumpNote finds the note among the log's files. A crash in a renaming may leave two, which say nothing.
func (r *Recovery) loadJumpNote() error {
	notes := jumpNotesAmong(r.names)
	if len(notes) != 1 {
		return removeAll(r.place.dir.FS, notes)
	}
	r.log.jumpNote.jump, r.log.jumpNote.exists = parseJump(filepath.Base(notes[0]))
	return nil
}

// settleLastJump cuts the last batch if it is a jump that the note contradicts, and brings the note
// up to date with what a power cut has left.
func (r *Recovery) settleLastJump() error {
	l := r.log
	if r.lastJump == nil || !l.jumpNote.contradicts(*r.lastJump) {
		return nil
	}
	vouched, err := r.journalHas(*r.lastJump)
	if err != nil {
		return err
	}
	if r.endsInJump && !vouched {
		l.logger.Warn("cutting the last batch of the log, which is damaged or was never synced", "offset", r.lastJump.from)
		r.outcome = Cut
		if err := l.Truncate(r.lastJump.from); err != nil && !errors.Is(err, ErrExhausted) {
			return err
		}
	}
	l.syncs.nameChanges++
	return l.jumpNote.set(r.place, *r.lastJump)
}

func jumpNotesAmong(paths map[string]bool) (notes []string) {
	for path := range paths {
		if _, ok := parseJump(filepath.Base(path)); ok {
			notes = append(notes, path)
		}
	}
	slices.Sort(notes)
	return notes
}

func removeAll(fsys vfs.FS, paths []string) error {
	for _, path := range paths {
		if err := fsys.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
