package sim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

// tableKeys is how many keys the compacted topic has. There are few enough that compaction has work to do,
// and enough that a key's last record is often a tombstone.
const tableKeys = 24

func tableKey(i int) string { return fmt.Sprint("key-", i) }

// encode pads a value by an amount that varies, so that batches straddle disk blocks. The value
// 0 is a tombstone.
func encode(value int64) []byte {
	if value == 0 {
		return nil
	}
	return fmt.Appendf(nil, "%-*d", value*37%200, value)
}

func decode(data []byte) (int64, error) {
	if data == nil {
		return 0, nil
	}
	return strconv.ParseInt(string(bytes.TrimRight(data, " ")), 10, 64)
}

// contents is a list of records that were read from a log.
type contents []entry

type entry struct {
	history.Record
	key  string
	open int64 // the producer id if the record's transaction has had no marker yet, or -1
}

type abortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction

// addAll adds the records of a fetch response, whose last batch may be cut short, and returns the
// offset to fetch next. It passes over aborted transactions as the Java consumer does.
func (c *contents) addAll(data []byte, from int64, aborted abortedTransactions) (next int64, err error) {
	aborting := map[int64]bool{}
	for next = from; ; {
		b, rest, err := record.Next(data)
		if errors.Is(err, record.ErrShort) {
			return next, nil
		}
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return next, err
		}
		aborted = slices.DeleteFunc(aborted, func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			begun := t.FirstOffset <= b.LastOffset()
			aborting[t.ProducerID] = aborting[t.ProducerID] || begun
			return begun
		})
		marker, isMarker, err := b.Marker()
		switch {
		case isMarker && !marker.Commit:
			delete(aborting, b.ProducerID())
		case !b.IsControl() && (!b.IsTransactional() || !aborting[b.ProducerID()]):
			err = c.add(b, from)
		}
		if err != nil {
			return next, err
		}
		data, next = rest, b.LastOffset()+1
	}
}

// replay adds a batch of a replica's log. If committed is set, it drops aborted records. It finds them
// from the markers alone, so the result does not depend on the broker's index of aborted transactions.
func (c *contents) replay(b record.Batch, from int64, committed bool) error {
	if !b.IsControl() {
		return c.add(b, from)
	}
	marker, ok, err := b.Marker()
	if !ok || !committed {
		return err
	}
	ends := func(e entry) bool { return e.open == b.ProducerID() }
	if !marker.Commit {
		*c = slices.DeleteFunc(*c, ends)
	}
	for i, e := range *c {
		if ends(e) {
			(*c)[i].open = -1
		}
	}
	return nil
}

// add adds a batch's records. Like a consumer, it skips those before from.
func (c *contents) add(b record.Batch, from int64) error {
	open := int64(-1)
	if b.IsTransactional() {
		open = b.ProducerID()
	}
	var malformed error
	err := b.Each(func(r record.Record) bool {
		value, err := decode(r.Value)
		malformed = errors.Join(malformed, err)
		if r.Offset >= from {
			*c = append(*c, entry{history.Record{Offset: r.Offset, Value: value}, string(r.Key), open})
		}
		return true
	})
	return errors.Join(err, malformed)
}

func (c contents) records() []history.Record {
	var records []history.Record
	for _, e := range c {
		if e.Value != 0 { // the history needs unique values, which tombstones do not have
			records = append(records, e.Record)
		}
	}
	return records
}

// A table is the last value of each key that has one.
type table map[string]int64

func (c contents) table() table {
	t := table{}
	for _, e := range c {
		t[e.key] = e.Value
		if e.Value == 0 {
			delete(t, e.key)
		}
	}
	return t
}

// record adds a final read of a whole partition to the history.
func (c contents) record(h *history.History, reader string, p partition) {
	op := history.Op{Process: reader, Kind: history.Final, Key: p.key(), Start: time.Now(), End: time.Now()}
	op.Records = c.records()
	if p.topic.Name != tableTopic {
		h.Add(op)
		return
	}
	op.Kind = history.Scan
	h.Add(op)
	t := c.table()
	op.Records = nil
	for i := range tableKeys {
		op.Kind, op.Register, op.Value = history.Read, tableKey(i), t[tableKey(i)]
		h.Add(op)
	}
}
