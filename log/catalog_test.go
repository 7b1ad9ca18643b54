package log

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// awaitCatalog also waits for the update that falls on its last instant, which would race the test.
func awaitCatalog() {
	time.Sleep(2 * sweepInterval)
	synctest.Wait()
}

// crowd gives the broker so many logs that it amends its catalog, which then lists orders.
func (r *rig) crowd() {
	must(r.t, appendTo(r.Log))
	for partition := range int32(maxAmendments + 1) {
		_, err := r.m.Create(ID{Topic: "crowd", Partition: partition}, r.settings)
		must(r.t, err)
	}
	awaitCatalog()
}

func TestAChangeToALargeCatalogWritesOnlyItself(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.crowd()
		r.disk.Inject(func(_ vfs.Op, path string) error {
			if strings.Contains(path, catalogFile) {
				t.Error("the whole catalog is written")
			}
			return nil
		})
		added := r.create("added")
		must(t, errors.Join(appendTo(added), r.m.Delete(orders)))
		awaitCatalog()
		r.powerCut()
		r.remove("/data/added-0")
		must(t, r.open())
		equalList(t, "missing logs", r.vanished, added.ID().Topic)
		r.stop()
		equal(t, "that a stop leaves amendments", slices.Contains(r.names("/data"), amendmentsFile), false)
	})
}

func TestTooManyAmendmentsAreFoldedIntoTheCatalog(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.crowd()
		added := r.create("added")
		must(t, appendTo(added))
		awaitCatalog()
		equal(t, "that there are amendments", slices.Contains(r.names("/data"), amendmentsFile), true)
		for partition := range int32(maxAmendments) {
			r.m.recatalog(ID{Topic: "crowd", Partition: partition})
		}
		awaitCatalog()
		equal(t, "that there are amendments", slices.Contains(r.names("/data"), amendmentsFile), false)
		c, err := readCatalog(r.fs, "/data")
		must(t, err)
		equalList(t, "the catalog's logs", c.logs, added.ID(), orders)
	})
}

// The log is listed by an amendment, which has to go before the directory that excuses its absence.
func TestACrashWhileAmendmentsAreFoldedMissesNoDeletedLog(t *testing.T) {
	for step, reached := int64(1), true; reached; step++ {
		testkit.Bubble(t, func(t *testing.T) {
			r := newRig(t, uint64(step))
			r.crowd()
			added := r.create("added")
			must(t, appendTo(added))
			awaitCatalog()
			must(t, r.m.Delete(added.ID()))
			r.m.uncatalogued.set(nil)
			var steps atomic.Int64
			r.disk.Inject(func(op vfs.Op, _ string) error {
				if op != vfs.OpStat && steps.Add(1) == step {
					r.disk.PowerCut()
				}
				return nil
			})
			awaitCatalog()
			if reached = steps.Load() >= step; !reached && step == 1 {
				t.Fatal("the amendments were not folded")
			}
			r.powerCut()
			must(t, r.open())
			equalList(t, "missing logs", r.vanished)
		})
	}
}

func FuzzAmendments(f *testing.F) {
	f.Add(amendments{orders: true, {Topic: "gone"}: false}.encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		if a, err := decodeAmendments(payload); err == nil {
			again, err := decodeAmendments(a.encode())
			must(t, err)
			equal(t, "that they are the same", maps.Equal(a, again), true)
		}
	})
}
