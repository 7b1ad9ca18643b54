package api

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// lengthBytes is the most bytes that the length prefix of a list or a string takes in a reply.
const lengthBytes = 4

// inspectResponse calls onError for each error code in a response, at any depth. It returns an upper
// bound for the response's encoded size, in any version. It uses reflection, so that no API needs code of
// its own for this. Produce and Fetch do not use it for their ordinary replies.
func inspectResponse(resp kmsg.Response, onError func(code int16)) (bytes int) {
	return inspectValue(reflect.ValueOf(resp), onError)
}

func inspectValue(value reflect.Value, onError func(code int16)) (bytes int) {
	switch value.Kind() {
	case reflect.Pointer:
		if value.IsNil() {
			return lengthBytes
		}
		return inspectValue(value.Elem(), onError)
	case reflect.String:
		return lengthBytes + value.Len()
	case reflect.Map: // only unknown tags are maps, and these responses have none
		return 0
	case reflect.Slice:
		if element := value.Type().Elem(); element.Kind() <= reflect.Array { // numbers and ids
			return lengthBytes + value.Len()*int(element.Size())
		}
		for i := range value.Len() {
			bytes += inspectValue(value.Index(i), onError)
		}
		return lengthBytes + bytes
	case reflect.Struct:
		for i := range value.NumField() {
			field := value.Field(i)
			bytes += inspectValue(field, onError)
			// The field's name is checked last, since looking it up is slow.
			if field.Kind() == reflect.Int16 && field.Int() != 0 && value.Type().Field(i).Name == "ErrorCode" {
				onError(int16(field.Int()))
			}
		}
		return bytes + 1 // the count of its tags
	}
	return int(value.Type().Size())
}
