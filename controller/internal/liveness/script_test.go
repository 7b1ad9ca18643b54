package liveness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// TestScripts runs the scenarios in testdata. After a deliberate change,
// "go test -run Scripts -rewrite" updates their expected output.
//
//	start brokers=N          a controller with N serving brokers, numbered from 0
//	hang ids=(...)           these go on sending heartbeats, but apply nothing
//	thaw ids=(...)           these apply all that there is again
//	apply id=N               a broker that hangs applies one more entry
//	commit entries=N         the metadata changes
//	new-controller           another controller takes over, and knows only the metadata
//	advance time=DURATION    time passes, and the controller fences and unfences as it is told
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s script
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			s.out.Reset()
			s.run(t, data)
			if s.out.Len() == 0 {
				return "no change"
			}
			return s.out.String()
		})
	})
}

type script struct {
	tracker *Tracker
	brokers []*metadata.Broker
	index   uint64
	applied []uint64
	hung    []bool
	out     strings.Builder
}

func (s *script) run(t *testing.T, data *datadriven.TestData) {
	var number int
	switch data.Cmd {
	case "start":
		data.ScanArgs(t, "brokers", &number)
		s.brokers, s.index = brokers(int32(number)), 1
		s.applied, s.hung = slices.Repeat([]uint64{1}, number), make([]bool, number)
		s.newController()
	case "new-controller":
		s.index++ // each term begins with an entry
		s.newController()
	case "hang", "thaw":
		var ids []int
		data.ScanArgs(t, "ids", &ids)
		for _, id := range ids {
			s.hung[id] = data.Cmd == "hang"
		}
	case "apply":
		data.ScanArgs(t, "id", &number)
		s.applied[number]++
	case "commit":
		data.ScanArgs(t, "entries", &number)
		s.index += uint64(number)
	case "advance":
		var limit time.Duration
		data.ScanArgs(t, "time", &limit)
		for passed := Tick; passed <= limit; passed += Tick {
			s.tick(passed)
		}
	default:
		t.Fatalf("unknown command %q", data.Cmd)
	}
}

func (s *script) newController() {
	s.tracker = New(s.index, interval, timeout)
	s.tracker.SetBrokers(s.brokers, s.index)
}

func (s *script) tick(passed time.Duration) {
	for _, b := range s.brokers {
		if !s.hung[b.ID] {
			s.applied[b.ID] = s.index
		}
		s.tracker.RecordHeartbeat(Heartbeat{Broker: b.ID, Epoch: b.Epoch, Interval: interval, Applied: s.applied[b.ID]})
	}
	s.tracker.Advance(s.index)
	for _, b := range s.tracker.ReadyToUnfence() {
		fmt.Fprintf(&s.out, "%v: unfence %d\n", passed, b.ID)
		s.put(metadata.Broker{ID: b.ID, Epoch: b.Epoch})
	}
	for _, f := range s.tracker.Failures() {
		fmt.Fprintf(&s.out, "%v: fence %d: %s\n", passed, f.Broker, f.Reason)
		s.put(metadata.Broker{ID: f.Broker, Epoch: 1, Fenced: true})
	}
}

func (s *script) put(b metadata.Broker) {
	s.brokers[b.ID] = &b
	s.index++
	s.tracker.SetBrokers(s.brokers, s.index)
}
