package shard

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A notebook is the simplest machine: the list of words written to it.
type notebook struct {
	env   *Env
	words []string
}

func (n *notebook) Start() {}

func (n *notebook) Replay(batch record.Batch) error {
	return batch.Each(func(r record.Record) bool {
		n.words = append(n.words, string(r.Key))
		return true
	})
}

func (n *notebook) write(word string) error {
	err := n.env.Write(Record{Key: []byte(word)})
	if err == nil {
		n.words = append(n.words, word)
	}
	return err
}

const commitTimeout = 5 * time.Second

type fixture struct {
	*testing.T
	*Set[*notebook]
	log   *countingLog
	loads atomic.Int32
	level atomic.Int32
}

// countingLog counts rounds, each of which asks once whether the log is writable.
type countingLog struct {
	*shardtest.Log
	rounds atomic.Int32
}

func (l *countingLog) Writable() error {
	l.rounds.Add(1)
	return l.Log.Writable()
}

// withShard runs test with partition 0 led in epoch 1.
func withShard(t *testing.T, test func(*fixture)) {
	testkit.Bubble(t, func(t *testing.T) {
		f := &fixture{T: t, log: &countingLog{Log: shardtest.NewLog()}}
		f.Set = NewSet(Options[*notebook]{
			Logger: slog.New(slog.DiscardHandler), CommitTimeout: commitTimeout, ReadBytes: 100,
			Level: func() format.Level { return format.Level(f.level.Load()) },
			NewMachine: func(env *Env, _ *slog.Logger) *notebook {
				f.loads.Add(1)
				return &notebook{env: env}
			},
		})
		defer f.Close()
		f.Lead(0, 1, f.log)
		synctest.Wait()
		test(f)
	})
}

func (f *fixture) write(word string) error {
	refused, err := Do(f.Context(), f.Get(0), func(n *notebook) error { return n.write(word) })
	return cmp.Or(err, refused)
}

func (f *fixture) read() (string, error) {
	return Do(f.Context(), f.Get(0), func(n *notebook) string { return strings.Join(n.words, " ") })
}

func (f *fixture) readError() error {
	_, err := f.read()
	return err
}

func (f *fixture) parkForever() error {
	_, err := Park(f.Context(), f.Get(0), func(*notebook, func(int)) {})
	return err
}

func (f *fixture) wantWords(want string) {
	f.Helper()
	if got, err := f.read(); err != nil || got != want {
		f.Errorf("read %q, %v; want %q", got, err, want)
	}
}

func (f *fixture) wantCode(err error, want *kerr.Error) {
	f.Helper()
	if got := kerr.TypedErrorForCode(Code(err)); got != want {
		f.Errorf("got %v from %v, want %v", got, err, want)
	}
}

// start runs call until it has finished or waits.
func start(call func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func TestRepliesWaitForTheCommit(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.log.Set(shardtest.Faults{Lagging: true})
		write, read := start(func() error { return f.write("a") }), start(f.readError)
		if len(write)+len(read) > 0 {
			f.Fatal("an uncommitted write was acknowledged or shown")
		}
		f.log.Set(shardtest.Faults{})
		f.wantCode(errors.Join(<-write, <-read), nil)
	})
}

func TestTimedOutWriteIsKept(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.log.Set(shardtest.Faults{Lagging: true})
		began := time.Now()
		f.wantCode(f.write("a"), kerr.CoordinatorNotAvailable)
		f.log.Set(shardtest.Faults{})
		f.wantWords("a")
		if took := time.Since(began); took != commitTimeout || f.loads.Load() != 1 {
			f.Errorf("took %v and %d loads", took, f.loads.Load())
		}
	})
}

func TestNothingSucceedsAfterTheLeaderEpochEnds(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"resign":    func(f *fixture) { f.Resign(0) },
		"new epoch": func(f *fixture) { f.Lead(0, 2, shardtest.NewLog()) },
		"close":     func(f *fixture) { f.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			withShard(t, func(f *fixture) {
				f.log.Set(shardtest.Faults{Lagging: true})
				write, parked := start(func() error { return f.write("a") }), start(f.parkForever)
				end(f)
				f.log.Set(shardtest.Faults{}) // the new leader's records pass the same offset
				f.wantCode(<-write, kerr.NotCoordinator)
				f.wantCode(<-parked, kerr.NotCoordinator)
			})
		})
	}
}

func TestSameOrOlderEpochDoesNotReload(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.write("a"), nil)
		f.Lead(0, 1, shardtest.NewLog())
		f.Lead(0, 0, shardtest.NewLog())
		f.wantWords("a")
	})
}

