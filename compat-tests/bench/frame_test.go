// Package bench measures Ottla beside Apache Kafka, on one machine and in one run.
package bench

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

var (
	workloadNames = flag.String("workloads", "", "the workloads to run, with commas between; all by default")
	productNames  = flag.String("products", "", "ottla, kafka and, for failover, kafka-tuned; all by default")
	rounds        = flag.Int("rounds", 5, "how many times to measure each product")
	warmUp        = flag.Duration("warm-up", 75*time.Second, "the least time to load Kafka before measuring; the most is twice that")
	profileDir    = flag.String("profiles", "", "a directory for Ottla's CPU and heap profiles, taken in rounds of their own")
	resultsFile   = flag.String("results", "", "a JSON file to add the results to; their tables and chart are written beside it")
)

// A workload is something that both products do, and the figures that a round of it yields.
type workload struct {
	name    string // for -workloads
	title   string // for the report
	figures []figure
	// inMemory are the same figures with the targets of ottla.durability=memory. If there are any, a second
	// Ottla with that setting takes its turns too, and gets a result of its own.
	inMemory []figure

	nodes    int // one if zero
	settings map[string]string
	rounds   int // at most; -rounds if zero

	ownCluster bool // the workload starts its clusters itself
	cold       bool // there is no warm-up
	apart      bool // one product is done and gone before the other starts
	ottlaOnly  bool

	// prepare is called once for each product.
	prepare func(c *contender) (round func() sample)
}

// A sample is the figures of one round, by name.
type sample map[string]float64

type figure struct {
	name, unit string
	higher     bool    // more is better
	target     float64 // how many times better than Kafka Ottla is to be, or zero
	bound      float64 // what Ottla's own median is to reach, or zero
}

// The figures of [contender.produce].
const throughputFigure, cpuFigure = "throughput", "CPU"

func throughput(target float64) figure {
	return figure{name: throughputFigure, unit: "records/s", higher: true, target: target}
}

func cpuPerRecord(target float64) figure {
	return figure{name: cpuFigure, unit: "ns/record", target: target}
}

// BenchmarkWorkloads sets its own length, so run it with -benchtime=1x. A missed target does not
// fail it; a record that was acknowledged and is not stored does.
func BenchmarkWorkloads(b *testing.B) {
	if *rounds < 1 {
		b.Fatal("-rounds must be at least 1")
	}
	products := pick(b, *productNames, []harness.Product{harness.Kafka44, harness.Ottla}, shortName)
	var results []result
	for _, w := range pick(b, *workloadNames, workloads(), func(w workload) string { return w.name }) {
		b.Run(w.name, func(b *testing.B) {
			start := time.Now()
			all := w.run(b, products)
			all[0].Seconds = time.Since(start).Seconds()
			b.ReportMetric(0, "ns/op")
			if b.Failed() {
				return
			}
			results = append(results, all...)
			for _, r := range all {
				if *resultsFile != "" {
					save(b, fromRoot(b, *resultsFile), r)
				}
			}
		})
	}
	fmt.Printf("\n%s\n\n%s\n", describeMachine(), tabulate(results))
}

func shortName(p harness.Product) string {
	name, _, _ := strings.Cut(string(p), "-")
	return name
}

