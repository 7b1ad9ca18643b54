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

	// maxStringBytes is the longest string that every version can encode. A flexible version could carry
	// a longer one. If that were stored, replies to older clients could no longer be encoded.
	maxStringBytes = math.MaxInt16

	// Each entry in a list counts as one more item for every nameBytesPerItem bytes of the names that
	// enclose it, because a handler may look the name up for each entry. No topic name is that long.
	nameBytesPerItem = 1 << 10

	// A tagged field of more than maxTagBytes counts as one item for each byte. Its content is not
	// parsed, and the fields in real use hold only an id or two.
	maxTagBytes = 1 << 10
)

var (
	errTooManyItems = fmt.Errorf("the request has more than %d list entries: split it", maxItems)
	errLongString   = fmt.Errorf("a string is longer than %d bytes", maxStringBytes)
)

// A Layout describes one version of a request just well enough to walk through its body without
// allocating. The broker uses it to enforce limits before it decodes a request, because kmsg can allocate
// a hundred times as much as it reads.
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
	optionalField // a byte that says whether parts[0] follows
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

// A walker reads through a request's body by its Layout, and counts the items.
type walker struct {
	reader
	items     int
	nameBytes int // the length of the strings read so far in the enclosing structs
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
		n := w.add(w.length())
		enclosing := w.nameBytes
		w.add(n * (enclosing / nameBytesPerItem))
		for ; n > 0 && w.canContinue(); n-- {
			w.walk(&f.parts[0])
			w.nameBytes = enclosing
		}
	case optionalField:
		present := w.Int8() != -1
		if present {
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
	n := w.add(int(w.Uvarint()))
	for ; n > 0 && w.canContinue(); n-- {
		w.Uvarint()
		// A long field may be a list that kmsg decodes, in which each entry takes at least one byte.
		size := len(w.Span(int(w.Uvarint())))
		if size > maxTagBytes {
			w.add(size)
		}
	}
}

// add counts items towards the limit, and returns its argument. A negative number, which is a null list,
// counts as 0.
func (w *walker) add(items int) int {
	w.items += max(items, 0)
	if w.items > maxItems {
		w.err = errTooManyItems
	}
	return items
}

func (w *walker) canContinue() bool { return w.err == nil && w.Ok() }

// NewLayout derives the layout of a request from kmsg's encoder, so that the two cannot disagree. It
// changes one field of a request at a time and encodes it again. If the bytes change, the field is part
// of that version.
func NewLayout(key kmsg.Key, version int16) *Layout {
	p := layoutProber{key.Request()}
	p.req.SetVersion(version)
	return &Layout{flexible: p.req.IsFlexible(), body: p.describe(reflect.ValueOf(p.req).Elem())}
}

// A layoutProber finds out which fields of req are encoded.
type layoutProber struct{ req kmsg.Request }

// describe returns the layout of v, which must be a part of p.req that is encoded.
func (p layoutProber) describe(v reflect.Value) field {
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

func (p layoutProber) describeStruct(v reflect.Value) field {
	original := p.req.AppendTo(nil)
	// Find where the struct's count of tagged fields is encoded. Changing an ordinary field alters a byte
	// before that count. Changing a tagged field first alters the count itself.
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
		alterValue(value)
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

// alterValue gives v a different value. A list gets one entry, with its defaults.
func alterValue(v reflect.Value) {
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
		alterValue(v.Index(0))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		initialize(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		initialize(v.Index(0))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				alterValue(v.Field(i))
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

// firstDifference returns the first index at which a and b differ, or math.MaxInt if they are equal.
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
