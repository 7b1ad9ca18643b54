package log_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A model is the plainest log there is: a list of batches. It drives a rig with random
// operations and demands the same answers from both.
type model struct {
	*rig
	random  *rand.Rand
	all     []record.Batch // also those below the start
	floor   int64          // the end if there are none
	start   int64
	durable int64 // what a power cut must leave
	epoch   int32
}

func TestTheLogAgreesWithAList(t *testing.T) {
	for seed := range uint64(40 / Stride) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			testkit.Bubble(t, func(t *testing.T) {
				m := &model{rig: newRig(t, seed), random: rand.New(rand.NewPCG(seed, 0))}
				if seed%2 == 1 {
					m.Starve()
				}
				for range 120 {
					t.Log(m.step())
					m.compare()
				}
			})
		})
	}
}

func (m *model) end() int64 {
	if len(m.all) == 0 {
		return m.floor
	}
	return m.all[len(m.all)-1].LastOffset() + 1
}

func (m *model) between(low, high int64) int64 { return low + m.random.Int64N(high-low+1) }

func (m *model) step() string {
	switch n := m.random.IntN(100); {
	case n < 45:
		for range 1 + m.random.IntN(6) {
			b := m.nextBatch()
			appended, err := m.accept(b, m.epoch)
			Must(m.T, err)
			Equal(m.T, "the offset", appended.BaseOffset, m.end())
			m.all = append(m.all, b)
		}
		return "append"
	case n < 55:
		var data []byte
		for range 1 + m.random.IntN(12) {
			b := m.nextBatch()
			b.SetBaseOffset(m.end())
			b.SetLeaderEpoch(m.epoch)
			m.all, data = append(m.all, b), append(data, b...)
		}
		Must(m.T, m.AppendReplicated(data, m.epoch))
		return "replicate"
	case n < 60:
		m.epoch++
		start, err := m.BeginEpoch(m.epoch)
		Must(m.T, err)
		Equal(m.T, "the epoch's start", start, m.end())
		return "begin an epoch"
	case n < 68:
		offset := m.between(max(m.start, m.end()-40), m.end())
		Must(m.T, m.Truncate(offset))
		m.epoch++
		m.cut(offset)
		return fmt.Sprint("truncate to ", offset)
	case n < 72:
		m.start = m.between(m.start, m.end())
		m.SetHighWatermark(max(m.start, m.Offsets().HighWatermark))
		Must(m.T, m.DeleteBefore(m.start))
		m.durable = max(m.durable, m.start)
		return fmt.Sprint("delete before ", m.start)
	case n < 73:
		m.floor = m.between(0, m.end()+10)
		Must(m.T, m.Reset(m.floor))
		m.all, m.start, m.durable = nil, m.floor, m.floor
		return fmt.Sprint("reset to ", m.floor)
	case n < 78:
		Must(m.T, m.Sync(m.end()))
		m.durable = m.end()
		return "sync"
	case n < 83:
		m.Reconfigure(func(s *config.Topic) {
			s.SegmentBytes, s.IndexIntervalBytes = m.between(400, 4000), m.between(0, 500)
		})
		return "configure"
	case n < 88:
		time.Sleep(time.Duration(m.between(1, 70)) * time.Second)
		synctest.Wait()
		return "wait"
	case n < 92:
		m.Restart()
		m.durable = m.end()
		return "restart"
	case n < 96:
		m.Kill()
		m.Start()
		return "kill"
	}
	m.PowerCut()
	m.Start()
	if end := m.Offsets().End; end < m.durable {
		m.T.Fatalf("the log ends at %d, but %d was durable", end, m.durable)
	}
	m.cut(m.Offsets().End)
	m.epoch++
	return "power cut"
}

func (m *model) cut(offset int64) {
	m.all = slices.DeleteFunc(m.all, func(b record.Batch) bool { return b.LastOffset() >= offset })
	m.start, m.durable = min(m.start, m.end()), min(m.durable, m.end())
}

func (m *model) producers() []Producer {
	var state producer.State
	for _, b := range m.all {
		state.Apply(b, 0)
	}
	return state.List()
}

func (m *model) nextBatch() record.Batch {
	transactional := next(m.producers(), m.between(4, 6))
	if m.random.IntN(6) == 0 {
		marker := record.Marker{Commit: m.random.IntN(2) == 0}
		return marker.Batch(transactional.ID, transactional.Epoch+int16(m.random.IntN(2)), m.end())
	}
	builder := record.Builder{Codec: []record.Codec{record.None, record.None, record.Snappy}[m.random.IntN(3)]}
	if id := m.between(-2, 6); id > 3 {
		builder.Producer = transactional
	} else if id >= 0 {
		builder.Producer = next(m.producers(), id)
		builder.Producer.Transactional = false
	}
	for range 1 + m.random.IntN(3) {
		builder.Add(m.end()+m.between(0, 60), []byte("k"), fmt.Appendf(nil, "%0*d", m.random.IntN(80), m.random.Int()))
	}
	return builder.Build()
}

