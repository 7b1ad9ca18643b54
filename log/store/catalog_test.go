package store_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// awaitCatalog also waits for the update that falls on its last instant, which would race the test.
func awaitCatalog() {
	time.Sleep(2 * sweepInterval)
	synctest.Wait()
}

// crowd gives the broker so many logs that it amends its catalog, which then lists orders.
func crowd(r *Rig) {
	Must(r.T, AppendTo(r.Log))
	for partition := range int32(maxAmendments + 1) {
		_, err := r.Store.Create(log.ID{Topic: "crowd", Partition: partition}, r.Settings)
		Must(r.T, err)
	}
	awaitCatalog()
}

func TestAChangeToALargeCatalogWritesOnlyItself(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		crowd(r)
		r.Disk.Inject(func(_ vfs.Op, path string) error {
			if strings.Contains(path, catalog.File) {
				t.Error("the whole catalog is written")
			}
			return nil
		})
		added := r.Create("added")
		Must(t, errors.Join(AppendTo(added), r.Store.Delete(Orders)))
		awaitCatalog()
		r.PowerCut()
		r.Remove("/data/added-0")
		Must(t, r.Open())
		EqualList(t, "missing logs", r.Vanished, added.ID().Topic)
		r.Stop()
		Equal(t, "that a stop leaves amendments", slices.Contains(r.Names("/data"), catalog.AmendmentsFile), false)
	})
}

func TestTooManyAmendmentsAreFoldedIntoTheCatalog(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		crowd(r)
		added := r.Create("added")
		Must(t, AppendTo(added))
		awaitCatalog()
		Equal(t, "that there are amendments", slices.Contains(r.Names("/data"), catalog.AmendmentsFile), true)
		for partition := range int32(maxAmendments) {
			Must(t, r.Store.Delete(log.ID{Topic: "crowd", Partition: partition}))
		}
		awaitCatalog()
		Equal(t, "that there are amendments", slices.Contains(r.Names("/data"), catalog.AmendmentsFile), false)
		c, _, err := catalog.Read(r.FS, "/data")
		Must(t, err)
		EqualList(t, "the catalog's logs", c.Logs, added.ID(), Orders)
	})
}

// The log is listed by an amendment, which has to go before the directory that explains its absence.
func TestACrashWhileAmendmentsAreFoldedMissesNoDeletedLog(t *testing.T) {
	for step, reached := int64(1), true; reached; step++ {
		testkit.Bubble(t, func(t *testing.T) {
			r := NewRigAt(t, format.Level1, uint64(step))
			crowd(r)
			added := r.Create("added")
			Must(t, AppendTo(added))
			awaitCatalog()
			Must(t, r.Store.Delete(added.ID()))
			r.SetLevel(format.Level2) // forces a write of the whole catalog
			var steps atomic.Int64
			r.Disk.Inject(func(op vfs.Op, _ string) error {
				if op == vfs.OpStat {
					return nil
				}
				n := steps.Add(1)
				if n == step {
					r.Disk.PowerCut()
				}
				return nil
			})
			awaitCatalog()
			reached = steps.Load() >= step
			if !reached && step == 1 {
				t.Fatal("the amendments were not folded")
			}
			r.PowerCut()
			Must(t, r.Open())
			EqualList(t, "missing logs", r.Vanished)
		})
	}
}
