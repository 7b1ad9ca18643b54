package conformance

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// differs states a deliberate difference: it returns the answer that the target must give.
func differs[T any](kafka, ottla T) T {
	if target.product.IsKafka() {
		return kafka
	}
	return ottla
}

// since returns what a field holds at the pinned version: now from the given version on, and
// before in older ones.
func since[T any](c *client, version int16, now, before T) T {
	if c.version >= version {
		return now
	}
	return before
}

// equal compares deeply, so it tells a null slice from an empty one.
func equal[T any](c *client, what string, got, want T) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Errorf("%s: got %.600s, want %.600s", what, show(got), show(want))
	}
}

// sameItems compares two lists whose order means nothing.
func sameItems[T any](c *client, what string, got, want []T) {
	c.Helper()
	sorted := func(items []T) (shown []string) {
		for _, item := range items {
			shown = append(shown, show(item))
		}
		slices.Sort(shown)
		return shown
	}
	equal(c, what, sorted(got), sorted(want))
}

func show[T any](value T) string {
	switch v := reflect.ValueOf(value); {
	case (v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice) && v.IsNil():
		return "null"
	case v.Kind() == reflect.Pointer:
		return show(v.Elem().Interface())
	case v.Kind() == reflect.String:
		return fmt.Sprintf("%q", v)
	}
	return fmt.Sprintf("%+v", value)
}

func (c *client) check(holds bool, format string, args ...any) {
	c.Helper()
	if !holds {
		c.Errorf(format, args...)
	}
}

// code checks an error code; nil means none.
func (c *client) code(what string, got int16, want *kerr.Error) {
	c.Helper()
	var wantCode int16
	if want != nil {
		wantCode = want.Code
	}
	if got != wantCode {
		c.Errorf("%s: got %s, want %s", what, codeName(got), codeName(wantCode))
	}
}

// ok ends the case unless a step that it builds on succeeded.
func (c *client) ok(what string, got int16) {
	c.Helper()
	if got != 0 {
		c.Fatalf("%s: %s", what, codeName(got))
	}
}

// explained requires an error message. Its wording is not part of the protocol.
func (c *client) explained(what string, message *string) {
	c.Helper()
	c.check(message != nil && *message != "", "%s: no error message", what)
}

func codeName(code int16) string {
	if code == 0 {
		return "no error"
	}
	return fmt.Sprintf("%s (%d)", kerr.TypedErrorForCode(code).Message, code)
}

// only returns the single item that a list must have.
func only[T any](c *client, items []T) T {
	c.Helper()
	if len(items) != 1 {
		c.Fatalf("got %d of %T, want one: %.600s", len(items), *new(T), show(items))
	}
	return items[0]
}

// find returns the single item that matches. Replies need not follow the order of the request.
func find[T any](c *client, items []T, matches func(T) bool) T {
	c.Helper()
	return only(c, slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) }))
}

func mapped[T, U any](items []T, f func(T) U) []U {
	var out []U
	for _, item := range items {
		out = append(out, f(item))
	}
	return out
}

// text reads a nullable string.
func text(s *string) string {
	if s == nil {
		return "<null>"
	}
	return *s
}
