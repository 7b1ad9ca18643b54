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
// A file is deleted or replaced only after a checkpoint that no longer needs it is durable. Until then, a
// segment that has left the log waits in dropped, and a change of several files waits in unfinished.
//
// Its user holds the log's maintenance lock.
type checkpointer struct {
	unfinished *fileChange // a change whose commit has begun and not ended
	dropped    []int64     // bases of segments to delete after the next checkpoint
	expired    []int64     // bases of segments that are in no checkpoint, to delete in the background
	remade     int64       // see checkpoint.Checkpoint

	savedStart         atomic.Int64 // the log start offset in the checkpoint; read without the lock
	wantedStart        atomic.Int64 // the offset of a DeleteBefore that waits for the lock, or 0
	savedRecoveryPoint int64        // no checkpoint on disk has a higher one
	savedEpochs        epochTable   // as in leader-epoch-checkpoint
}

// A checkpointDraft is a checkpoint whose data has yet to be synced.
type checkpointDraft struct {
	checkpoint.Checkpoint
	sources   []*segment.Segment // the segments that Segments describes
	snapshots map[int64][]byte
	priority  checkpointPriority
}

// A fileChange has been made in memory, and the files have yet to follow.
type fileChange struct {
	intent   checkpoint.Intent
	carryOut func() error
}

// init starts from the checkpoint that recovery found.
func (c *checkpointer) init(saved *checkpoint.Checkpoint) {
	c.savedStart.Store(saved.Start)
	c.savedRecoveryPoint, c.savedEpochs, c.remade = saved.RecoveryPoint(), saved.Epochs, saved.Remade
}

// store writes a draft, whose data must be synced, as the log's checkpoint, and then deletes the files of
// dropped segments. If a change is unfinished, store writes the checkpoint with that intent, carries the
// change out, and writes the checkpoint again without the intent.
func (c *checkpointer) store(p *partitionDir, d *checkpointDraft) error {
	if c.unfinished != nil {
		d.Intent = c.unfinished.intent
	}
	if err := c.storeDerived(p, d); err != nil {
		return err
	}
	if err := c.write(p, &d.Checkpoint); err != nil {
		return err
	}
	c.deferExpired(&d.Checkpoint)
	if err := c.removeDropped(p); err != nil || c.unfinished == nil {
		return err
	}
	if err := c.completeIntent(p, &d.Checkpoint, c.unfinished.carryOut); err != nil {
		return err
	}
	c.unfinished = nil
	return nil
}

// storeDerived writes the indexes, the producer snapshots and leader-epoch-checkpoint. These can all be
// rebuilt, so it is safe for their names to become durable only together with the checkpoint's.
func (c *checkpointer) storeDerived(p *partitionDir, d *checkpointDraft) error {
	err := forEach(len(d.sources), func(i int) error {
		if c.shouldYield(d) {
			return errYielded
		}
		s := d.sources[i]
		stored, err := s.StoreIndexes(d.Segments[i])
		if err != nil {
			return err
		}
		d.Segments[i] = stored
		if snapshot, ok := d.snapshots[s.Base()]; ok {
			return vfs.Replace(p.logDir.FS, p.segmentFile(s.Base(), segment.SnapshotSuffix), snapshot)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if slices.Equal(d.Epochs, c.savedEpochs) {
		return nil
	}
	if err := vfs.Replace(p.logDir.FS, p.file(epochFile), epochTable(d.Epochs).text()); err != nil {
		return err
	}
	c.savedEpochs = d.Epochs
	return nil
}

func (c *checkpointer) write(p *partitionDir, next *checkpoint.Checkpoint) error {
	c.savedRecoveryPoint = max(c.savedRecoveryPoint, next.RecoveryPoint()) // even a write that fails may take effect
	if err := next.Write(p.logDir.FS, p.path, p.logDir.Host.Level()); err != nil {
		return err
	}
	c.savedRecoveryPoint = next.RecoveryPoint()
	c.savedStart.Store(next.Start)
	return nil
}

// completeIntent carries out the intent of a durable checkpoint, and writes the checkpoint again without
// it.
func (c *checkpointer) completeIntent(p *partitionDir, saved *checkpoint.Checkpoint, carryOut func() error) error {
	if err := carryOut(); err != nil {
		return err
	}
	if err := p.syncDir(); err != nil {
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

// discard is drop for a truncation. It also invalidates the ranges that readers still hold, since these
// records were never committed.
func (c *checkpointer) discard(segments []*segment.Segment) {
	for _, s := range segments {
		s.Invalidate(0)
	}
	c.drop(segments)
}

// removeDropped deletes the files of dropped segments. It deletes the newest first, so that a kill during a
// truncation leaves a log without a hole.
func (c *checkpointer) removeDropped(p *partitionDir) error {
	if len(c.dropped) == 0 {
		return nil
	}
	for _, base := range slices.Backward(c.dropped) {
		if err := segment.Remove(p.logDir.FS, p.path, base); err != nil {
			return err
		}
	}
	c.dropped = nil
	return p.syncDir()
}