func (m *model) compare() {
	m.SetHighWatermark(m.between(m.Offsets().HighWatermark, m.end()))
	at := m.Offsets()
	Equal(m.T, "the range", [2]int64{at.Start, at.End}, [2]int64{m.start, m.end()})
	EqualList(m.T, "producers", m.Producers(), m.producers()...)
	visible := slices.DeleteFunc(slices.Clone(m.all), func(b record.Batch) bool { return b.LastOffset() < m.start })
	if len(visible) == 0 {
		return
	}
	if !bytes.Equal(slices.Concat(m.Batches()...), slices.Concat(visible...)) {
		m.T.Fatal("the log's bytes differ")
	}
	m.compareRead(visible, at.HighWatermark)
	m.compareCommitted(at)
	m.compareEpochs(visible)
	m.compareTimes(visible, at.HighWatermark)
}

func (m *model) compareRead(visible []record.Batch, highWatermark int64) {
	offset, maxBytes := m.between(m.start, m.end()), m.random.IntN(600)
	var want []byte
	for _, b := range visible {
		if b.LastOffset() >= offset && b.LastOffset() < highWatermark {
			want = append(want, b...)
		}
	}
	got := m.ReadBytes(offset, maxBytes, ToHighWatermark)
	if !bytes.HasPrefix(want, got) ||
		(len(want) > 0 && (len(got) < record.Batch(want).Size() || len(got) > max(maxBytes, record.Batch(want).Size()))) {
		m.T.Fatalf("reading %d bytes at %d below %d gave %d bytes", maxBytes, offset, highWatermark, len(got))
	}
}

// compareCommitted looks ahead from each batch for its marker.
func (m *model) compareCommitted(at Offsets) {
	from, stable := m.between(m.start, m.end()), at.HighWatermark
	var want []string
	for i, b := range m.all {
		if b.IsControl() {
			continue
		}
		marker := record.Marker{Commit: true}
		if b.IsTransactional() {
			n := slices.IndexFunc(m.all[i:], func(c record.Batch) bool { return c.IsControl() && c.ProducerID() == b.ProducerID() })
			if n < 0 || m.all[i+n].BaseOffset() >= at.HighWatermark {
				stable = min(stable, b.BaseOffset())
				break
			}
			marker, _, _ = m.all[i+n].Marker()
		}
		if marker.Commit && b.LastOffset() < stable {
			want = append(want, TextsOf(m.T, b, from)...)
		}
	}
	if at.LastStable != max(stable, m.start) {
		m.T.Fatalf("the last stable offset is %d, want %d", at.LastStable, max(stable, m.start))
	}
	got := m.committedFrom(from, m.random.IntN(600))
	EqualList(m.T, fmt.Sprint("the committed records from ", from), got, want...)
}

func (m *model) compareEpochs(visible []record.Batch) {
	Equal(m.T, "the last epoch", m.LastEpoch(), visible[len(visible)-1].LeaderEpoch())
	for i, b := range visible {
		Equal(m.T, "a batch's epoch", m.EpochAt(b.LastOffset()), b.LeaderEpoch())
		if i == len(visible)-1 || visible[i+1].LeaderEpoch() != b.LeaderEpoch() {
			epoch, end := m.EpochEnd(b.LeaderEpoch())
			Equal(m.T, "an epoch's end", epochEnd{Epoch: epoch, Offset: end}, epochEnd{Epoch: b.LeaderEpoch(), Offset: b.LastOffset() + 1})
		}
	}
}

func (m *model) compareTimes(visible []record.Batch, highWatermark int64) {
	timestamp := m.between(m.start, m.end()+60)
	none := TimestampAndOffset{Timestamp: math.MinInt64}
	first, greatest := none, none
	for _, b := range visible {
		Must(m.T, b.Each(func(r record.Record) bool {
			if r.Offset < m.start || b.LastOffset() >= highWatermark {
				return true
			}
			found := TimestampAndOffset{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch()}
			if first == none && r.Timestamp >= timestamp {
				first = found
			}
			if r.Timestamp > greatest.Timestamp {
				greatest = found
			}
			return true
		}))
	}
	result := func(found TimestampAndOffset, ok bool, err error) TimestampAndOffset {
		Must(m.T, err)
		if !ok {
			return none
		}
		return found
	}
	Equal(m.T, fmt.Sprint("the first record from time ", timestamp), result(m.FindTime(timestamp, ToHighWatermark)), first)
	Equal(m.T, "the latest record", result(m.FindMaxTime(ToHighWatermark)), greatest)
}
