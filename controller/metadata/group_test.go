package metadata

import (
	"maps"
	"reflect"
	"testing"
)

func TestGroupSettingsSurviveASnapshotUntilEmptied(t *testing.T) {
	first, second := map[string]string{"a": "1"}, map[string]string{"a": "2"}
	image := apply(t, imageWithATopic(t), &SetGroupSettings{"g", first}, &SetGroupSettings{"h", first})
	restored, err := Restore(apply(t, image, &SetGroupSettings{"g", second}, &SetGroupSettings{Group: "h"}).Snapshot())
	if err != nil {
		t.Fatal(err)
	}
	got := maps.Collect(restored.ConfiguredGroups())
	if !reflect.DeepEqual(got, map[string]map[string]string{"g": second}) || restored.ConfiguredGroupCount() != 1 {
		t.Errorf("%d groups: %v", restored.ConfiguredGroupCount(), got)
	}
	if !maps.Equal(image.GroupSettings("g"), first) || image.ConfiguredGroupCount() != 2 {
		t.Error("the earlier image changed")
	}
}
