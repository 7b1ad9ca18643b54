package load

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestProducersAndReaders(t *testing.T) {
	cluster := harness.Start(t, harness.Options{})
	own, client := drive.Connect(t, cluster), drive.Franz(t, cluster)
	connect := func(t *testing.T, settings map[string]string, shape Shape) *Producers {
		topic := strings.ReplaceAll(t.Name(), "/", ".")
		own.CreateTopic(topic, 5, settings)
		producers, err := NewProducers(drive.Context(t), client, topic, shape)
		drive.Must(t, err)
		t.Cleanup(producers.Close)
		return producers
	}

	for name, shape := range map[string]Shape{
		"large": {Connections: 2, InFlight: 5, Batches: 1, Records: 150},
		"zstd":  {Connections: 2, InFlight: 1, Batches: 2, Records: 150, Zstd: true},
		"keyed": {Connections: 3, InFlight: 5, Batches: 50, Records: 2, Keyed: true},
	} {
		t.Run("a real client reads back "+name+" batches", func(t *testing.T) {
			producers := connect(t, nil, shape)
			written, err := producers.Run(Limit{Bytes: 200_000})
			drive.Must(t, err)
			stored := map[int32]int64{}
			own.Scan(producers.Topic, func(r *kgo.Record) {
				stored[r.Partition]++
				if len(r.Value) != valueSize || (r.Key != nil) != shape.Keyed {
					t.Fatalf("read %q: %q", r.Key, r.Value)
				}
			})
			if len(stored) != 5 || !maps.Equal(stored, producers.Acknowledged()) {
				t.Fatalf("stored %v, acknowledged %v", stored, producers.Acknowledged())
			}

			readers, err := NewReaders(drive.Context(t), client, producers.Topic, 2)
			drive.Must(t, err)
			defer readers.Close()
			readers.Verify = true
			read, err := readers.Run(nil, stored, Limit{})
			if err != nil || read.Records != written.Records || read.Bytes != written.Bytes {
				t.Fatalf("read %+v of %+v: %v", read, written, err)
			}
			stored[3]++
			if _, err := readers.Run(nil, stored, Limit{}); err == nil {
				t.Error("the readers did not miss a record")
			}
		})
	}

	t.Run("a rate paces the requests", func(t *testing.T) {
		producers := connect(t, nil, Shape{Connections: 1, InFlight: 2, Batches: 1, Records: 1})
		start := time.Now()
		o, err := producers.Run(Limit{Bytes: 21 * 170, Rate: 200})
		drive.Must(t, err)
		if took := time.Since(start); took < 100*time.Millisecond || o.Records != 21 ||
			len(o.Latencies) != 21 || !slices.IsSorted(o.Latencies) {
			t.Errorf("%+v in %v", o, took)
		}
	})

	t.Run("a refusal ends the run", func(t *testing.T) {
		producers := connect(t, map[string]string{"max.message.bytes": "1000"},
			Shape{Connections: 1, InFlight: 1, Batches: 1, Records: 150})
		o, err := producers.Run(Limit{Bytes: 1})
		if err == nil || !strings.Contains(err.Error(), "MESSAGE_TOO_LARGE") || o.Records != 0 {
			t.Errorf("%+v, %v", o, err)
		}
	})
}
