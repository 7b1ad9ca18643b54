package testkit

import (
	"maps"
	"reflect"
	"testing"
)

func TestOneFieldSetReachesEveryField(t *testing.T) {
	type inner struct {
		Flag bool
		ID   [2]byte
	}
	type outer struct {
		Name   string
		List   []inner
		Rates  map[int32]float64
		hidden int
	}
	want := map[string]*outer{
		"outer.Name":      {Name: "text\xff"},
		"outer.List.Flag": {List: []inner{{Flag: true}}},
		"outer.List.ID":   {List: []inner{{ID: [2]byte{0, 3}}}},
		"outer.Rates":     {Rates: map[int32]float64{3: 3}},
	}
	if got := maps.Collect(OneFieldSet(&outer{hidden: 1})); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
