package log

import (
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/vfs"
)

func (r *rig) epochEnd(epoch int32) epochStart {
	found, end := r.EpochEnd(epoch)
	return epochStart{found, end}
}

func (r *rig) begin(epoch int32) int64 {
	r.t.Helper()
	start, err := r.BeginEpoch(epoch)
	must(r.t, err)
	return start
}

func TestEpochEndAnswersAsKafkaDoes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		equal(t, "the answer of a new log", r.epochEnd(0), epochStart{-1, -1})
		must(t, r.AppendReplicated(slices.Concat(placed(0, 2, "a=1", "b=2"), placed(2, 5, "c=3")), 5))
		equal(t, "the new epoch's start", r.begin(8), 3)
		for epoch, want := range map[int32]epochStart{
			-1: {-1, -1}, 1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 5: {5, 3}, 7: {5, 3}, 8: {8, 3}, 9: {-1, -1},
		} {
			equal(t, "the answer", r.epochEnd(epoch), want)
		}
		equalList(t, "epochs", []int32{r.LastEpoch(), r.EpochAt(1), r.EpochAt(2), r.EpochAt(3)}, 5, 2, 5, 8)

		r.commit()
		must(t, r.DeleteBefore(3))
		r.restart()
		equal(t, "the answer for a deleted epoch", r.epochEnd(2), epochStart{2, 3})
		equal(t, "the last epoch of an emptied log", r.LastEpoch(), 5)
	})
}

func TestAnEpochWithoutBatchesGivesWay(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"to a truncation that cuts nothing": func(r *rig) { must(r.t, r.Truncate(1)) },
		"to a leader's older batches":       func(r *rig) { must(r.t, r.AppendReplicated(placed(4, 0, "b=2"), 6)) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fill(1)
				equal(t, "kinds of file operation", len(r.count(func() { r.begin(3); r.begin(5) })), 0)
				event(r)
				equal(t, "the answer for it", r.epochEnd(5), epochStart{-1, -1})
				equal(t, "the answer for the one before", r.epochEnd(0), epochStart{0, r.Offsets().End})
			})
		})
	}
}

func TestEpochsNeverFall(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		must(t, r.AppendReplicated(placed(0, 4, "a=1"), 4))
		_, beginErr := r.BeginEpoch(3)
		_, appendErr := r.Append(placed(0, 0, "b=2"), 3)
		if beginErr == nil || appendErr == nil {
			t.Fatalf("an older epoch gave %v and %v", beginErr, appendErr)
		}
		equal(t, "the start of an epoch that goes on", r.begin(4), 0)
	})
}

func TestKafkasTextFiles(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		must(t, r.AppendReplicated(slices.Concat(placed(0, 2, "a=1"), placed(1, 5, "c=3")), 5))
		must(t, r.dirs.Adopt("MkU3OEVBNTcwNTJENDM2Qk"))
		r.stop()
		for path, want := range map[string]string{
			ordersDir + "/leader-epoch-checkpoint": "0\n2\n2 0\n5 1\n",
			ordersDir + "/partition.metadata":      "version: 0\ntopic_id: AQAAAAAAAAAAAAAAAAAAAA",
			"/data/meta.properties": "cluster.id=MkU3OEVBNTcwNTJENDM2Qk\ndirectory.id=" +
				protocol.FormatUUID(r.dirs.IDs()[0]) + "\nnode.id=1\nversion=1\n",
		} {
			got, err := vfs.ReadFile(r.fs, path)
			must(t, err)
			equal(t, path, string(got), want)
		}
	})
}
