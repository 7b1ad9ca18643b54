package log

import (
	"errors"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A VerificationRequest describes a transactional batch that may need verification. See
// [Log.StartVerification].
type VerificationRequest = producer.VerificationRequest

// A VerificationGuard lets a batch open a transaction, until the producer's next marker. See
// [Log.StartVerification].
type VerificationGuard = producer.VerificationGuard

// An Abort is an aborted transaction: its ProducerID, and the offsets First and Last.
type Abort = segment.Abort

// StartVerification begins the check that a transactional batch belongs to an ongoing transaction
// (KIP-890), like Kafka's maybeStartTransactionVerification. If the guard is Needed, the caller asks the
// transaction coordinator. It then passes the guard to [Log.AppendGuarded].
func (l *Log) StartVerification(c VerificationRequest) (VerificationGuard, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.producers.StartVerification(c, nowMillis())
}

// AppendMarker appends the control batch that ends a transaction. bumpsEpoch says that the
// transaction used the second protocol of KIP-890, whose markers carry a later epoch than its
// records. It may use most of a full disk's reserve, since readers wait for it.
func (l *Log) AppendMarker(b record.Batch, leaderEpoch int32, bumpsEpoch bool) (Appended, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	t, err := l.appendState()
	if err == nil {
		err = l.producers.CheckMarker(b, bumpsEpoch)
	}
	if err != nil {
		return Appended{}, err
	}
	t.use = ForMarkers
	return l.appendAtEnd(t, b, leaderEpoch)
}

// OldestTransaction returns when the producer of the oldest open transaction last wrote to this log.
func (l *Log) OldestTransaction() (time.Time, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen, ok := l.producers.OldestOpen()
	return time.UnixMilli(seen), ok
}

// endedTransactions is what reads need to know about the transactions that have a marker. The open
// ones are part of the producers' state.
type endedTransactions struct {
	unreplicated unreplicatedList
	abortsEnd    int64 // no abort marker lies at or above it
}

// An unreplicatedList has the transactions whose marker is not yet below the high watermark. Such a marker
// may still be truncated, so its transaction holds the last stable offset back.
//
// Both offsets rise along the list. A transaction that lies within a later one is left out, since the later
// one holds back at least as much.
type unreplicatedList []checkpoint.Transaction

func (u unreplicatedList) add(t checkpoint.Transaction) unreplicatedList {
	for len(u) > 0 && u[len(u)-1].First >= t.First {
		u = u[:len(u)-1]
	}
	return append(u, t)
}

func (u unreplicatedList) from(highWatermark int64) unreplicatedList {
	for len(u) > 0 && u[0].Marker < highWatermark {
		u = u[1:]
	}
	return u
}

func (u unreplicatedList) before(end int64) unreplicatedList {
	return slices.DeleteFunc(u, func(t checkpoint.Transaction) bool { return t.Marker >= end })
}

func (l *Log) lastStableLocked() int64 {
	stable := min(l.offsets.highWatermark, l.producers.FirstOpen())
	if waiting := l.transactions.unreplicated.from(l.offsets.highWatermark); len(waiting) > 0 {
		stable = min(stable, waiting[0].First)
	}
	return max(stable, l.offsets.start)
}

// endTransactionLocked records a marker. It is called before the log end offset moves past the marker.
func (l *Log) endTransactionLocked(t producer.Ended) {
	ended := checkpoint.Transaction{First: t.First, Marker: t.Marker}
	l.transactions.unreplicated = l.transactions.unreplicated.add(ended)
	if t.Aborted {
		l.segments.active().AddAbort(abortOf(t, &l.producers))
		l.transactions.abortsEnd = t.Marker + 1
	}
}

func abortOf(t producer.Ended, after *producer.State) Abort {
	stable := min(t.Marker+1, after.FirstOpen())
	return Abort{ProducerID: t.ProducerID, First: t.First, Last: t.Marker, LastStable: stable}
}

// aborts lists the aborted transactions that overlap the offsets [from, to), in the order of their markers.
func (l *Log) aborts(v readView, from, to int64) ([]Abort, error) {
	var found []Abort
	complete := false
	for _, s := range v.segments[segmentAt(v.segments, from):] {
		if complete || s.Base() >= v.abortsEnd {
			break
		}
		before := len(found)
		visit := func(a Abort) bool {
			if a.First < to {
				found = append(found, a)
			}
			complete = a.LastStable >= to
			return !complete
		}
		err := s.Aborts(from, visit)
		if errors.Is(err, segment.ErrAbortsLost) {
			err = l.restoreAborts(s)
			if err == nil {
				found = found[:before]
				err = s.Aborts(from, visit)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// restoreAborts rebuilds a segment's lost index of aborted transactions, if the segment is still part of
// the log.
func (l *Log) restoreAborts(s *segment.Segment) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	v, err := l.readView(ToEnd)
	if err != nil {
		return err
	}
	i := slices.Index(v.segments, s)
	if i < 0 {
		return segment.ErrRetired
	}
	if err := s.Aborts(0, func(Abort) bool { return false }); !errors.Is(err, segment.ErrAbortsLost) {
		return err // another reader came first
	}
	return l.rebuildAborts(v.segments[:i+1], v.end)
}

// rebuildAborts rebuilds the index of aborted transactions of the last of the segments, by replaying it as
// far as end. The caller holds the maintenance and writing locks.
func (l *Log) rebuildAborts(segments []*segment.Segment, end int64) error {
	last := segments[len(segments)-1]
	l.logger.Warn("rebuilding a damaged index of aborted transactions", "segment", last.Base())
	state, err := l.producersAt(segments, last.Base())
	if err != nil {
		return err
	}
	var aborts []Abort
	err = eachHeader(segments[len(segments)-1:], last.Base(), end, func(b record.Batch, seen int64) {
		if t, ok := state.Apply(b, seen); ok && t.Aborted {
			aborts = append(aborts, abortOf(t, &state))
		}
	})
	if err != nil {
		return err
	}
	last.SetAborts(aborts)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saveSoonLocked()
	return nil
}
