package log

import (
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

const checkEverySecond = "log.retention.check.interval.ms=1000"

func TestRetentionDeletesWholeCommittedSegments(t *testing.T) {
	for _, c := range []struct {
		name          string
		change        func(*config.Topic)
		highWatermark int64
		want          []int64
	}{
		{"by time", func(s *config.Topic) { s.RetentionTime = 150 * time.Minute }, 35, []int64{20, 30}},
		{"by size", func(s *config.Topic) { s.RetentionBytes = 1501 }, 35, []int64{10, 20, 30}},
		{"by size exactly", func(s *config.Topic) { s.RetentionBytes = 1500 }, 35, []int64{20, 30}},
		{"all of them", func(s *config.Topic) { s.RetentionTime = 0 }, 35, []int64{35}},
		{"to the high watermark", func(s *config.Topic) { s.RetentionTime = 0 }, 19, []int64{10, 20, 30}},
		{"not if only compacted", func(s *config.Topic) { s.RetentionTime, s.Delete = 0, false }, 35, []int64{0, 10, 20, 30}},
	} {
		t.Run(c.name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				for _, n := range []int{10, 10, 10, 5} {
					r.fill(n)
					time.Sleep(time.Hour)
				}
				r.SetHighWatermark(c.highWatermark)
				r.configure(c.change)
				time.Sleep(6 * time.Minute)
				r.powerCut()
				r.start()
				equalList(t, "segments", r.bases(segment.LogSuffix), c.want...)
				equal(t, "the start", r.Offsets().Start, c.want[0])
				equal(t, "the size", r.Size(), (35-c.want[0])*fillBytes)
				equal(t, "the next offset", r.put(placed(0, 0, "a=1")).BaseOffset, 35)
			})
		})
	}
}

func TestRecordsWithoutTimestampsExpireByTheirArrival(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.RetentionTime = time.Minute })
		r.put(batchOf(record.NoTimestamp, nil, "a=1"))
		r.commit()
		time.Sleep(55 * time.Second)
		r.restart()
		time.Sleep(3 * time.Second)
		equal(t, "the start before the time", r.Offsets().Start, 0)
		time.Sleep(5 * time.Second)
		equal(t, "the start after the time", r.Offsets().Start, 1)
	}, checkEverySecond)
}

func TestALogIsLeftAloneUntilItsSettingsAreKnown(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for range 30 {
			r.commit("a=1")
		}
		want := r.records()
		r.stop()
		must(t, r.open())
		r.Log = r.m.Get(orders)
		time.Sleep(time.Minute)
		equal(t, "the log", r.records(), want)
	}, checkEverySecond, "log.retention.ms=1", "log.cleanup.policy=compact,delete")
}

func TestOnlyCommittedRecordsCanBeDeleted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5)
		r.SetHighWatermark(3)
		wantError(t, r.DeleteBefore(4), ErrOutOfRange)
		must(t, r.DeleteBefore(3))
		equal(t, "kinds of file operation in a repeat", len(r.count(func() { must(t, r.DeleteBefore(3)) })), 0)
		r.SetHighWatermark(0)
		equal(t, "the offsets", r.Offsets(), Offsets{3, 3, 3, 5, 5})
	})
}
