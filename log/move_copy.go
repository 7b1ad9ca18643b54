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

// A copier makes the copy for a move. It changes nothing in the log and no file but the copy's, so the move
// can safely abandon a copier that hangs.
type copier struct {
	move     *Move
	from, to *partitionDir

	truncations uint64                               // the log's count of truncations when copied was last valid
	copied      map[*segment.Segment]segment.Summary // how much of each segment the copy has
}

func newCopier(mv *Move, path string) *copier {
	return &copier{
		move: mv, from: mv.log.partitionDir.Load(), to: &partitionDir{logDir: mv.To, path: path},
		copied: map[*segment.Segment]segment.Summary{},
	}
}

// bytesLeft is how many bytes of the log the copy lacks.
func (c *copier) bytesLeft(v readView) (bytes int64) {
	for _, s := range v.segments {
		bytes += s.Summary().Size
		if v.truncations == c.truncations {
			bytes -= c.copied[s].Size
		}
	}
	return bytes
}

// copy durably brings the copy's segments in line with a checkpoint.
func (c *copier) copy(d *checkpointDraft, truncations uint64, pace func(bytes int) error) error {
	current := readView{segments: d.sources}
	for s := range c.copied {
		if truncations != c.truncations || current.lacks(s) {
			if err := segment.Remove(c.to.logDir.FS, c.to.path, s.Base()); err != nil {
				return err
			}
			delete(c.copied, s)
		}
	}
	c.truncations = truncations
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
			c.copied[s] = segment.Summary{Size: have.Size} // lets a later round remove its files
			if err := c.copySegment(want, have.Size, progress); err != nil {
				return err
			}
			c.copied[s] = want
		}
		c.move.end.Store(want.Next)
	}
	return nil
}

// complete copies the rest and writes the small files, which makes the copy a full log. Nothing may have
// been appended since the checkpoint d.
func (c *copier) complete(d *checkpointDraft, truncations uint64) error {
	if err := c.copy(d, truncations, unpaced); err != nil {
		return err
	}
	fsys := c.to.logDir.FS
	if c.move.log.partial.hasFile.Load() {
		if err := writePartialFile(c.to); err != nil {
			return err
		}
	}
	return errors.Join(
		vfs.Replace(fsys, c.to.file(topicIDFile), topicIDText(d.TopicID)),
		vfs.Replace(fsys, c.to.file(epochFile), epochTable(d.Epochs).text()),
		d.Write(fsys, c.to.path, c.to.logDir.Host.Level()),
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
		info, err := c.from.logDir.FS.Stat(c.from.segmentFile(sum.Base, suffix))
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

// copyRange copies the bytes [from, to) of one of a segment's files, truncates the copy at to, and syncs
// it.
func (c *copier) copyRange(base int64, suffix string, from, to int64, pace func(int) error) (err error) {
	in, err := c.from.logDir.FS.OpenFile(c.from.segmentFile(base, suffix), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := c.to.logDir.FS.OpenFile(c.to.segmentFile(base, suffix), os.O_WRONLY|os.O_CREATE)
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
