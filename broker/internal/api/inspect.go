package api

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// lengthBytes is the most that the length of a list or a string takes, within the limits of a reply.
const lengthBytes = 4

// inspect reports the errors anywhere in a response, and returns the most that it takes on the wire
// at any version. Reflection spares every API a list of its own fields. Produce and Fetch do not pay
// for it.
func inspect(resp kmsg.Response, report func(code int16)) (bytes int) {
	return inspectValue(reflect.ValueOf(resp), report)
}

func inspectValue(value reflect.Value, report func(code int16)) (bytes int) {
	switch value.Kind() {
	case reflect.Pointer:
		if value.IsNil() {
			return lengthBytes
		}
		return inspectValue(value.Elem(), report)
	case reflect.String:
		return lengthBytes + value.Len()
	case reflect.Map: // of unknown tags, which responses have none of
		return 0
	case reflect.Slice:
		if element := value.Type().Elem(); element.Kind() <= reflect.Array { // numbers and ids
			return lengthBytes + value.Len()*int(element.Size())
		}
		for i := range value.Len() {
			bytes += inspectValue(value.Index(i), report)
		}
		return lengthBytes + bytes
	case reflect.Struct:
		for i := range value.NumField() {
			field := value.Field(i)
			bytes += inspectValue(field, report)
			// The name comes last, since looking it up is slow.
			if field.Kind() == reflect.Int16 && field.Int() != 0 && value.Type().Field(i).Name == "ErrorCode" {
				report(int16(field.Int()))
			}
		}
		return bytes + 1 // the count of its tags
	}
	return int(value.Type().Size())
}
