package store_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
)

func checkpointEnd(r *Rig, l *log.Log) int64 {
	c, _, err := checkpoint.Read(r.Disk.Mount(), l.Dir()+"/"+l.ID().String())
	if vfs.IsLost(err) {
		return 0
	}
	Must(r.T, err)
	return c.RecoveryPoint()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestEachLogGetsItsCheckpointWhenThatIsDue(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		synced := r.Create("synced")
		r.Commit("a=1")
		pass(time.Minute)
		Must(t, AppendTo(synced)) // this log is due sooner, and must not hide the other
		for _, step := range []struct {
			after          time.Duration
			synced, orders int64
		}{
			{29 * time.Second, 0, 0},
			{2 * time.Second, 1, 0},
			{checkpointAge - 92*time.Second, 1, 0},
			{2 * time.Second, 1, 1},
		} {
			pass(step.after)
			Equal(t, "the end of the synced log's checkpoint", checkpointEnd(r, synced), step.synced)
			Equal(t, "the end of the other's checkpoint", checkpointEnd(r, r.Log), step.orders)
		}
	})
}

func TestAnIdleStoreWritesNothing(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(15)
		pass(checkpointAge + time.Minute)
		ops := r.Count(func() { pass(time.Hour) })
		delete(ops, vfs.OpStat) // of the free space
		Equal(t, "kinds of file operation in an hour", len(ops), 0)
	})
}
