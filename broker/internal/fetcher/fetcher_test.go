package fetcher_test

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

func TestAReplicaTurnsToItsNewLeaderAtOnceAndIgnoresTheOld(t *testing.T) {
	with(t, nil, func(f *fixture, old *leader) {
		old.want(bothEmpty)
		next := f.startLeader(3)
		f.elect(3, 0)
		next.want("#0 0@0/-1")

		old.answer(batch(0, 0), batch(1, 0))
		f.wantEnd(0, 0)
		f.wantEnd(1, 1)
		next.answer(batch(0, 0))
		f.wantEnd(0, 1)
	})
}

func TestANewPartitionCutsTheWaitingFetchShort(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		f.elect(1, 0)
		l.want("ping")
		l.want("#1 -0")
		f.elect(2, 0)
		l.want("ping")
		l.want("#2 0@0/-1")
		l.want("nothing")
	})
}

func TestALeaderThatComesBackIsFoundWithinASecondAndAtOnceIfElected(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.Kill()
		time.Sleep(time.Hour)
		l = f.startLeader(2)
		time.Sleep(time.Second + moment)
		l.want(bothEmpty)

		l.Kill()
		time.Sleep(time.Hour + 100*time.Millisecond)
		l = f.startLeader(2)
		f.elect(2, 0)
		l.want(bothEmpty)
	})
}

func TestASilentConnectionIsGivenUp(t *testing.T) {
	with(t, nil, func(_ *fixture, l *leader) {
		l.want(bothEmpty)
		silent := l.fetch.conn
		time.Sleep(5 * time.Second)
		l.want("nothing")
		time.Sleep(time.Second)
		l.want(bothEmpty)
		if l.fetch.conn == silent {
			t.Error("it asked again on the same connection")
		}
	})
}

func TestAReplyThatArrivesSlowlyIsWaitedFor(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		l.fetch.conn = trickle{l.fetch.conn}
		l.answer(batch(0, 0))
		f.wantEnd(0, 1)
	})
}

// A trickle takes a second for each 100 bytes.
type trickle struct{ net.Conn }

func (c trickle) Write(frame []byte) (int, error) {
	for piece := range slices.Chunk(frame, 100) {
		time.Sleep(time.Second)
		if _, err := c.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(frame), nil
}

// Metadata replies are held back for a moment after such a loss, since an election is coming.
func TestALostLeaderIsReportedUntilItIsFenced(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		if lost := f.fetchers.LastLoss(f.Image()); !lost.IsZero() {
			t.Errorf("a healthy leader was lost at %v", lost)
		}
		killed := time.Now()
		l.Kill()
		time.Sleep(time.Minute)
		if after := f.fetchers.LastLoss(f.Image()).Sub(killed); after < 0 || after > moment {
			t.Errorf("the leader was lost %v after its end", after)
		}
		fenced := *f.Image().Broker(2)
		fenced.Fenced = true
		f.Commit(&metadata.PutBroker{Broker: fenced})
		if lost := f.fetchers.LastLoss(f.Image()); !lost.IsZero() {
			t.Errorf("a fenced leader was lost at %v", lost)
		}
	})
}
