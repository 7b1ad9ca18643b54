package log_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
)

func (r *rig) lender() Source {
	return func(offset int64) ([]byte, error) { return r.Store.ReadForPatch(Orders, offset) }
}

// damage restarts with the files changed, and lets the scrub find that.
func (r *rig) damage(change func(*rig)) {
	r.Stop()
	change(r)
	r.Start()
	r.awaitScrub()
	r.wantDamaged()
}

// patchFrom patches the log for as long as the scrub or a start finds damage.
func (r *rig) patchFrom(others ...*rig) error {
	var sources []Source
	for _, other := range others {
		sources = append(sources, other.lender())
	}
	for ; r.Health().Repairable(); r.awaitScrub() {
		if err := r.Store.Patch(r.Log, sources); err != nil {
			return err
		}
		r.Log = r.Store.Get(Orders)
	}
	return nil
}

func TestTwoDamagedLogsPatchEachOther(t *testing.T) {
	for name, damage := range damages() {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Fill(25)
				want := r.Records()
				other := newRig(t, 2, scrubOften)
				Must(t, other.AppendReplicated(slices.Concat(r.Batches()...), 0))
				r.damage(damage)
				other.damage(func(r *rig) { r.Edit(DataFile(0), Flip(907)); r.Edit(DataFile(20), Flip(10)) })
				Must(t, r.patchFrom(other))
				Must(t, other.patchFrom(r))
				Equal(t, "the log", r.Records(), want)
				Equal(t, "the other", other.Records(), want)
			}, scrubOften)
		})
	}
}

func TestWithoutALeaderALogIsPatchedAsFarAsAnyReplicaCanAndNeverSetAside(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(10)
		behind, diverged := newRig(t, 2), newRig(t, 3)
		Must(t, behind.AppendReplicated(slices.Concat(r.Batches()[:5]...), 0))
		Must(t, diverged.AppendReplicated(slices.Concat(r.Batches()[:2]...), 0))
		for offset := range int64(8) {
			Must(t, diverged.AppendReplicated(Placed(2+offset, 1, fmt.Sprintf("%04d=%028d", 2+offset, 1)), 1))
		}
		r.damage(func(r *rig) { r.Edit(DataFile(0), overwrite(300, make([]byte, 400)...)) })
		WantError(t, r.patchFrom(), store.ErrNoSource)
		WantError(t, r.patchFrom(diverged, behind), ErrBatchesDiffer)
		if found := r.verify(); len(found) != 1 || found[0].First != 5 || found[0].Next != 7 {
			t.Errorf("the damages are %v", found)
		}
	}, scrubOften)
}

func TestAnOldCopyCanStillPatchAnotherReplica(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		intact := r.Batches()
		r.damage(func(r *rig) { r.Edit(DataFile(0), Flip(190)) })
		Must(t, r.Store.Repair(r.Log, func(int64) ([]byte, error) { return nil, nil }))
		read, err := r.Store.ReadForPatch(Orders, 3)
		Must(t, err)
		Equal(t, "that it returns its last batches", bytes.Equal(read, slices.Concat(intact[3:]...)), true)
	}, scrubOften)
}

func TestACompactedLogIsPatchedWithTheBatchThatItStillHad(t *testing.T) {
	for _, at := range []int{7, 15, 18, 65} { // the base offset, the epoch, the checksum and a record
		withRig(t, func(t *testing.T, r *rig) {
			r.Commit("a=1", "a=2", "b=1", "b=2", "b=3", "c=1", "c=2")
			_, source := r.otherReplica()
			r.seal()
			r.Settings.MinCleanableRatio = 0
			Must(t, compactOnce(r))
			Equal(t, "the log", r.Records(), "1:a=2 4:b=3 6:c=2")
			r.Stop()
			r.corrupt(4, 5, func(batch []byte) { batch[at] ^= 1 })
			r.Start()
			r.VerifySoon(1)
			synctest.Wait()
			Must(t, r.Store.Patch(r.Log, []Source{source}))
			r.Log = r.Store.Get(Orders)
			Equal(t, "the patched log", r.Records(), "1:a=2 4:b=3 6:c=2")
		})
	}
}
