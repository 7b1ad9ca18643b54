package log_test

import (
	"slices"
	"testing"

	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/vfs"
)

type epochEnd struct {
	Epoch  int32
	Offset int64
}

func (r *rig) epochEnd(epoch int32) epochEnd {
	found, end := r.EpochEnd(epoch)
	return epochEnd{Epoch: found, Offset: end}
}

func (r *rig) begin(epoch int32) int64 {
	r.T.Helper()
	start, err := r.BeginEpoch(epoch)
	Must(r.T, err)
	return start
}

func TestEpochEndAnswersAsKafkaDoes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Equal(t, "the answer of a new log", r.epochEnd(0), epochEnd{Epoch: -1, Offset: -1})
		Must(t, r.AppendReplicated(slices.Concat(Placed(0, 2, "a=1", "b=2"), Placed(2, 5, "c=3")), 5))
		Equal(t, "the new epoch's start", r.begin(8), 3)
		for epoch, want := range map[int32]epochEnd{
			-1: {-1, -1}, 1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 5: {5, 3}, 7: {5, 3}, 8: {8, 3}, 9: {-1, -1},
		} {
			Equal(t, "the answer", r.epochEnd(epoch), want)
		}
		EqualList(t, "epochs", []int32{r.LastEpoch(), r.EpochAt(1), r.EpochAt(2), r.EpochAt(3)}, 5, 2, 5, 8)

		r.Commit()
		Must(t, r.DeleteBefore(3))
		r.Restart()
		Equal(t, "the answer for a deleted epoch", r.epochEnd(2), epochEnd{Epoch: 2, Offset: 3})
		Equal(t, "the last epoch of an emptied log", r.LastEpoch(), 5)
	})
}

func TestAnEpochWithoutBatchesIsDropped(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"to a truncation that cuts nothing": func(r *rig) { Must(r.T, r.Truncate(1)) },
		"to a leader's older batches":       func(r *rig) { Must(r.T, r.AppendReplicated(Placed(4, 0, "b=2"), 6)) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Fill(1)
				Equal(t, "kinds of file operation", len(r.Count(func() { r.begin(3); r.begin(5) })), 0)
				event(r)
				Equal(t, "the answer for it", r.epochEnd(5), epochEnd{Epoch: -1, Offset: -1})
				Equal(t, "the answer for the one before", r.epochEnd(0), epochEnd{Epoch: 0, Offset: r.Offsets().End})
			})
		})
	}
}

func TestEpochsNeverFall(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.AppendReplicated(Placed(0, 4, "a=1"), 4))
		_, beginErr := r.BeginEpoch(3)
		_, appendErr := r.Append(Placed(0, 0, "b=2"), 3)
		if beginErr == nil || appendErr == nil {
			t.Fatalf("an older epoch gave %v and %v", beginErr, appendErr)
		}
		Equal(t, "the start of an epoch that goes on", r.begin(4), 0)
	})
}

func TestKafkasTextFiles(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.AppendReplicated(slices.Concat(Placed(0, 2, "a=1"), Placed(1, 5, "c=3")), 5))
		Must(t, r.Dirs.Adopt("MkU3OEVBNTcwNTJENDM2Qk"))
		r.Stop()
		for path, want := range map[string]string{
			OrdersDir + "/leader-epoch-checkpoint": "0\n2\n2 0\n5 1\n",
			OrdersDir + "/partition.metadata":      "version: 0\ntopic_id: AQAAAAAAAAAAAAAAAAAAAA",
			"/data/meta.properties": "cluster.id=MkU3OEVBNTcwNTJENDM2Qk\ndirectory.id=" +
				protocol.FormatUUID(r.Dirs.IDs()[0]) + "\nnode.id=1\nversion=1\n",
		} {
			got, err := vfs.ReadFile(r.FS, path)
			Must(t, err)
			Equal(t, path, string(got), want)
		}
	})
}
