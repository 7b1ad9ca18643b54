package broker_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// BenchmarkScrape scrapes a node that leads 10,000 partitions, in all of which a group lags. The group
// moves on before each scrape, so no timestamp is remembered. Beside each scrape, and for as long
// again without one, a producer waits for one record after another.
func BenchmarkScrape(b *testing.B) {
	const partitions, rounds = 10_000, 10
	node := start(b, options(b, nil))
	client := connect(b, node.Addr(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(partitions))
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(maxWait.Milliseconds()))
	must(admin.CreateTopic(within(b), partitions, 1, nil, "wide"))
	createTopic(b, client, "probe", nil)
	producer := connect(b, node.Addr(), kgo.ProducerLinger(0))

	var offset int64
	advance := func() {
		var records []*kgo.Record
		var commits kadm.Offsets
		for p := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: "wide", Partition: p, Value: []byte("v")})
			commits.AddOffset("wide", p, offset, -1)
		}
		check(b, client.ProduceSync(within(b), records...).FirstErr())
		check(b, admin.CommitAllOffsets(within(b), "readers", commits))
		offset++
	}
	advance()
	produce(b, producer, "probe", "v")

	// during returns the time of each produce that was made while work ran.
	during := func(work func()) []time.Duration {
		ctx, stop := context.WithCancel(b.Context())
		result := make(chan []time.Duration)
		go func() {
			var waits []time.Duration
			for ctx.Err() == nil {
				sent := time.Now()
				if err := producer.ProduceSync(b.Context(), &kgo.Record{Topic: "probe"}).FirstErr(); err != nil {
					b.Error(err)
				}
				waits = append(waits, time.Since(sent))
				time.Sleep(time.Millisecond)
			}
			result <- waits
		}()
		work()
		stop()
		return <-result
	}

	for _, path := range []string{"/metrics", "/metrics/cluster"} {
		b.Run(strings.TrimPrefix(path, "/"), func(b *testing.B) {
			var scrapes, beside, alone []time.Duration
			for range rounds * b.N {
				advance()
				beside = append(beside, during(func() { scrapes = append(scrapes, timeScrape(node.MetricsAddr(), path)) })...)
				alone = append(alone, during(func() { time.Sleep(scrapes[len(scrapes)-1]) })...)
			}
			_, page := get(b, node.MetricsAddr(), path)
			if ages := strings.Count(page, "\nkafka_consumergroup_lag_seconds{"); ages != partitions {
				b.Fatalf("the page has the lag of %d partitions", ages)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(strings.Count(page, "\n")), "lines")
			reportMillis(b, "scrape", scrapes, 50, 100)
			reportMillis(b, "produce-beside", beside, 50, 99, 100)
			reportMillis(b, "produce-alone", alone, 50, 99, 100)
		})
	}
}

// timeScrape asks for gzip and unpacks it, as Prometheus does.
func timeScrape(address, path string) time.Duration {
	began := time.Now()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp := must(client.Get("http://" + address + path))
	defer resp.Body.Close()
	must(io.Copy(io.Discard, resp.Body))
	return time.Since(began)
}

func reportMillis(b *testing.B, name string, times []time.Duration, percentiles ...int) {
	slices.Sort(times)
	for _, p := range percentiles {
		b.ReportMetric(times[(len(times)-1)*p/100].Seconds()*1000, fmt.Sprintf("%s-p%d-ms", name, p))
	}
}
