package log_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestTheReserveIsForMarkersOffsetsAndRetention(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		offsets := r.Create("offsets")
		offsets.Configure(r.Config.NamedTopic(config.OffsetsTopic, nil))
		r.transact(1, "a=1")
		r.Fill(25)
		r.Disk.Fill(diskReserve - 1)
		time.Sleep(2 * sweepInterval)
		WantError(t, AppendTo(r.Log), ErrExhausted)
		WantError(t, r.AppendReplicated(Placed(26, 0, "a=1"), 0), ErrExhausted)
		Must(t, AppendTo(offsets))
		_, err := r.AppendMarker(record.Marker{Commit: true}.Batch(1, 0, 0), 0, false)
		Must(t, err)
		Equal(t, "records that can be read", len(strings.Fields(r.committed())), 26)
		Must(t, r.DeleteBefore(25))
		time.Sleep(2 * sweepInterval)
		Must(t, AppendTo(r.Log))
	})
}

func TestChangesThatCannotBePutOffDoNotBeginOnAFullDisk(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Commit("a=1", "a=2", "b=1")
		r.seal()
		r.Disk.Fill(300)
		r.clean()
		WantError(t, r.Truncate(2), ErrExhausted)
		WantError(t, r.Reset(9), ErrExhausted)
		Equal(t, "the log", r.Records(), "0:a=1 1:a=2 2:b=1")
		r.Disk.Fill(-1)
		time.Sleep(compactionRetry + time.Minute)
		Equal(t, "the log", r.Records(), "1:a=2 2:b=1")
	})
}
