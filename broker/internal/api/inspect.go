package api

import (
	"math"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxStringBytes is the longest string that every version can carry. Flexible versions could bring
// in a longer one, which, once stored, would break the replies to older clients.
const maxStringBytes = math.MaxInt16

func hasLongString(req kmsg.Request) (found bool) {
	eachField(reflect.ValueOf(req), "", func(_ string, value reflect.Value) {
		found = found || value.Kind() == reflect.String && value.Len() > maxStringBytes
	})
	return found
}

// eachErrorCode reports the errors anywhere in a response.
func eachErrorCode(resp kmsg.Response, report func(code int16)) {
	eachField(reflect.ValueOf(resp), "", func(name string, value reflect.Value) {
		if name == "ErrorCode" && value.Int() != 0 {
			report(int16(value.Int()))
		}
	})
}

// eachField visits the strings and the 16-bit numbers of a kmsg message, with their field's name.
// That spares every API a list of its own fields. Produce and Fetch do not pay for it.
func eachField(value reflect.Value, name string, visit func(name string, value reflect.Value)) {
	switch value.Kind() {
	case reflect.String, reflect.Int16:
		visit(name, value)
	case reflect.Pointer:
		eachField(value.Elem(), name, visit)
	case reflect.Slice:
		if kind := value.Type().Elem().Kind(); kind == reflect.Struct || kind == reflect.String {
			for i := range value.Len() {
				eachField(value.Index(i), name, visit)
			}
		}
	case reflect.Struct:
		for i := range value.NumField() {
			field, name := value.Field(i), ""
			if field.Kind() == reflect.Int16 { // looking up a name is slow
				name = value.Type().Field(i).Name
			}
			eachField(field, name, visit)
		}
	}
}
