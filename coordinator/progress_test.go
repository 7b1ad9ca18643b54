package coordinator

import (
	"reflect"
	"testing"

	"github.com/ottla-dev/ottla/protocol"
)

func TestProgressHasOnlyTheOffsetsThatAFetchWouldServe(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		want := func(when string, offsets map[string]map[int32]int64) {
			f.Helper()
			groups, partitions := f.Progress(f.Context())
			if partitions != 1 || !reflect.DeepEqual(groups, []GroupProgress{{ID: here, Offsets: offsets}}) {
				f.Errorf("%s: %+v from %d partitions, want the offsets %v", when, groups,
					partitions, offsets)
			}
		}
		f.wantCode("stage", f.stageOne(4, -1, 5, nil), nil)
		want("in an open transaction", map[string]map[int32]int64{})
		if err := f.commitTransaction(0); err != nil {
			f.Fatal(err)
		}
		want("after its commit", map[string]map[int32]int64{"t": {0: 5}})
		f.topics.ids.Store("t", protocol.TopicID{2})
		want("with a new topic of the same name", map[string]map[int32]int64{})
	})
}