func TestRefusedWriteNeedsNoReload(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.write("a"), nil)
		f.wantCode(f.write(strings.Repeat("b", f.log.MaxBatchBytes())), kerr.UnknownServerError)
		f.log.Set(shardtest.Faults{Writable: kerr.NotEnoughReplicas})
		f.wantCode(f.write("c"), kerr.CoordinatorNotAvailable)
		f.wantWords("a")
		if f.loads.Load() != 1 {
			f.Errorf("%d loads", f.loads.Load())
		}
	})
}

func TestFailedAppendReloads(t *testing.T) {
	for failure, want := range map[error]*kerr.Error{
		kerr.NotEnoughReplicas:     kerr.CoordinatorNotAvailable,
		kerr.KafkaStorageError:     kerr.NotCoordinator,
		kerr.NotLeaderForPartition: kerr.NotCoordinator,
		kerr.RecordListTooLarge:    kerr.NotCoordinator,
	} {
		withShard(t, func(f *fixture) {
			f.wantCode(f.write("a"), nil)
			parked := start(f.parkForever)
			f.log.Set(shardtest.Faults{Append: failure})
			f.wantCode(f.write("b"), want)
			f.wantCode(<-parked, want)
			time.Sleep(time.Second)
			f.wantWords("a")
		})
	}
}

func TestLoadServesNothingUntilTheLogEndIsCommitted(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.log.Set(shardtest.Faults{Lagging: true})
		start(func() error { return f.write("a") })
		f.Lead(0, 2, f.log)
		f.wantCode(f.readError(), kerr.CoordinatorLoadInProgress)
		patient := start(f.readError)
		f.log.Set(shardtest.Faults{})
		f.wantCode(<-patient, nil)
		f.wantWords("a")
	})
}

func TestLoadOutlastsTooFewReplicas(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.log.Set(shardtest.Faults{Lagging: true, Await: kerr.NotEnoughReplicasAfterAppend})
		f.wantCode(f.write("a"), kerr.CoordinatorNotAvailable)
		f.Lead(0, 2, f.log)
		time.Sleep(time.Minute)
		f.wantCode(f.readError(), kerr.CoordinatorLoadInProgress)
		f.log.Set(shardtest.Faults{})
		f.wantWords("a")
		if f.loads.Load() != 2 {
			f.Errorf("%d loads in two leader epochs", f.loads.Load())
		}
	})
}

func TestShardsThatAwaitReplicasDoNotHoldUpOtherLoads(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.write("a"), nil)
		lagging := shardtest.NewLog()
		lagging.Set(shardtest.Faults{Lagging: true})
		_, err := lagging.Append(slices.Clone(f.log.Batches()[0]))
		f.wantCode(err, nil)
		for partition := range int32(2 * maxLoads) {
			f.Lead(1+partition, 1, lagging)
		}
		synctest.Wait()
		f.Lead(0, 2, f.log)
		f.wantWords("a")
	})
}

func TestLoadPassesGapsAndLargeBatches(t *testing.T) {
	withShard(t, func(f *fixture) {
		large := strings.Repeat("x", 1000)
		for _, word := range []string{"a", "b", "c", large, "d", "e"} {
			f.wantCode(f.write(word), nil)
		}
		f.log.Drop(5)
		f.log.Drop(0)
		f.Lead(0, 2, f.log)
		f.wantWords("b c " + large + " d")
	})
}

func TestUnreadableLogIsNeverServedAsEmpty(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.write("a"), nil)
		f.log.Set(shardtest.Faults{Read: kerr.KafkaStorageError})
		f.Lead(0, 2, f.log)
		time.Sleep(time.Minute)
		f.wantCode(f.readError(), kerr.NotCoordinator)
		if f.loads.Load() > 20 {
			f.Errorf("%d loads in a minute", f.loads.Load())
		}
		f.log.Set(shardtest.Faults{})
		time.Sleep(maxReloadDelay)
		f.wantWords("a")

		f.log.Batches()[0][record.HeaderSize+5] ^= 1
		f.Lead(0, 3, f.log)
		f.wantCode(f.readError(), kerr.NotCoordinator)
	})
}

