package log

import (
	"slices"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// producersAt rebuilds the producers as they were when the log ended at end.
func (l *Log) producersAt(segments []*segment.Segment, end int64) (producer.State, error) {
	state, from, err := l.producersBefore(segments, end)
	if err != nil {
		return state, err
	}
	err = eachHeader(segments, from, end, func(b record.Batch, seen int64) { state.Apply(b, seen) })
	return state, err
}

// eachHeader visits the headers of the batches from offset from up to end. With each it passes the time of
// the last append to the batch's segment.
func eachHeader(segments []*segment.Segment, from, end int64, visit func(b record.Batch, seen int64)) error {
	for _, s := range segments[segmentAt(segments, from):] {
		sum := s.Summary()
		if max(from, sum.Base) >= min(end, sum.Next) {
			continue
		}
		scanner := s.Headers(from)
		for scanner.Next() && scanner.Batch().LastOffset() < end {
			visit(scanner.Batch(), sum.Appended)
			if scanner.Batch().LastOffset() == end-1 {
				break // what follows may be damaged
			}
		}
		scanner.Close()
		if err := scanner.Err(); err != nil {
			return err
		}
	}
	return nil
}

// producersBefore returns the latest usable producer state at or before end, and the offset at which it was
// taken. It comes from the checkpoint or from a segment's snapshot.
func (l *Log) producersBefore(segments []*segment.Segment, end int64) (producer.State, int64, error) {
	p := l.partitionDir.Load()
	c, _, err := checkpoint.Read(p.logDir.FS, p.path)
	if err != nil && !vfs.IsLost(err) {
		return producer.State{}, 0, err
	}
	// A state from below the cleaned offset is unusable if it shows an open transaction, because compaction
	// may have removed that transaction's marker. The cleaned offset changes only under the maintenance
	// lock, which the caller holds.
	cleaned := l.compaction.progress.Cleaned
	usable := func(state producer.State, at int64) bool { return at >= cleaned || state.FirstOpen() == producer.None }
	for i, s := range slices.Backward(segments) {
		if c != nil && s.Base() <= c.RecoveryPoint() && c.RecoveryPoint() <= end {
			if state, err := producer.Restore(c.Producers, c.Seen, nowMillis()); err == nil && usable(state, c.RecoveryPoint()) {
				return state, c.RecoveryPoint(), nil
			}
		}
		state, ok, err := l.readSnapshot(s.Base())
		if i == 0 && !usable(state, s.Base()) {
			state.ForgetOpen() // the replay opens those again that still have batches
		}
		if err != nil || (ok && usable(state, s.Base())) {
			return state, s.Base(), err
		}
	}
	return producer.State{}, segments[0].Base(), nil
}

// readSnapshot returns the producer state at a segment's base. ok is false if the snapshot is missing or
// damaged.
func (l *Log) readSnapshot(base int64) (state producer.State, ok bool, err error) {
	data, ok := l.snapshots[base]
	if !ok {
		p := l.partitionDir.Load()
		data, err = vfs.ReadFile(p.logDir.FS, p.segmentFile(base, segment.SnapshotSuffix))
		if err != nil && !vfs.IsLost(err) {
			return state, false, err
		}
	}
	state, err = producer.Restore(data, nil, nowMillis())
	return state, err == nil, nil
}
