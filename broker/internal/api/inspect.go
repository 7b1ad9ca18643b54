package api

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// eachErrorCode reports the errors anywhere in a response. Reflection spares every API a list of
// its own fields. Produce and Fetch do not pay for it.
func eachErrorCode(resp kmsg.Response, report func(code int16)) {
	findErrorCodes(reflect.ValueOf(resp), report)
}

func findErrorCodes(value reflect.Value, report func(code int16)) {
	switch value.Kind() {
	case reflect.Pointer:
		findErrorCodes(value.Elem(), report)
	case reflect.Slice:
		if value.Type().Elem().Kind() == reflect.Struct {
			for i := range value.Len() {
				findErrorCodes(value.Index(i), report)
			}
		}
	case reflect.Struct:
		for i := range value.NumField() {
			// The name comes last, since looking it up is slow.
			if field := value.Field(i); field.Kind() != reflect.Int16 {
				findErrorCodes(field, report)
			} else if field.Int() != 0 && value.Type().Field(i).Name == "ErrorCode" {
				report(int16(field.Int()))
			}
		}
	}
}
