package sim

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ottla-dev/ottla/protocol/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

// tableKeys is how many keys the compacted topic has: few enough that compaction has work, and
// enough that a tombstone is often a key's last word.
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

// contents is records that were read from a log.
type contents []entry

type entry struct {
	history.Record
	key string
}

// addAll adds the records of a fetch response, whose last batch may be cut short, and returns the
// offset to fetch next.
func (c *contents) addAll(data []byte, from int64) (next int64, err error) {
	for next = from; ; {
		b, rest, err := record.Next(data)
		if errors.Is(err, record.ErrShort) {
			return next, nil
		}
		if err == nil {
			err = c.add(b, from)
		}
		if err != nil {
			return next, err
		}
		data, next = rest, b.LastOffset()+1
	}
}

// add leaves out the records before from, as a consumer does.
func (c *contents) add(b record.Batch, from int64) error {
	malformed := b.Verify()
	err := b.Each(func(r record.Record) bool {
		value, err := decode(r.Value)
		if malformed = errors.Join(malformed, err); r.Offset >= from {
			*c = append(*c, entry{history.Record{Offset: r.Offset, Value: value}, string(r.Key)})
		}
		return true
	})
	return errors.Join(err, malformed)
}

func (c contents) records() []history.Record {
	records := make([]history.Record, len(c))
	for i, e := range c {
		records[i] = e.Record
	}
	return records
}

// A table is the last value of each key that has one.
type table map[string]int64

func (c contents) table() table {
	t := table{}
	for _, e := range c {
		if t[e.key] = e.Value; e.Value == 0 {
			delete(t, e.key)
		}
	}
	return t
}

// record adds a final read of a whole partition to the history.
func (c contents) record(h *history.History, reader string, p partition) {
	op := history.Op{Process: reader, Kind: history.Final, Key: p.key(), Start: time.Now(), End: time.Now()}
	if p.topic.Name != tableTopic {
		op.Records = c.records()
		h.Add(op)
		return
	}
	t := c.table()
	for i := range tableKeys {
		op.Kind, op.Register, op.Value = history.Read, tableKey(i), t[tableKey(i)]
		h.Add(op)
	}
}
