package log

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// copyBytes is the size of a move's reads and writes.
const copyBytes = 256 << 10

// A copier makes a move's copy. It changes nothing of the log, and no file but the copy's, so a
// move can walk away from one that hangs.
type copier struct {
	move     *Move
	from, to *place

	cuts   uint64                               // of the log, when copied was last right
	copied map[*segment.Segment]segment.Summary // how much of each segment the copy has
}

func newCopier(mv *Move, path string) *copier {
	return &copier{
		move: mv, from: mv.log.place.Load(), to: &place{dir: mv.To, path: path},
		copied: map[*segment.Segment]segment.Summary{},
	}
}

// left is the bytes of a log that the copy lacks.
func (c *copier) left(v view) (bytes int64) {
	for _, s := range v.segments {
		bytes += s.Summary().Size
		if v.cuts == c.cuts {
			bytes -= c.copied[s].Size
		}
	}
	return bytes
}

// copy durably brings the copy's segments in line with a checkpoint.
func (c *copier) copy(d *draft, cuts uint64, pace func(bytes int) error) error {
	current := view{segments: d.sources}
	for s := range c.copied {
		if cuts != c.cuts || current.lacks(s) {
			if err := segment.Remove(c.to.dir.FS, c.to.path, s.Base()); err != nil {
				return err
			}
			delete(c.copied, s)
		}
	}
	c.cuts = cuts
	c.move.size.Store(0)
	progress := func(bytes int) error {
		c.move.size.Add(int64(bytes))
		return pace(bytes)
	}
	for i, s := range d.sources {
		have, begun := c.copied[s]
		want := d.Segments[i]
		have.Verified = want.Verified // a scrub changes no file
		c.move.size.Add(have.Size)
		if !begun || have != want {
			c.copied[s] = segment.Summary{Size: have.Size} // so that its files are removed in any case
			if err := c.copySegment(want, have.Size, progress); err != nil {
				return err
			}
			c.copied[s] = want
		}
		c.move.end.Store(want.Next)
	}
	return nil
}

// complete makes the copy a whole log, as of a checkpoint after which nothing has been appended.
func (c *copier) complete(d *draft, cuts uint64) error {
	if err := c.copy(d, cuts, unpaced); err != nil {
		return err
	}
	fsys := c.to.dir.FS
	if c.move.log.partial.marked.Load() {
		if err := writePartialMark(c.to); err != nil {
			return err
		}
	}
	return errors.Join(
		vfs.Replace(fsys, c.to.file(topicIDFile), topicIDText(d.TopicID)),
		vfs.Replace(fsys, c.to.file(epochFile), epochTable(d.Epochs).text()),
		d.Write(fsys, c.to.path, c.to.dir.Host.Level()),
	)
}

func unpaced(int) error { return nil }

func (c *copier) copySegment(sum segment.Summary, from int64, pace func(bytes int) error) error {
	if err := c.copyRange(sum.Base, segment.LogSuffix, from, sum.Size, pace); err != nil {
		return err
	}
	for _, suffix := range []string{
		segment.IndexSuffix, segment.TimeIndexSuffix, segment.TxnIndexSuffix, segment.SnapshotSuffix,
	} {
		info, err := c.from.dir.FS.Stat(c.from.segmentFile(sum.Base, suffix))
		if err == nil {
			err = c.copyRange(sum.Base, suffix, 0, info.Size(), unpaced)
		}
		// A file that is missing or short is rebuilt when it is needed.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

// copyRange durably makes the copy of a segment's file end with the bytes [from, to) of the log's.
func (c *copier) copyRange(base int64, suffix string, from, to int64, pace func(int) error) (err error) {
	in, err := c.from.dir.FS.OpenFile(c.from.segmentFile(base, suffix), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := c.to.dir.FS.OpenFile(c.to.segmentFile(base, suffix), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	buffer := make([]byte, min(copyBytes, max(0, to-from)))
	for ; from < to; from += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), to-from)]
		if n, err := in.ReadAt(buffer, from); n < len(buffer) {
			return err
		}
		if _, err := out.WriteAt(buffer, from); err != nil {
			return err
		}
		if err := pace(len(buffer)); err != nil {
			return err
		}
	}
	return errors.Join(out.Truncate(to), out.Sync())
}
