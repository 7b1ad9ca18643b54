package store_test

import (
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestOnlyACleanStopIsReportedAsOne(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*Rig)
		want int64
	}{
		"a stop":                  {func(r *Rig) { r.Stop(); r.PowerCut() }, 7},
		"a stop without an epoch": {func(r *Rig) { Must(r.T, r.Store.Close(-1)); r.Kill() }, -1},
		"a kill":                  {(*Rig).Kill, -1},
		"a crash after a start":   {func(r *Rig) { r.Restart(); r.PowerCut() }, -1},
		"a damaged catalog":       {func(r *Rig) { r.Stop(); r.Edit("/data/"+catalog.File, Flip(9)) }, -1},
		"a stop that cannot sync": {func(r *Rig) {
			r.FailOn(vfs.OpSync, ".log", syscall.EIO)
			WantError(r.T, r.Store.Close(7), log.ErrOffline)
			r.Kill()
		}, -1},
	} {
		t.Run(name, func(t *testing.T) {
			WithRig(t, func(t *testing.T, r *Rig) {
				Equal(t, "the first previous epoch", r.Store.PreviousEpoch(), -1)
				r.Fill(3)
				c.end(r)
				r.Start()
				Equal(t, "the previous epoch", r.Store.PreviousEpoch(), c.want)
			})
		})
	}
}

func TestALogThatVanishedIsMissed(t *testing.T) {
	for name, lose := range map[string]func(*Rig){
		"after a stop":        func(r *Rig) { r.Stop(); r.Remove(OrdersDir) },
		"after a kill":        func(r *Rig) { time.Sleep(2 * sweepInterval); r.Kill(); r.Remove(OrdersDir) },
		"with its whole disk": func(r *Rig) { r.Stop(); r.Remove("/data") },
		"from log.dirs":       func(r *Rig) { r.Stop(); r.Config = NewConfig(r.T, "log.dirs=/second") },
	} {
		t.Run(name, func(t *testing.T) {
			WithRig(t, func(t *testing.T, r *Rig) {
				r.Fill(1)
				Must(t, r.Sync(1))
				lose(r)
				Must(t, r.Open())
				EqualList(t, "missing logs", r.Vanished, "orders")
				Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
			}, "log.dirs=/data,/second")
		})
	}
}

func TestADeletedLogIsRemovedAndNotMissed(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(15)
		r.Restart()
		Must(t, r.Store.Delete(log.ID{Topic: "orders", TopicID: protocol.TopicID{2}}))
		Must(t, r.Err())
		Must(t, r.Store.Delete(Orders))
		_, err := r.Read(0, 1, log.ToEnd, log.AtLeastOneBatch)
		WantError(t, err, log.ErrClosed)
		r.Kill()
		Must(t, r.Open())
		Equal(t, "logs, missing or not", len(r.Store.Logs())+len(r.Vanished), 0)
		time.Sleep(2 * sweepInterval)
		EqualList(t, "files", r.Names("/data"), lockFile, catalog.File)
	})
}

func TestATopicThatIsCreatedAgainNeverServesTheOldRecords(t *testing.T) {
	again := log.ID{Topic: "orders", TopicID: protocol.TopicID{2}}
	for seed := range uint64(20) {
		testkit.Bubble(t, func(t *testing.T) {
			r := NewRig(t, seed, "log.dirs=/data,/second")
			r.Fill(15)
			for partition := range int32(2) { // the second directory then has fewer logs
				_, err := r.Store.Create(log.ID{Topic: "other", Partition: partition}, r.Settings)
				Must(t, err)
			}
			r.Restart()
			Must(t, r.Store.Delete(log.ID{Topic: "other"}))
			var err error
			r.Log, err = r.Store.Create(again, r.Settings)
			Must(t, err)
			Equal(t, "the old log", r.Store.Get(Orders), nil)
			r.Commit("new=1")
			Must(t, r.Sync(1))
			r.PowerCut()
			Must(t, r.Open())
			r.Log = r.Store.Get(again)
			Equal(t, "the log", r.Records(), "0:new=1")
		})
	}
}

func TestADirectoryWithoutATopicIDIsPutAside(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(1)
		r.Kill()
		r.Edit(OrdersDir+"/"+topicIDFile, CutTo(9))
		Must(t, r.Open())
		Equal(t, "logs", len(r.Store.Logs()), 0)
		if names := r.Names("/data"); !strings.HasPrefix(names[1], "orders-0.") || !strings.HasSuffix(names[1], straySuffix) {
			t.Fatalf("the directory holds %q", names)
		}
	})
}

func TestALostTopicIDIsRestoredFromTheCheckpoint(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Commit("a=1")
		r.Stop()
		r.Remove(OrdersDir + "/" + topicIDFile)
		r.Start()
		r.Stop()
		r.Remove(OrdersDir + "/" + checkpoint.File)
		r.Start()
		Equal(t, "the log", r.Records(), "0:a=1")
	})
}

func TestNewAndIdlePartitionsCostNoSyncAndNoDescriptor(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		ops := r.Count(func() {
			var creators sync.WaitGroup
			for i := range int32(402) {
				creators.Go(func() {
					if _, err := r.Store.Create(log.ID{Topic: "wide", Partition: i / 2}, r.Settings); err != nil {
						t.Error(err)
					}
				})
			}
			creators.Wait()
		})
		Equal(t, "syncs", ops[vfs.OpSync]+ops[vfs.OpSyncDir], 0)
		Equal(t, "directories made", ops[vfs.OpMkdir], 201)
		Equal(t, "entries of the second directory", len(r.Names("/second")), 101+2)

		r.Fill(15)
		r.Batches()
		time.Sleep(2*idleFileAge + time.Second)
		Equal(t, "open files", r.Disk.OpenFiles(), 2) // the locks
		r.Restart()
		Equal(t, "syncs in a stop", r.Count(r.Stop)[vfs.OpSync], 2) // the catalogs
	}, "log.dirs=/data,/second")
}

func TestCreateRefusesNamesThatLeaveTheDirectory(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		for _, id := range []log.ID{{Topic: "../etc"}, {}, {Topic: "a", Partition: -1}} {
			if _, err := r.Store.Create(id, r.Settings); err == nil {
				t.Errorf("%q was created", id)
			}
		}
		r.Stop()
		_, err := r.Store.Create(Orders, r.Settings)
		WantError(t, err, log.ErrClosed)
	})
}
