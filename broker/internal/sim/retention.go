package sim

import (
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/internal/history"
)

const expiringSegmentBytes = 1000

// checkRetention checks that retention.ms or retention.bytes allowed what a leader has deleted since the
// last inspection. A leader never truncates, so its log is at least as large now as right after the
// deletion.
func (m *monitor) checkRetention(p partition, r *replica.Partition, l *ledger, now replica.Status) {
	settings := r.Settings()
	newest, known := l.timestamps[now.Start-1]
	switch age := time.Since(newest); {
	case !known:
	case settings.RetentionBytes >= 0 && now.Size >= settings.RetentionBytes:
		m.count(deletionsBySize)
	case settings.RetentionTime >= 0 && age > settings.RetentionTime:
		m.count(deletionsByTime)
	default:
		m.failf("expired-early: the leader of %s deleted offset %d at the age of %v, and kept only %d bytes",
			p.key(), now.Start-1, age, now.Size)
	}
}

// whyNotExpired names a replica that holds more than its retention allows. The producers must have
// stopped.
func whyNotExpired(p partition, id int32, r *replica.Partition) string {
	settings, status := r.Settings(), r.Status()
	switch {
	case p.topic.Name != expiringTopic:
	case settings.RetentionBytes >= 0 && status.Size >= settings.RetentionBytes+expiringSegmentBytes:
		return fmt.Sprintf("%s on node %d still has %d bytes", p.key(), id, status.Size)
	case p.topic.Settings["retention.ms"] != "" && status.Start < status.End:
		return fmt.Sprintf("%s on node %d still has offsets %d to %d", p.key(), id, status.Start, status.End-1)
	}
	return ""
}

// recordExpiry tells the history up to which offset retention has deleted records, so that they do not
// count as lost. checkRetention has checked those deletions.
func (m *monitor) recordExpiry() {
	p, ok := m.find(topicPartition{expiringTopic, 0})
	if !ok {
		return
	}
	op := history.Op{Process: "retention", Kind: history.Trim, Key: p.key(), Outcome: history.Unknown}
	for _, id := range p.Replicas {
		if r := m.machine(id).replica(p); r != nil {
			op.Value = max(op.Value, r.Status().Start)
		}
	}
	m.history.Add(op)
}