func TestWaitingWritersShareAnAppend(t *testing.T) {
	withShard(t, func(f *fixture) {
		gate := make(chan struct{})
		f.log.Set(shardtest.Faults{Gate: gate})
		var writes []chan error
		for range 1 + 50 {
			writes = append(writes, start(func() error { return f.write("a") }))
		}
		close(gate)
		for _, write := range writes {
			f.wantCode(<-write, nil)
		}
		if batches := f.log.Batches(); len(batches) != 2 || batches[1].Count() != 50 {
			f.Errorf("51 writes made %d batches", len(batches))
		}
	})
}

func TestACallNeverSeesATimeBeforeItWasMade(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.Get(0).Post(func(*notebook) { time.Sleep(2 * time.Second) }) // the round stalls
		time.Sleep(time.Second)
		made := time.Now()
		seen, err := Do(f.Context(), f.Get(0), func(n *notebook) time.Time { return n.env.Now() })
		if err != nil || seen.Before(made) {
			f.Errorf("a call made at %v saw %v, %v", made, seen, err)
		}
	})
}

func TestStuckDiskDoesNotHoldCallers(t *testing.T) {
	withShard(t, func(f *fixture) {
		gate := make(chan struct{})
		defer close(gate)
		f.log.Set(shardtest.Faults{Gate: gate})
		stuck := start(func() error { return f.write("a") })
		f.wantCode(f.write("b"), kerr.CoordinatorNotAvailable)
		f.Resign(0)
		f.wantCode(<-stuck, kerr.NotCoordinator)
	})
}

func TestCallTakesEffectAfterItsClientIsGone(t *testing.T) {
	withShard(t, func(f *fixture) {
		gate := make(chan struct{})
		f.log.Set(shardtest.Faults{Gate: gate})
		start(func() error { return f.write("a") })
		gone, cancel := context.WithCancel(f.Context())
		cancel()
		start(func() error {
			_, err := Do(gone, f.Get(0), func(n *notebook) error { return n.write("b") })
			return err
		})
		close(gate)
		f.wantWords("a b")
	})
}

func TestPostsRunBeforeLaterCalls(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.Lead(0, 2, f.log)
		for range 20 {
			f.Get(0).Post(func(n *notebook) { f.wantCode(n.write("p"), nil) })
		}
		f.wantCode(f.write("a"), nil)
		f.wantWords(strings.Repeat("p ", 20) + "a")
	})
}

func TestAfterCommitReportsTheOutcome(t *testing.T) {
	withShard(t, func(f *fixture) {
		writeAndWatch := func() error {
			outcome := make(chan error, 1)
			f.Get(0).Post(func(n *notebook) {
				f.wantCode(n.write("a"), nil)
				n.env.AfterCommit(func(err error) { outcome <- err })
			})
			return <-outcome
		}
		f.wantCode(writeAndWatch(), nil)
		f.log.Set(shardtest.Faults{Lagging: true})
		f.wantCode(writeAndWatch(), kerr.CoordinatorNotAvailable)
	})
}

func TestShardWakesOnlyForRunningTimers(t *testing.T) {
	withShard(t, func(f *fixture) {
		began := time.Now()
		var fired []time.Duration
		f.Get(0).Post(func(n *notebook) {
			var moved, cancelled, plain Timer
			note := func() { fired = append(fired, n.env.Now().Sub(began)) }
			n.env.Schedule(&moved, time.Second, note)
			n.env.Schedule(&cancelled, time.Minute, note)
			n.env.Schedule(&plain, time.Hour, note)
			n.env.Schedule(&moved, 2*time.Hour, note)
			n.env.Cancel(&cancelled)
		})
		synctest.Wait()
		before := f.log.rounds.Load()
		time.Sleep(1000 * time.Hour)
		wakeUps := f.log.rounds.Load() - before
		if wakeUps != 2 || f.readError() != nil || !slices.Equal(fired, []time.Duration{time.Hour, 2 * time.Hour}) {
			f.Errorf("%d wake-ups, timers fired at %v", wakeUps, fired)
		}
	})
}

func TestAMachineSeesTheLevelRiseWithoutLoadingAgain(t *testing.T) {
	withShard(t, func(f *fixture) {
		for _, step := range []struct{ cluster, want format.Level }{
			{0, format.MinLevel}, // not known yet
			{format.Level1, format.Level1},
			{format.Level2, format.Level2},
		} {
			f.level.Store(int32(step.cluster))
			got, err := Do(f.Context(), f.Get(0), func(n *notebook) format.Level { return n.env.Level() })
			if err != nil || got != step.want || f.loads.Load() != 1 {
				f.Errorf("at level %d it saw %d after %d loads: %v", step.cluster, got,
					f.loads.Load(), err)
			}
		}
	})
}
