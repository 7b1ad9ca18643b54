package api

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives every list three entries, and every other field a value.
func fill(value reflect.Value) {
	switch {
	case !value.CanSet():
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem())
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 3, 3))
		for i := range value.Len() {
			fill(value.Index(i))
		}
	case value.Kind() == reflect.Struct:
		for i := range value.NumField() {
			fill(value.Field(i))
		}
	case value.Kind() == reflect.String:
		value.SetString("twenty bytes of text")
	case value.CanInt():
		value.SetInt(1)
	}
}

func TestNoResponseIsLargerThanItWasMeasuredNorFarSmaller(t *testing.T) {
	for _, r := range append(new(BrokerHandler).table(), sharedTable()...) {
		if r.private || r.key == kmsg.Produce || r.key == kmsg.Fetch {
			continue
		}
		resp := r.key.Response()
		fill(reflect.ValueOf(resp).Elem())
		measured, largest := inspectResponse(resp, func(int16) {}), 0
		for version := r.min; version <= r.max; version++ {
			resp.SetVersion(version)
			largest = max(largest, len(resp.AppendTo(nil)))
		}
		if measured < largest || measured > 3*largest {
			t.Errorf("%s takes up to %d bytes, and was measured at %d", r.name(), largest, measured)
		}
	}
}
