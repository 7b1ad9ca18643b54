package upgrade

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestAfterAScrubNoBatchMovesUnnoticedInASegmentThatTheFirstReleaseCompacted(t *testing.T) {
	t.Parallel()
	f := prepare(t, harness.Options{})
	n := f.Node(1)
	f.startAll(f.first)
	f.own.CreateTopic("prices", 1, map[string]string{
		"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.bytes": "1048576",
	})
	producer := drive.Connect(t, f.Cluster, kgo.DisableIdempotentWrite()) // or its batches stay, empty, and leave no gap
	large := strings.Repeat("x", 600_000)                                 // the second begins a segment
	for _, pair := range [][2]string{{"a", "kept"}, {"b", "superseded"}, {"b", "kept"}, {"c", large}, {"d", large}} {
		producer.Produce(&kgo.Record{Topic: "prices", Key: []byte(pair[0]), Value: []byte(pair[1])})
	}
	stem := filepath.Join(n.DataDir(), "prices-0", "00000000000000000000")
	drive.Eventually(t, func(context.Context) error {
		segment, err := os.ReadFile(stem + ".log")
		if bytes.Contains(segment, []byte("superseded")) {
			return errors.New("the first segment is not compacted")
		}
		return err
	})

	n.Configure(map[string]string{"ottla.log.scrub.interval.ms": "1"})
	f.restart(n, f.current)
	drive.Eventually(t, func(context.Context) error {
		time.Sleep(2 * time.Second) // for the scrub, whose index the stop writes
		f.must(n.Stop())
		index, err := os.ReadFile(stem + ".index")
		if len(index) > 0 {
			return nil
		}
		return errors.Join(errors.New("the index has no entries"), err, n.Start())
	})

	segment, err := os.ReadFile(stem + ".log")
	f.must(err)
	segment[7] = 1 // the offset of the record that was removed
	f.must(os.WriteFile(stem+".log", segment, 0o600))
	f.must(n.Start())
	drive.Eventually(t, func(context.Context) error {
		if !strings.Contains(n.Log(), "offsets do not match the index") {
			return errors.New("the broker has not named the damage")
		}
		return nil
	})
	f.must(n.Kill()) // a stop would fail for the log that is offline
}
