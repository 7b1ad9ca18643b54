package testkit

import (
	"iter"
	"reflect"
)

// OneFieldSet generates values for testing an encoding. For each exported field of the struct that
// blank points to, it yields the field's path and a pointer to a new struct in which only that field is
// set. It descends into structs, lists and maps. An encoding that forgets a field, or mixes up two,
// fails the round trip for one of these values.
func OneFieldSet[Pointer any](blank Pointer) iter.Seq2[string, Pointer] {
	return func(yield func(string, Pointer) bool) {
		t := reflect.TypeOf(blank).Elem()
		for _, s := range samples(t) {
			pointer := reflect.New(t)
			pointer.Elem().Set(s.value)
			if !yield(t.Name()+s.path, pointer.Interface().(Pointer)) {
				return
			}
		}
	}
}

type sample struct {
	path  string
	value reflect.Value
}

// samples returns one value of type t for each number, flag or text in it.
func samples(t reflect.Type) []sample {
	var all []sample
	wrap := func(path string, inner reflect.Type, set func(outer, inner reflect.Value)) {
		for _, s := range samples(inner) {
			outer := reflect.New(t).Elem()
			set(outer, s.value)
			all = append(all, sample{path + s.path, outer})
		}
	}
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() {
				wrap("."+field.Name, field.Type, func(outer, inner reflect.Value) {
					outer.FieldByIndex(field.Index).Set(inner)
				})
			}
		}
	case reflect.Array:
		wrap("", t.Elem(), func(outer, inner reflect.Value) { outer.Index(t.Len() - 1).Set(inner) })
	case reflect.Slice:
		wrap("", t.Elem(), func(outer, inner reflect.Value) { outer.Set(reflect.Append(outer, inner)) })
	case reflect.Pointer:
		wrap("", t.Elem(), func(outer, inner reflect.Value) {
			outer.Set(reflect.New(t.Elem()))
			outer.Elem().Set(inner)
		})
	case reflect.Map:
		wrap("", t.Elem(), func(outer, inner reflect.Value) {
			outer.Set(reflect.MakeMap(t))
			outer.SetMapIndex(samples(t.Key())[0].value, inner)
		})
	case reflect.Bool:
		all = append(all, sample{value: reflect.ValueOf(true).Convert(t)})
	case reflect.String:
		// What clients send need not be UTF-8.
		all = append(all, sample{value: reflect.ValueOf("text\xff").Convert(t)})
	default:
		all = append(all, sample{value: reflect.ValueOf(3).Convert(t)})
	}
	return all
}
