package fault

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/internal/history"
)

// valuesEach is how many values a witness has to itself.
const valuesEach = 1_000_000_000

// A witness notes what one client, or one group of them, sends and polls. Values travel as decimals.
type witness struct {
	round         *round
	name          string
	first         int64 // its n-th send has the value first+n, and goes to partition n%partitions
	writes, reads bool

	mu                sync.Mutex
	line              []byte // a program's output that is not a whole line yet
	sends             []history.Op
	polled            map[int64]bool // by value
	ackedTo, polledTo [partitions]int64
}

// An activity says whether a witness's clients produce, consume or both.
type activity int

const (
	producing activity = 1 << iota
	consuming
)

func (r *round) newWitness(name string, does activity) *witness {
	w := &witness{
		round: r, name: name, first: int64(len(r.witnesses)+1) * valuesEach,
		writes: does&producing != 0, reads: does&consuming != 0, polled: map[int64]bool{},
	}
	r.witnesses = append(r.witnesses, w)
	return w
}

func recordOf(r *kgo.Record) history.Record {
	value, _ := strconv.ParseInt(string(r.Value), 10, 64) // zero is a value that nobody sends
	return history.Record{Offset: r.Offset, Value: value}
}

// begin notes a send, whose outcome is unknown until it ends. Its transaction may be zero.
func (w *witness) begin(at time.Time, transaction int64) (n int, partition int32, value []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, partition = len(w.sends), int32(len(w.sends)%partitions)
	w.sends = append(w.sends, history.Op{
		Process: w.name, Kind: history.Send, Key: w.round.key(partition), Outcome: history.Unknown,
		Start: at, Transaction: transaction, Records: []history.Record{{Value: w.first + int64(n)}},
	})
	return n, partition, strconv.AppendInt(nil, w.first+int64(n), 10)
}

func (w *witness) end(n int, outcome history.Outcome, offset int64, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	send := &w.sends[n]
	send.Outcome, send.End = outcome, at
	if outcome == history.OK {
		send.Records[0].Offset = offset
		w.ackedTo[n%partitions] = max(w.ackedTo[n%partitions], offset+1)
	}
}

// poll notes records that process, which may be one member of the witness's group, was given.
func (w *witness) poll(process string, partition int32, records ...history.Record) {
	now := time.Now()
	w.round.history.Add(history.Op{
		Process: process, Kind: history.Poll, Key: w.round.key(partition), Start: now, End: now, Records: records,
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range records {
		w.polled[r.Value], w.polledTo[partition] = true, max(w.polledTo[partition], r.Offset+1)
	}
}

// past fails unless the witness has written and read beyond the given offsets.
func (w *witness) past(offsets map[int32]int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for partition, offset := range offsets {
		if w.writes && w.ackedTo[partition] <= offset || w.reads && w.polledTo[partition] <= offset {
			return fmt.Errorf("%s has written up to %v and read up to %v, which is not past %v",
				w.name, w.ackedTo, w.polledTo, offsets)
		}
	}
	return nil
}

// unknownOffset is librdkafka's offset for a batch whose own reply was an error, but which it knows to be
// stored because the next was acknowledged.
const unknownOffset = -1001

// addToHistory adds the sends to the history, in the order in which they began. A send that was
// acknowledged with unknownOffset must be among the stored values, and gets the offset that it has there.
func (w *witness) addToHistory(stored map[int64]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, send := range w.sends {
		if record := &send.Records[0]; record.Offset == unknownOffset {
			var found bool
			record.Offset, found = stored[record.Value]
			if !found {
				w.round.t.Errorf("%s was told that %d is stored, and it is not", w.name, record.Value)
			}
		}
		w.round.history.Add(send)
	}
}

// Write takes the output of a program, which is given the brokers, the topic, its partitions, its
// first value and the pause between sends in milliseconds. Times are in Unix microseconds.
//
//	send TIME                        before each send
//	ack N OFFSET TIME                when its N-th send, from 0, is acknowledged
//	poll PARTITION OFFSET VALUE      for each record that it reads
func (w *witness) Write(data []byte) (int, error) {
	w.line = append(w.line, data...)
	for {
		line, rest, whole := bytes.Cut(w.line, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		var verb string
		var a, b, c int64
		switch fields, _ := fmt.Sscan(string(line), &verb, &a, &b, &c); {
		case verb == "send" && fields == 2:
			w.begin(time.UnixMicro(a), 0)
		case verb == "ack" && fields == 4:
			w.end(int(a), history.OK, b, time.UnixMicro(c))
		case verb == "poll" && fields == 4:
			w.poll(w.name, int32(a), history.Record{Offset: b, Value: c})
		default:
			w.round.t.Errorf("%s printed %q", w.name, line)
		}
		w.line = rest
	}
}
