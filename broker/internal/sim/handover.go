package sim

import (
	"context"
	"hash/crc32"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A handoverCheck checks that a batch which was acknowledged with acks=1 survives every planned change of
// leader. It learns which changes were planned from the controllers' log messages: see logTap.
type handoverCheck struct {
	mu sync.Mutex
	// planned holds the leader epochs that were not caused by a failure.
	planned map[leaderEpochID]bool
	// uncommitted holds the acknowledged batches that have yet to be seen below a high watermark.
	uncommitted map[history.Key][]ackedBatch
}

type leaderEpochID struct {
	topicPartition
	leaderEpoch int32
}

type ackedBatch struct {
	offset      int64
	checksum    uint32
	leaderEpoch int32 // the epoch when the batch was sent; it was written in that or a later one
}

func newHandoverCheck() *handoverCheck {
	return &handoverCheck{planned: map[leaderEpochID]bool{}, uncommitted: map[history.Key][]ackedBatch{}}
}

func (h *handoverCheck) acknowledged(key history.Key, b ackedBatch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.uncommitted[key] = append(h.uncommitted[key], b)
}

// checkAcknowledged compares a committed batch with those that were acknowledged at its offsets.
func (m *monitor) checkAcknowledged(p partition, committed record.Batch) {
	h := m.handovers
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.uncommitted[p.key()]) == 0 {
		return
	}
	h.uncommitted[p.key()] = slices.DeleteFunc(h.uncommitted[p.key()], func(b ackedBatch) bool {
		if b.offset < committed.BaseOffset() || b.offset > committed.LastOffset() {
			return false
		}
		onlyPlanned := true
		for epoch := b.leaderEpoch + 1; epoch <= p.LeaderEpoch; epoch++ {
			onlyPlanned = onlyPlanned && h.planned[leaderEpochID{p.topicPartition(), epoch}]
		}
		if onlyPlanned && b.checksum != checksumOf(committed) {
			m.failf("handover-lost: %s acknowledged offset %d with acks=1 in leader epoch %d, and lost it by epoch %d, "+
				"though no leader failed", p.key(), b.offset, b.leaderEpoch, committed.LeaderEpoch())
		}
		return true
	})
}

// A logTap passes a node's log messages on, and watches them for planned changes of leader and for events
// to count. It depends on the exact text of those messages.
type logTap struct {
	slog.Handler
	world *world
}

func (t logTap) Enabled(context.Context, slog.Level) bool { return true }

func (t logTap) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logTap{t.Handler.WithAttrs(attrs), t.world}
}

// failureReasons match the controller's reasons for a change that was not planned.
var failureReasons = regexp.MustCompile(`failed|damaged|restarted|unclean|only replica|works again|minority`)

func (t logTap) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == "changed a partition" {
		attrs := map[string]slog.Value{}
		for a := range r.Attrs {
			attrs[a.Key] = a.Value
		}
		if attrs["new_epoch"].Bool() && !t.world.causedByFailure(attrs["reason"].String()) {
			t.world.notePlanned(leaderEpochID{
				topicPartition{attrs["topic"].String(), int32(attrs["partition"].Int64())},
				int32(attrs["leader_epoch"].Int64()),
			})
		}
	}
	if strings.HasSuffix(r.Message, "is back in place of its partial copy") {
		t.world.count(logsPutBack)
	}
	if r.Message == "replayed records from the journal" {
		t.world.count(journalReplays)
	}
	if !t.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return t.Handler.Handle(ctx, r)
}

func (w *world) notePlanned(e leaderEpochID) {
	h := w.monitor.handovers
	h.mu.Lock()
	defer h.mu.Unlock()
	h.planned[e] = true
	w.count(plannedEpochs)
}

func checksumOf(b record.Batch) uint32 { return crc32.ChecksumIEEE(b[checksummedFrom:]) }

// currentEpoch returns the partition's leader epoch, or -1 if the route's leader is not the current one.
func (m *monitor) currentEpoch(r route) int32 {
	if p, ok := m.find(r.topicPartition); ok && p.key() == r.key && p.Leader == r.leader {
		return p.LeaderEpoch
	}
	return -1
}

// noteAcknowledged gives a batch that was acknowledged with acks=1 to the handoverCheck. It skips the
// churn topic, whose leader epochs repeat each time that it is created again.
func (w *workload) noteAcknowledged(r route, offset int64, b record.Batch, leaderEpoch int32) {
	if leaderEpoch >= 0 && r.topic != churnTopic {
		w.monitor.handovers.acknowledged(r.key, ackedBatch{offset, checksumOf(b), leaderEpoch})
	}
}
