package log

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

const twoDirs = "log.dirs=/data,/second"

func (r *rig) create(topic string) *Log {
	r.t.Helper()
	l, err := r.m.Create(ID{Topic: topic, TopicID: protocol.TopicID{9, topic[0]}}, r.settings)
	must(r.t, err)
	return l
}

func appendTo(l *Log) error {
	_, err := l.Append(batchOf(nowMillis(), nil, "a=1"), 0)
	return errors.Join(err, l.Sync(l.Offsets().End))
}

func TestOneDirectoryFailsAndTheOthersGoOn(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		busy, _, idle := r.create("busy"), r.create("well"), r.create("idle")
		must(t, errors.Join(appendTo(busy), appendTo(idle)))
		time.Sleep(2 * sweepInterval)
		failing := vfs.Faults{Under: "/second", ErrorRate: 1}
		r.disk.Degrade(failing)
		wantError(t, appendTo(busy), ErrOffline)
		time.Sleep((maxStrikes + 2) * sweepInterval)
		wantError(t, idle.Err(), ErrOffline)
		wantError(t, r.m.Usage()[1].Err, ErrOffline)
		wantError(t, r.m.Move(orders, "/second", nil), ErrOffline)
		r.fill(1)
		equal(t, "a new log's directory", r.create("new").Dir(), "/data")

		r.kill()
		r.disk.Degrade(failing)
		r.start()
		equal(t, "the end of a log in the sound directory", r.Offsets().End, 1)
		wantError(t, r.create("idle").Err(), ErrOffline) // and is not made again, empty
		equal(t, "directories to register", len(r.dirs.IDs()), 1)
		must(t, r.m.Delete(busy.ID()))
		wantError(t, r.m.Close(7), ErrOffline)

		r.kill()
		r.start()
		equal(t, "the end of a log whose disk works again", r.create("idle").Offsets().End, 1)
		equal(t, "the previous epoch", r.m.PreviousEpoch(), -1)
	}, twoDirs)
}

func TestOneErrorTakesOnlyItsOwnLogOffline(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		other := r.create("other")
		r.failOn(vfs.OpSync, "other-0/00000000000000000000.log", syscall.EIO)
		wantError(t, appendTo(other), ErrOffline)
		time.Sleep(time.Minute)
		equal(t, "its health", other.Health(), DiskFailed)
		equal(t, "a sound log's health", r.Health(), Healthy)
		r.fill(1)
	})
}

func TestTheStartFailsWithoutAWorkingDirectory(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.stop()
		r.failOn(vfs.OpWrite, catalogFile+vfs.TempSuffix, syscall.EIO)
		wantError(t, r.open(), syscall.EIO)
	})
}

func TestTheReserveIsForMarkersOffsetsAndRetention(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		offsets := r.create("__consumer_offsets")
		r.transact(1, "a=1")
		r.fill(25)
		r.disk.Fill(diskReserve - 1)
		time.Sleep(2 * sweepInterval)
		wantError(t, appendTo(r.Log), ErrExhausted)
		wantError(t, r.AppendReplicated(placed(26, 0, "a=1"), 0), ErrExhausted)
		must(t, appendTo(offsets))
		_, err := r.AppendMarker(record.Marker{Commit: true}.Batch(1, 0, 0), 0, false)
		must(t, err)
		equal(t, "records that can be read", len(strings.Fields(r.committed())), 26)
		must(t, r.DeleteBefore(25))
		time.Sleep(2 * sweepInterval)
		must(t, appendTo(r.Log))
	})
}

func TestChangesThatCannotBePutOffDoNotBeginOnAFullDisk(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.commit("a=1", "a=2", "b=1")
		r.seal()
		r.disk.Fill(300)
		r.clean()
		wantError(t, r.Truncate(2), ErrExhausted)
		wantError(t, r.Reset(9), ErrExhausted)
		equal(t, "the log", r.records(), "0:a=1 1:a=2 2:b=1")
		r.disk.Fill(-1)
		time.Sleep(compactionRetry + time.Minute)
		equal(t, "the log", r.records(), "1:a=2 2:b=1")
	})
}

func TestABrokerStartsOnAFullDiskAndDeletingATopicMakesRoom(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		r.fill(50)
		r.stop()
		r.disk.Fill(0)
		r.start()
		equal(t, "the previous epoch", r.m.PreviousEpoch(), 7)
		r.disk.Fill(0)
		must(t, r.m.Delete(orders))
		time.Sleep(3 * sweepInterval)
		equalList(t, "files", r.names("/data"), lockFile, catalogFile)
	})
}
