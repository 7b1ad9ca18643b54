package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing/synctest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// peek is readBatches for the monitor, which reads while the nodes stand still. It returns nothing if the
// read would have to wait for a node.
func peek(l *log.Log, from, end int64) ([]record.Batch, error) {
	if from >= end {
		return nil, nil
	}
	var batches []record.Batch
	done := make(chan error, 1)
	go func() {
		var err error
		batches, err = readBatches(l, from, end)
		done <- err
	}()
	synctest.Wait()
	if len(done) == 0 {
		return nil, nil
	}
	err := <-done
	return batches, err
}

// readBatches returns the batches that hold the offsets in [from, end).
func readBatches(l *log.Log, from, end int64) (batches []record.Batch, err error) {
	for from < end {
		records, err := l.Read(from, 1<<20, log.ToEnd, log.AtLeastOneBatch)
		if err != nil || records.Length == 0 {
			return batches, err
		}
		data := make([]byte, records.Length)
		err = records.ReadAt(data, records.Position)
		records.Release()
		for err == nil && len(data) > 0 && from < end {
			var b record.Batch
			first := len(data) == records.Length
			b, data, err = record.Next(data)
			if errors.Is(err, record.ErrShort) && !first { // a read may end inside any batch but its first
				err = nil
				break
			} else if err != nil {
				break
			}
			from = b.LastOffset() + 1
			err = b.Verify()
			if err == nil && b.BaseOffset() < end {
				batches = append(batches, b)
			}
		}
		if err != nil {
			return batches, err
		}
	}
	return batches, nil
}

// readReplicas adds the final contents of every replica to the history, since the clients read only some
// replicas. It also checks that the replicas agree on the last value of every key.
func (m *monitor) readReplicas() {
	for p := range partitions(m.image()) {
		var first table
		var firstStart int64
		committed := p.topicPartition().isolation() > 0
		for _, id := range p.Replicas {
			stored := m.machine(id).log(p)
			if stored == nil || config.IsInternalTopic(p.topic.Name) {
				continue
			}
			var content contents
			offsets := stored.Offsets()
			batches, err := readBatches(stored, offsets.Start, offsets.End)
			for _, b := range batches {
				err = errors.Join(err, content.replay(b, offsets.Start, committed))
			}
			if i := slices.IndexFunc(content, func(e entry) bool { return e.open >= 0 }); i >= 0 && committed {
				m.failf("marker-missing: nothing ends offset %d of %s on node %d", content[i].Offset, p.key(), id)
			}
			if err != nil {
				m.failf("replica-diverged: %s on node %d: %v", p.key(), id, err)
			}
			content.record(&m.history, fmt.Sprint("node ", id), p)
			// A leader that was elected after a loss may have missed a DeleteRecords that its followers had.
			missedDeletion := offsets.Start != firstStart && m.history.LossAllowed(p.key())
			if first == nil {
				first, firstStart = content.table(), offsets.Start
			} else if !missedDeletion && !maps.Equal(first, content.table()) {
				m.failf("replica-diverged: %s holds %v on node %d, but %v on node %d",
					p.key(), content.table(), id, first, p.Replicas[0])
			}
		}
	}
}
