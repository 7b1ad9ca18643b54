package log

import (
	"slices"
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A checkpointer writes a log's checkpoints, and changes the segment files to match them.
//
// Files change only after a checkpoint that no longer needs them as they were is durable. So a
// segment that leaves the log waits in dropped, and a change of several files in unfinished.
//
// Its user holds the log's maintenance lock.
type checkpointer struct {
	unfinished *change // whose commit has begun, and has not ended
	dropped    []int64 // segments whose files go after the next checkpoint
	expired    []int64 // segments that no checkpoint has, whose files go in the background
	remade     int64   // see checkpoint.Checkpoint

	savedStart  atomic.Int64 // the start as the checkpoint has it; read without the lock
	wantedStart atomic.Int64 // of a deletion that waits for the lock, or 0
	savedEnd    int64        // no checkpoint on disk goes further
	savedEpochs epochTable   // as in leader-epoch-checkpoint
}

// A draft is a checkpoint whose data has yet to be synced.
type draft struct {
	checkpoint.Checkpoint
	sources   []*segment.Segment
	snapshots map[int64][]byte
	urgency   urgency
}

// A change has been made in memory, and the files have yet to follow.
type change struct {
	intent   checkpoint.Intent
	carryOut func() error
}

// adopt starts from the checkpoint that recovery found.
func (c *checkpointer) adopt(saved *checkpoint.Checkpoint) {
	c.savedStart.Store(saved.Start)
	c.savedEnd, c.savedEpochs, c.remade = saved.End(), saved.Epochs, saved.Remade
}

// store makes a draft whose data is synced the log's checkpoint, and brings the files in line. If a
// change is unfinished, it stores the draft with that intent, carries it out, and stores it without.
func (c *checkpointer) store(p *place, d *draft) error {
	if c.unfinished != nil {
		d.Intent = c.unfinished.intent
	}
	if err := c.storeDerived(p, d); err != nil {
		return err
	}
	if err := c.write(p, &d.Checkpoint); err != nil {
		return err
	}
	c.putOffExpired(&d.Checkpoint)
	if err := c.removeDropped(p); err != nil || c.unfinished == nil {
		return err
	}
	if err := c.fulfil(p, &d.Checkpoint, c.unfinished.carryOut); err != nil {
		return err
	}
	c.unfinished = nil
	return nil
}

// storeDerived writes the files that can be rebuilt, whose names may therefore become durable
// together with the checkpoint's.
func (c *checkpointer) storeDerived(p *place, d *draft) error {
	err := forEach(len(d.sources), func(i int) error {
		if c.givesWay(d) {
			return errGaveWay
		}
		s := d.sources[i]
		stored, err := s.StoreIndexes(d.Segments[i])
		if err != nil {
			return err
		}
		d.Segments[i] = stored
		if snapshot, ok := d.snapshots[s.Base()]; ok {
			return vfs.Replace(p.dir.FS, p.segmentFile(s.Base(), segment.SnapshotSuffix), snapshot)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if slices.Equal(d.Epochs, c.savedEpochs) {
		return nil
	}
	if err := vfs.Replace(p.dir.FS, p.file(epochFile), epochTable(d.Epochs).text()); err != nil {
		return err
	}
	c.savedEpochs = d.Epochs
	return nil
}

func (c *checkpointer) write(p *place, next *checkpoint.Checkpoint) error {
	c.savedEnd = max(c.savedEnd, next.End()) // even a write that fails may take effect
	if err := next.Write(p.dir.FS, p.path, p.dir.Host.Level()); err != nil {
		return err
	}
	c.savedEnd = next.End()
	c.savedStart.Store(next.Start)
	return nil
}

// fulfil carries out the intent of a durable checkpoint, and writes that again without it.
func (c *checkpointer) fulfil(p *place, saved *checkpoint.Checkpoint, carryOut func() error) error {
	if err := carryOut(); err != nil {
		return err
	}
	if err := p.syncNames(); err != nil {
		return err
	}
	saved.Intent = checkpoint.Intent{}
	return c.write(p, saved)
}

// drop takes segments out of use. Their files stay until removeDropped.
func (c *checkpointer) drop(segments []*segment.Segment) {
	for _, s := range segments {
		s.Retire()
		c.dropped = append(c.dropped, s.Base())
	}
}

// discard drops segments whose records were never committed, and must not reach a reader.
func (c *checkpointer) discard(segments []*segment.Segment) {
	for _, s := range segments {
		s.Invalidate(0)
	}
	c.drop(segments)
}

// removeDropped deletes the newest first, so that a kill leaves a log without a hole.
func (c *checkpointer) removeDropped(p *place) error {
	if len(c.dropped) == 0 {
		return nil
	}
	for _, base := range slices.Backward(c.dropped) {
		if err := segment.Remove(p.dir.FS, p.path, base); err != nil {
			return err
		}
	}
	c.dropped = nil
	return p.syncNames()
}
