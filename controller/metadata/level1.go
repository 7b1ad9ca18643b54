package metadata

// This file is the encoding of format level 1. It must not change: the first release has to be able to
// read what it writes, and testdata holds bytes that the first release wrote.
//
// Records follow each other to the end of an entry. Each is a kind byte and then its fields. Numbers are
// zigzag varints. Strings, lists and maps start with their length, and maps are sorted by key.

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// appendLevel1 leaves out the records and the fields that level 1 does not have.
func appendLevel1(data []byte, r Record) []byte {
	record, ok := r.(level1Record)
	if !ok {
		return data
	}
	c := codec{data: append(data, byte(record.kind()))}
	record.code(&c)
	return c.data
}

func decodeLevel1(data []byte) ([]Record, error) {
	var records []Record
	c := codec{data: data, reading: true}
	for len(c.data) > 0 {
		k := kind(c.take(1)[0])
		r := k.blank()
		if r == nil {
			return nil, fmt.Errorf("record %d is of kind %d: %w", len(records), k, ErrNewer)
		}
		r.code(&c)
		if c.failed {
			return nil, fmt.Errorf("%w: record %d (%T) is malformed", errDamaged, len(records), r)
		}
		records = append(records, r)
	}
	return records, nil
}

// A codec either appends fields to data or, when reading, consumes them from it.
// Writing never modifies a field, since images share them.
type codec struct {
	data    []byte
	reading bool
	failed  bool
}

func (c *codec) fail() { c.data, c.failed = nil, true }

func (c *codec) take(n int) []byte {
	if n > len(c.data) {
		c.fail()
		return nil
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func number[N int | ~int16 | int32 | int64](c *codec, n *N) {
	if !c.reading {
		c.data = binary.AppendVarint(c.data, int64(*n))
		return
	}
	value, size := binary.Varint(c.data)
	if size <= 0 || int64(N(value)) != value {
		c.fail()
		return
	}
	*n, c.data = N(value), c.data[size:]
}

// length writes n, or returns the length read. Every element takes at least a byte,
// which bounds what a damaged length can allocate.
func (c *codec) length(n int) int {
	number(c, &n)
	if c.reading && (n < 0 || n > len(c.data)) {
		c.fail()
		return 0
	}
	return n
}

func (c *codec) flag(b *bool) {
	var n int
	if *b {
		n = 1
	}
	number(c, &n)
	if n != 0 && n != 1 {
		c.fail()
	} else if c.reading {
		*b = n == 1
	}
}

func (c *codec) id(id *[16]byte) {
	if c.reading {
		copy(id[:], c.take(len(id)))
	} else {
		c.data = append(c.data, id[:]...)
	}
}

func (c *codec) text(s *string) {
	n := c.length(len(*s))
	if c.reading {
		*s = string(c.take(n))
	} else {
		c.data = append(c.data, *s...)
	}
}

func list[E any](c *codec, elements *[]E, element func(*codec, *E)) {
	if n := c.length(len(*elements)); c.reading && n > 0 {
		*elements = make([]E, n)
	}
	for i := range *elements {
		element(c, &(*elements)[i])
	}
}

func (c *codec) settings(m *map[string]string) {
	var pairs [][2]string
	for _, name := range slices.Sorted(maps.Keys(*m)) {
		pairs = append(pairs, [2]string{name, (*m)[name]})
	}
	list(c, &pairs, func(c *codec, pair *[2]string) {
		c.text(&pair[0])
		c.text(&pair[1])
	})
	if c.reading && len(pairs) > 0 {
		*m = make(map[string]string)
		for _, pair := range pairs {
			(*m)[pair[0]] = pair[1]
		}
	}
}

func enum[E ~int8](c *codec, e *E) {
	n := int16(*e)
	number(c, &n)
	if int16(E(n)) != n {
		c.fail()
	} else if c.reading {
		*e = E(n)
	}
}
