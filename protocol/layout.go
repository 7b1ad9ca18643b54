package protocol

import (
	"bytes"
	"fmt"
	"math"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxItems bounds the list entries and tagged fields of one request, at all depths together.
	maxItems = 250_000

	// maxStringBytes is the longest string that every version can carry. Flexible versions could
	// bring in a longer one, which, once stored, would break the replies to older clients.
	maxStringBytes = math.MaxInt16

	// nameBytesPerItem makes the entries below a long name count once more for each so many of its
	// bytes, since the name is looked up for each of them. No topic's name is that long.
	nameBytesPerItem = 1 << 10

	// maxTagBytes bounds a tagged field, which is measured by its length alone. Those in use hold
	// an id or two.
	maxTagBytes = 1 << 10
)

var (
	errTooManyItems = fmt.Errorf("the request has more than %d list entries: split it", maxItems)
	errLongString   = fmt.Errorf("a string is longer than %d bytes", maxStringBytes)
)

// A Layout describes one version of a request just well enough to walk it without allocating.
// That has to come before decoding: kmsg allocates up to a hundred times what it reads.
type Layout struct {
	flexible bool
	body     field
}

type fieldKind uint8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	listField     // of parts[0]
	optionalField // a marker, and perhaps parts[0]
	structField   // parts, and in a flexible version tags
)

type field struct {
	kind  fieldKind
	size  int // of a fixedField
	parts []field
}

// Count returns the list entries and tagged fields in the body of a request. It refuses one that
// is malformed or past a limit. Like Kafka, it ignores bytes that are left over.
func (l *Layout) Count(body []byte) (items int, err error) {
	w := walker{reader: reader{Reader: kbin.Reader{Src: body}, flexible: l.flexible}}
	w.walk(&l.body)
	if w.err == nil && !w.Ok() {
		return 0, ErrMalformed
	}
	return w.items, w.err
}

type walker struct {
	reader
	items     int
	nameBytes int // of the strings so far in the structs that enclose the position
	err       error
}

func (w *walker) walk(f *field) {
	switch f.kind {
	case fixedField:
		w.Span(f.size)
	case stringField:
		size := len(w.span(w.stringLength()))
		w.nameBytes += size
		if size > maxStringBytes {
			w.err = errLongString
		}
	case bytesField:
		w.span(w.length())
	case listField:
		n, enclosing := w.add(w.length()), w.nameBytes
		for w.add(n * (enclosing / nameBytesPerItem)); n > 0 && w.going(); n-- {
			w.walk(&f.parts[0])
			w.nameBytes = enclosing
		}
	case optionalField:
		if w.Int8() != -1 {
			w.walk(&f.parts[0])
		}
	case structField:
		for i := range f.parts {
			w.walk(&f.parts[i])
		}
		if w.flexible {
			w.tags()
		}
	}
}

func (w *walker) tags() {
	for n := w.add(int(w.Uvarint())); n > 0 && w.going(); n-- {
		w.Uvarint()
		// A long one may be a list that kmsg knows, and an entry takes at least a byte.
		if size := len(w.Span(int(w.Uvarint()))); size > maxTagBytes {
			w.add(size)
		}
	}
}

func (w *walker) add(items int) int {
	w.items += max(items, 0)
	if w.items > maxItems {
		w.err = errTooManyItems
	}
	return items
}

func (w *walker) going() bool { return w.err == nil && w.Ok() }

// NewLayout learns the layout of a request from kmsg's encoder, so that the two cannot disagree.
// It changes one field at a time, and sees where the encoding changes.
func NewLayout(key kmsg.Key, version int16) *Layout {
	p := prober{key.Request()}
	p.req.SetVersion(version)
	return &Layout{flexible: p.req.IsFlexible(), body: p.describe(reflect.ValueOf(p.req).Elem())}
}

type prober struct{ req kmsg.Request }

// describe takes a value that is part of the request's encoding.
func (p prober) describe(v reflect.Value) field {
	switch kind := v.Kind(); {
	case kind == reflect.String, kind == reflect.Pointer && v.Elem().Kind() == reflect.String:
		return field{kind: stringField}
	case kind == reflect.Pointer:
		return field{kind: optionalField, parts: []field{p.describe(v.Elem())}}
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return field{kind: bytesField}
	case kind == reflect.Slice:
		return field{kind: listField, parts: []field{p.describe(v.Index(0))}}
	case kind == reflect.Struct:
		return p.describeStruct(v)
	}
	return field{kind: fixedField, size: int(v.Type().Size())}
}

func (p prober) describeStruct(v reflect.Value) field {
	original := p.req.AppendTo(nil)
	// A tagged field first shows in the count of the struct's tags, and any other before that.
	tagsAt := math.MaxInt
	if tags := v.FieldByName("UnknownTags"); tags.IsValid() && p.req.IsFlexible() {
		tags.Addr().Interface().(*kmsg.Tags).Set(math.MaxInt32, nil)
		tagsAt = firstDifference(original, p.req.AppendTo(nil))
		tags.SetZero()
	}
	described := field{kind: structField}
	for i := range v.NumField() {
		name, value := v.Type().Field(i).Name, v.Field(i)
		if name == "UnknownTags" || name == "Version" && v.Addr().Interface() == p.req {
			continue
		}
		saved := reflect.ValueOf(value.Interface())
		change(value)
		if firstDifference(original, p.req.AppendTo(nil)) < tagsAt {
			if value.Kind() == reflect.Struct {
				value.Set(saved)
			}
			described.parts = append(described.parts, p.describe(value))
		}
		value.Set(saved)
	}
	return described
}

// change gives v another value. A list gets one entry, with its defaults.
func change(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.CanInt():
		v.SetInt(v.Int() ^ 1)
	case v.CanUint():
		v.SetUint(v.Uint() ^ 1)
	case v.CanFloat():
		v.SetFloat(v.Float() + 1)
	case kind == reflect.String:
		v.SetString(v.String() + "x")
	case kind == reflect.Array:
		change(v.Index(0))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		initialize(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		initialize(v.Index(0))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				change(v.Field(i))
			}
		}
	}
}

func initialize(v reflect.Value) {
	if defaulted, ok := v.Addr().Interface().(interface{ Default() }); ok {
		defaulted.Default()
	} else if v.Kind() == reflect.String {
		v.SetString("x") // some versions encode a null string as an empty one
	}
}

// firstDifference returns math.MaxInt if there is none.
func firstDifference(a, b []byte) int {
	if bytes.Equal(a, b) {
		return math.MaxInt
	}
	at := 0
	for at < min(len(a), len(b)) && a[at] == b[at] {
		at++
	}
	return at
}
