package log_test

import (
	"testing"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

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
					r.Fill(n)
					time.Sleep(time.Hour)
				}
				r.SetHighWatermark(c.highWatermark)
				r.Reconfigure(c.change)
				time.Sleep(6 * time.Minute)
				r.PowerCut()
				r.Start()
				EqualList(t, "segments", r.Bases(segment.LogSuffix), c.want...)
				Equal(t, "the start", r.Offsets().Start, c.want[0])
				Equal(t, "the size", r.Size(), (35-c.want[0])*FillBytes)
				Equal(t, "the next offset", r.Put(Placed(0, 0, "a=1")).BaseOffset, 35)
			})
		})
	}
}

func TestRecordsWithoutTimestampsExpireByTheirArrival(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.RetentionTime = time.Minute })
		r.Put(BatchOf(record.NoTimestamp, nil, "a=1"))
		r.Commit()
		time.Sleep(55 * time.Second)
		r.Restart()
		time.Sleep(3 * time.Second)
		Equal(t, "the start before the time", r.Offsets().Start, 0)
		time.Sleep(5 * time.Second)
		Equal(t, "the start after the time", r.Offsets().Start, 1)
	}, checkEverySecond)
}

func TestRecordsWithOldTimestampsAreKeptForTheWholeRetention(t *testing.T) {
	for name, restart := range map[string]func(*rig){
		"running": func(*rig) {}, "restarted": (*rig).Restart,
	} {
		withRig(t, func(t *testing.T, r *rig) {
			r.Reconfigure(func(s *config.Topic) { s.RetentionTime = time.Minute })
			r.Put(BatchOf(time.Now().Unix(), nil, "a=1")) // seconds for milliseconds
			r.Commit()
			time.Sleep(55 * time.Second)
			restart(r)
			time.Sleep(3 * time.Second)
			Equal(t, name+": the start before the time", r.Offsets().Start, 0)
			time.Sleep(5 * time.Second)
			Equal(t, name+": the start after the time", r.Offsets().Start, 1)
		}, checkEverySecond)
	}
}

func TestTimestampsThatStandStillDoNotKeepASegmentForEver(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.RetentionTime, s.SegmentTime = time.Minute, 30*time.Second })
		for range 20 {
			r.Put(BatchOf(1, nil, "a=1"))
			r.Commit()
			time.Sleep(11 * time.Second)
		}
		Equal(t, "the start", r.Offsets().Start, 12)
	}, checkEverySecond)
}

func TestACopyAgesFromTheLeadersAppend(t *testing.T) {
	for name, c := range map[string]struct {
		ages []time.Duration // of each segment, as the leader reports it
		left time.Duration
	}{
		"old":                         {[]time.Duration{40 * time.Second}, 20 * time.Second},
		"by a clock that is ahead":    {[]time.Duration{-time.Hour}, time.Minute},
		"no later than its successor": {[]time.Duration{0, 40 * time.Second}, 20 * time.Second},
	} {
		withRig(t, func(t *testing.T, r *rig) {
			r.Reconfigure(func(s *config.Topic) { s.RetentionTime = time.Minute })
			for i, age := range c.ages {
				b := BatchOf(int64(1+i*1e9), nil, "a=1") // far enough apart to roll
				b.SetBaseOffset(int64(i))
				b.SetLeaderEpoch(0)
				Must(t, r.AppendCopied(b, 0, time.Now().Add(-age).UnixMilli()))
			}
			r.Commit()
			time.Sleep(c.left - 2*time.Second)
			Equal(t, name+": the start before the time", r.Offsets().Start, 0)
			time.Sleep(5 * time.Second)
			Equal(t, name+": the start after the time", r.Offsets().Start, int64(len(c.ages)))
		}, checkEverySecond)
	}
}

func TestALogIsLeftAloneUntilItsSettingsAreKnown(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for range 30 {
			r.Commit("a=1")
		}
		want := r.Records()
		r.Stop()
		Must(t, r.Open())
		r.Log = r.Store.Get(Orders)
		time.Sleep(time.Minute)
		Equal(t, "the log", r.Records(), want)
	}, checkEverySecond, "log.retention.ms=1", "log.cleanup.policy=compact,delete")
}

func TestOnlyCommittedRecordsCanBeDeleted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		r.SetHighWatermark(3)
		WantError(t, r.DeleteBefore(4), ErrOutOfRange)
		Must(t, r.DeleteBefore(3))
		Equal(t, "kinds of file operation in a repeat", len(r.Count(func() { Must(t, r.DeleteBefore(3)) })), 0)
		r.SetHighWatermark(0)
		Equal(t, "the offsets", r.Offsets(), Offsets{3, 3, 3, 5, 5, 5})
	})
}
