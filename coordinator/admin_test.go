package coordinator

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
)

func (f *fixture) describe(version int16, ids ...string) []kmsg.DescribeGroupsResponseGroup {
	return f.DescribeGroups(f.Context(),
		&kmsg.DescribeGroupsRequest{Version: version, Groups: ids}).Groups
}

func TestListGroupsFiltersAcrossShards(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.Lead(1, 1, shardtest.NewLog())
		f.joinAt(3, "")
		f.commitOne(9, elsewhere, 1)
		for _, test := range []struct{ states, types, want []string }{
			{want: []string{here, elsewhere}},
			{states: []string{" eMPTY"}, want: []string{elsewhere}},
			{
				states: []string{"Stable", "CompletingRebalance"}, types: []string{"Classic"},
				want: []string{here},
			},
			{types: []string{"consumer"}},
		} {
			req := &kmsg.ListGroupsRequest{Version: 5, StatesFilter: test.states, TypesFilter: test.types}
			var got []string
			for _, g := range f.ListGroups(f.Context(), req).Groups {
				got = append(got, g.Group)
			}
			if !slices.Equal(got, test.want) {
				f.Errorf("%+v: got %v", test, got)
			}
		}
	})
}

func TestUnknownGroupIsDeadAndLaterAnError(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		before, after := f.describe(5, here, here), f.describe(6, here)
		f.wantCode("v5", before[0].ErrorCode, nil)
		f.wantCode("v6", after[0].ErrorCode, kerr.GroupIDNotFound)
		if len(before) != 1 || before[0].State != "Dead" || *after[0].ErrorMessage != "Group b not found." {
			f.Errorf("v5: %+v\nv6: %+v", before, after)
		}
	})
}

func TestDeleteGroupsAnswersEachInOrder(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.joinAt(3, "")
		f.commitOne(9, "d", 1)
		req := &kmsg.DeleteGroupsRequest{Groups: []string{"d", elsewhere, here, "f"}}
		want := []*kerr.Error{nil, kerr.NotCoordinator, kerr.NonEmptyGroup, kerr.GroupIDNotFound}
		answers := f.DeleteGroups(f.Context(), req).Groups
		if len(answers) != len(want) {
			f.Fatalf("the answers are %+v", answers)
		}
		for i, got := range answers {
			f.wantCode(got.Group, got.ErrorCode, want[i])
		}
		if got := f.fetchOne(9, "d"); got.Offset != -1 {
			f.Errorf("a deleted group has offset %d", got.Offset)
		}
	})
}
