package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/protocol"
)

func TestHistoryStaysSmallWhateverClientsDo(t *testing.T) {
	var h History
	long := strings.Repeat("x", 30000)
	for i := range int64(100) {
		h.Begin(time.UnixMilli(i), "a member joined", long, new(Member(long, long, "/host")))
		for millis := range int64(100) {
			h.RecordWait(protocol.MemberWait{Member: Member(fmt.Sprint(millis/2), long, ""), Millis: millis})
		}
	}
	if len(h) != maxRebalances || h[0].Started.UnixMilli() != 100-maxRebalances {
		t.Fatalf("kept %d rebalances, from %d on", len(h), h[0].Started.UnixMilli())
	}
	last := h.Current()
	if size := len(last.ClientReason + last.CausedBy.ID + last.CausedBy.ClientID); size != 3*maxTextBytes {
		t.Errorf("kept %d bytes of a client's text", size)
	}
	var waits []int64
	for _, w := range last.HeldUpBy {
		waits = append(waits, w.Millis)
	}
	if fmt.Sprint(waits) != "[99 97 95]" {
		t.Errorf("kept the waits %v, want the longest of three members", waits)
	}
}
