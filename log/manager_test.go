package log

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"go.uber.org/goleak"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func (r *rig) names(dir string) []string {
	entries, err := r.disk.Mount().ReadDir(dir)
	must(r.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestOnlyACleanStopIsReportedAsOne(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*rig)
		want int64
	}{
		"a stop":                  {func(r *rig) { r.stop(); r.powerCut() }, 7},
		"a stop without an epoch": {func(r *rig) { must(r.t, r.m.Close(-1)); r.kill() }, -1},
		"a kill":                  {(*rig).kill, -1},
		"a crash after a start":   {func(r *rig) { r.restart(); r.powerCut() }, -1},
		"a damaged catalog":       {func(r *rig) { r.stop(); r.edit("/data/"+catalogFile, flip(9)) }, -1},
		"a stop that cannot sync": {func(r *rig) {
			r.failOn(vfs.OpSync, ".log", syscall.EIO)
			wantError(r.t, r.m.Close(7), ErrOffline)
			r.kill()
		}, -1},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				equal(t, "the first previous epoch", r.m.PreviousEpoch(), -1)
				r.fill(3)
				c.end(r)
				r.start()
				equal(t, "the previous epoch", r.m.PreviousEpoch(), c.want)
			})
		})
	}
}

func TestALogThatVanishedIsMissed(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"after a stop":        func(r *rig) { r.stop(); r.remove(ordersDir) },
		"after a kill":        func(r *rig) { time.Sleep(2 * sweepInterval); r.kill(); r.remove(ordersDir) },
		"with its whole disk": func(r *rig) { r.stop(); r.remove("/data") },
		"from log.dirs":       func(r *rig) { r.stop(); r.config = newConfig(r.t, "log.dirs=/second") },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fill(1)
				must(t, r.Sync(1))
				lose(r)
				must(t, r.open())
				equalList(t, "missing logs", r.vanished, "orders")
				equal(t, "the previous epoch", r.m.PreviousEpoch(), -1)
			}, "log.dirs=/data,/second")
		})
	}
}

func TestADeletedLogIsRemovedAndNotMissed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(15)
		r.restart()
		must(t, r.m.Delete(ID{Topic: "orders", TopicID: protocol.TopicID{2}}))
		must(t, r.Err())
		must(t, r.m.Delete(orders))
		_, err := r.Read(0, 1, ToEnd, true)
		wantError(t, err, ErrClosed)
		r.kill()
		must(t, r.open())
		equal(t, "logs, missing or not", len(r.m.Logs())+len(r.vanished), 0)
		time.Sleep(2 * sweepInterval)
		equalList(t, "files", r.names("/data"), lockFile, catalogFile)
	})
}

func TestATopicThatIsCreatedAgainNeverServesTheOldRecords(t *testing.T) {
	again := ID{Topic: "orders", TopicID: protocol.TopicID{2}}
	for seed := range uint64(20) {
		testkit.Bubble(t, func(t *testing.T) {
			r := newRig(t, seed, "log.dirs=/data,/second")
			r.fill(15)
			for partition := range int32(2) { // after which the second directory is the emptier
				_, err := r.m.Create(ID{Topic: "other", Partition: partition}, r.settings)
				must(t, err)
			}
			r.restart()
			must(t, r.m.Delete(ID{Topic: "other"}))
			var err error
			r.Log, err = r.m.Create(again, r.settings)
			must(t, err)
			equal(t, "the old log", r.m.Get(orders), nil)
			r.commit("new=1")
			must(t, r.Sync(1))
			r.powerCut()
			must(t, r.open())
			r.Log = r.m.Get(again)
			equal(t, "the log", r.records(), "0:new=1")
		})
	}
}

func TestADirectoryWithoutATopicIDIsPutAside(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(1)
		r.kill()
		r.edit(ordersDir+"/"+topicIDFile, cutTo(9))
		must(t, r.open())
		equal(t, "logs", len(r.m.Logs()), 0)
		if names := r.names("/data"); !strings.HasPrefix(names[1], "orders-0.") || !strings.HasSuffix(names[1], straySuffix) {
			t.Fatalf("the directory holds %q", names)
		}
	})
}

func TestALostTopicIDIsRestoredFromTheCheckpoint(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.commit("a=1")
		r.stop()
		r.remove(ordersDir + "/" + topicIDFile)
		r.start()
		r.stop()
		r.remove(ordersCheckpoint)
		r.start()
		equal(t, "the log", r.records(), "0:a=1")
	})
}

func TestNewAndIdlePartitionsCostNoSyncAndNoDescriptor(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ops := r.count(func() {
			var creators sync.WaitGroup
			for i := range int32(402) {
				creators.Go(func() {
					if _, err := r.m.Create(ID{Topic: "wide", Partition: i / 2}, r.settings); err != nil {
						t.Error(err)
					}
				})
			}
			creators.Wait()
		})
		equal(t, "syncs", ops[vfs.OpSync]+ops[vfs.OpSyncDir], 0)
		equal(t, "directories made", ops[vfs.OpMkdir], 201)
		equal(t, "entries of the second directory", len(r.names("/second")), 101+2)

		r.fill(15)
		r.batches()
		time.Sleep(2*idleFileAge + time.Second)
		equal(t, "open files", r.disk.OpenFiles(), 2) // the locks
		r.restart()
		equal(t, "syncs in a stop", r.count(r.stop)[vfs.OpSync], 2) // the catalogs
	}, "log.dirs=/data,/second")
}

func TestCreateRefusesNamesThatLeaveTheDirectory(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, id := range []ID{{Topic: "../etc"}, {}, {Topic: "a", Partition: -1}} {
			if _, err := r.m.Create(id, r.settings); err == nil {
				t.Errorf("%q was created", id)
			}
		}
		r.stop()
		_, err := r.m.Create(orders, r.settings)
		wantError(t, err, ErrClosed)
	})
}

func FuzzCatalog(f *testing.F) {
	f.Add(catalog{cleanEpoch: 3, logs: []ID{orders}}.encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		if c, err := decodeCatalog(payload); err == nil {
			equalList(t, "the bytes", c.encode(), payload...)
		}
	})
}

func FuzzNamesAndTopicIDs(f *testing.F) {
	f.Add(string(topicIDText(orders.TopicID)))
	f.Add(markedName(orders, trashSuffix))
	f.Fuzz(func(t *testing.T, text string) {
		if id, ok := parseTopicID([]byte(text)); ok {
			again, _ := parseTopicID(topicIDText(id))
			equal(t, "the topic id", again, id)
		}
		if id, ok := parseMarkedName(text, trashSuffix); ok {
			again, _ := parseMarkedName(markedName(id, trashSuffix), trashSuffix)
			equal(t, fmt.Sprint("the log of ", text), again, id)
		}
	})
}