// pick returns the items with the given names, or all of them if there are none.
func pick[T any](b *testing.B, names string, all []T, nameOf func(T) string) (chosen []T) {
	if names == "" {
		return all
	}
	var known []string
	for _, item := range all {
		known = append(known, nameOf(item))
	}
	for name := range strings.SplitSeq(names, ",") {
		i := slices.Index(known, name)
		if i < 0 {
			b.Fatalf("%q is none of %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

func (w workload) run(b *testing.B, products []harness.Product) []result {
	results := []result{newResult(w)}
	if w.inMemory != nil {
		results = append(results, newResult(workload{name: w.name + inMemorySuffix, title: w.title + ", in memory", figures: w.inMemory}))
	}
	if w.ottlaOnly {
		products = slices.DeleteFunc(slices.Clone(products), harness.Product.IsKafka)
	}
	if len(products) == 0 {
		b.Skip("only Ottla runs this workload")
	}
	together := len(products)
	if w.apart {
		together = 1
	}
	for group := range slices.Chunk(products, together) {
		w.compare(b, w.contenders(b, group, results))
	}
	return results
}

const inMemorySuffix, durabilitySetting = "-memory", "ottla.durability"

func (c *contender) inMemory() bool { return c.settings[durabilitySetting] == "memory" }

// contenders gives Kafka's figures to every result, and each of Ottla's to its own.
func (w workload) contenders(b *testing.B, products []harness.Product, results []result) (all []*contender) {
	for _, product := range products {
		if product.IsKafka() {
			all = append(all, &contender{b: b, product: product, workload: w.name, results: results})
			continue
		}
		all = append(all, &contender{b: b, product: product, workload: w.name, results: results[:1]})
		if len(results) > 1 {
			all = append(all, &contender{
				b: b, product: product, workload: w.name + inMemorySuffix, results: results[1:],
				settings: map[string]string{durabilitySetting: "memory"},
			})
		}
	}
	return all
}

// compare warms the products up one by one, and then lets them take turns.
func (w workload) compare(b *testing.B, contenders []*contender) {
	for _, c := range contenders {
		b.Cleanup(c.stop)
		if !w.ownCluster {
			c.start(harness.Options{Nodes: w.nodes, Settings: w.settings})
		}
		c.round = w.prepare(c)
		if !w.cold {
			if loaded := w.warm(c); c.product.IsKafka() {
				c.results[0].WarmUpSeconds = loaded.Seconds()
			}
		}
	}
	for range min(cmp.Or(w.rounds, *rounds), *rounds) {
		for _, c := range contenders {
			if len(contenders) > 1 {
				writeBack()
			}
			s := c.round()
			for i := range c.results {
				c.results[i].add(b, c.product, s)
			}
			w.print(c, "round", s)
		}
		slices.Reverse(contenders) // so that a drift of the machine favours neither
	}
	for _, c := range contenders {
		if *profileDir != "" && c.product == harness.Ottla && !w.cold && !w.ownCluster {
			c.profile(fromRoot(b, *profileDir))
		}
		for _, check := range c.checks { // no round can follow them
			check()
		}
		c.stop()
	}
}

// warm runs rounds that do not count, and returns how long they loaded the product. Ottla has no
// compiler to wait for, but its journal has to grow to its size, for which it gets a tenth of Kafka's time.
func (w workload) warm(c *contender) (loaded time.Duration) {
	c.warming = true
	defer func() { c.warming = false }()
	var samples []sample
	for {
		start, before := time.Now(), c.measured
		samples = append(samples, c.round())
		loaded += cmp.Or(c.measured-before, time.Since(start))
		warm := loaded >= 2**warmUp || loaded >= *warmUp && !w.improving(samples)
		if !c.product.IsKafka() {
			warm = loaded >= *warmUp/10 || c.inMemory()
		}
		if warm {
			w.print(c, fmt.Sprintf("after %.0f s of warm-up", loaded.Seconds()), samples[len(samples)-1])
			return loaded
		}
	}
}

// improving reports whether some figure's median over the last quarter of the samples is better
// than over the quarter before, by more than the noise of such medians.
func (w workload) improving(samples []sample) bool {
	const noise = 1.05
	quarter := len(samples) / 4
	return quarter > 0 && slices.ContainsFunc(w.figures, func(f figure) bool {
		var values []float64
		for _, s := range samples[len(samples)-2*quarter:] {
			values = append(values, s[f.name])
		}
		return timesBetter(median(values[quarter:]), median(values[:quarter]), f.higher) > noise
	})
}

func (w workload) print(c *contender, stage string, s sample) {
	var values []string
	for _, f := range w.figures {
		if value, found := s[f.name]; found {
			values = append(values, fmt.Sprintf("%s %s %s", f.name, number(value), f.unit))
		}
	}
	fmt.Printf("%s, %s, %s: %s\n", c.workload, shortName(c.product), stage, strings.Join(values, ", "))
}

func TestWarmUpGoesOnWhileAFigureImproves(t *testing.T) {
	w := workload{figures: []figure{throughput(0), cpuPerRecord(0)}}
	for _, test := range []struct {
		rate, cpu []float64
		want      bool
	}{
		{[]float64{1, 50, 100, 102}, []float64{900, 200, 100, 99}, false},
		{[]float64{1, 50, 100, 120}, []float64{900, 200, 100, 99}, true},
		{[]float64{1, 50, 100, 100}, []float64{900, 200, 100, 80}, true},
		{[]float64{1, 50, 100, 80}, []float64{900, 200, 100, 120}, false},
	} {
		var samples []sample
		for i := range test.rate {
			samples = append(samples, sample{throughputFigure: test.rate[i], cpuFigure: test.cpu[i]})
		}
		if got := w.improving(samples); got != test.want {
			t.Errorf("improving(%v) = %v", samples, got)
		}
	}
}
