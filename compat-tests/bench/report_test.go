package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const resultsVersion = 1

// results is the file that -results names.
type results struct {
	Version   int      `json:"version"`
	Machine   string   `json:"machine"`
	Workloads []result `json:"workloads"`
}

type result struct {
	Name          string   `json:"name"`
	Title         string   `json:"title"`
	Seconds       float64  `json:"seconds"`
	WarmUpSeconds float64  `json:"kafka_warm_up_seconds"`
	Figures       []series `json:"figures"`
}

// A series is a figure with its value in each round.
type series struct {
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Higher bool      `json:"higher_is_better"`
	Target float64   `json:"target_ratio,omitempty"`
	Bound  float64   `json:"target_value,omitempty"`
	Ottla  []float64 `json:"ottla,omitempty"`
	Kafka  []float64 `json:"kafka,omitempty"`
}

func newResult(w workload) result {
	r := result{Name: w.name, Title: w.title}
	for _, f := range w.figures {
		r.Figures = append(r.Figures, series{Name: f.name, Unit: f.unit, Higher: f.higher, Target: f.target, Bound: f.bound})
	}
	return r
}

// add takes the figures that a sample has. A product need not yield them all.
func (r *result) add(b *testing.B, product harness.Product, s sample) {
	for i := range r.Figures {
		f := &r.Figures[i]
		switch value, found := s[f.Name]; {
		case !found:
		case math.IsNaN(value) || math.IsInf(value, 0):
			b.Fatalf("%s of %s is %v", f.Name, product, value)
		case product.IsKafka():
			f.Kafka = append(f.Kafka, value)
		default:
			f.Ottla = append(f.Ottla, value)
		}
	}
}

func timesBetter(value, other float64, higher bool) float64 {
	if higher {
		return value / other
	}
	return other / value
}

// ratio returns how many times better Ottla's median is than Kafka's, if there is such a number.
func (s series) ratio() (float64, bool) {
	if len(s.Ottla) == 0 || len(s.Kafka) == 0 {
		return 0, false
	}
	ratio := timesBetter(median(s.Ottla), median(s.Kafka), s.Higher)
	return ratio, ratio > 0 && !math.IsInf(ratio, 0)
}

const missed = "NO"

// verdict returns the target in words and whether it is met, as far as the run can tell.
func (s series) verdict() (target, met string) {
	words := map[bool]string{true: "yes", false: missed}
	switch {
	case s.Target != 0:
		ratio, known := s.ratio()
		if known {
			met = words[ratio >= s.Target]
		}
		// A target of 1 asks for no loss, which rounds that overlap do not show.
		if known && ratio < 1 && s.Target == 1 &&
			slices.Max(s.Ottla) >= slices.Min(s.Kafka) && slices.Min(s.Ottla) <= slices.Max(s.Kafka) {
			met = "within the spread"
		}
		return fmt.Sprint(s.Target), met
	case s.Bound != 0:
		if len(s.Ottla) > 0 {
			met = words[timesBetter(median(s.Ottla), s.Bound, s.Higher) >= 1]
		}
		return map[bool]string{true: "Ottla ≥ ", false: "Ottla ≤ "}[s.Higher] + number(s.Bound), met
	}
	return "", ""
}

// tabulate returns a table in Markdown that also reads well in a terminal.
func tabulate(all []result) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	row := func(cells ...string) { fmt.Fprintf(table, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	row("Workload", "Figure", "Ottla: median (range)", "Kafka: median (range)", "Times better", "Target", "Met")
	row("---", "---", "--:", "--:", "--:", "--:", "---")
	for _, r := range all {
		title := r.Title
		for _, s := range r.Figures {
			var times string
			if ratio, known := s.ratio(); known {
				times = fmt.Sprintf("%.2f", ratio)
			}
			target, met := s.verdict()
			row(title, strings.TrimSuffix(s.Name+", "+s.Unit, ", "), spread(s.Ottla), spread(s.Kafka), times, target, met)
			title = ""
		}
	}
	_ = table.Flush() // into memory
	return text.String()
}

func spread(values []float64) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return number(values[0])
	}
	return fmt.Sprintf("%s (%s-%s)", number(median(values)), number(slices.Min(values)), number(slices.Max(values)))
}

// number gives three significant digits.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64)
	switch {
	case rounded >= 1e6:
		return fmt.Sprintf("%.3gM", rounded/1e6)
	case rounded >= 1e4:
		return fmt.Sprintf("%.3gk", rounded/1e3)
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// save puts a result in the place of the workload's last, and writes the table and chart of all.
func save(b *testing.B, path string, r result) {
	file := results{Version: resultsVersion}
	if data, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		drive.Must(b, err)
		if err := json.Unmarshal(data, &file); err != nil || file.Version != resultsVersion {
			b.Fatalf("%s does not hold results of version %d: give -results another file", path, resultsVersion)
		}
	}
	all := inReportOrder(append([]result{r}, file.Workloads...))
	data, err := json.MarshalIndent(results{resultsVersion, describeMachine(), all}, "", "  ")
	drive.Must(b, err)
	stem := strings.TrimSuffix(path, ".json")
	drive.Must(b, os.MkdirAll(filepath.Dir(path), 0o755))
	drive.Must(b, errors.Join(
		os.WriteFile(path, append(data, '\n'), 0o644),
		os.WriteFile(stem+".md", []byte(tabulate(all)), 0o644),
		os.WriteFile(stem+".svg", []byte(chart(all)), 0o644)))
}

// inReportOrder keeps the first result of each name that a workload yields.
func inReportOrder(results []result) (all []result) {
	for _, w := range workloads() {
		for _, name := range []string{w.name, w.name + inMemorySuffix} {
			if i := slices.IndexFunc(results, func(r result) bool { return r.Name == name }); i >= 0 {
				all = append(all, results[i])
			}
		}
	}
	return all
}

func TestSavedResultsKeepBothDurabilitiesAndTheNewestOfEach(t *testing.T) {
	var got []string
	for _, r := range inReportOrder([]result{
		{Name: "16k-memory", Title: "new"}, {Name: "keyed"}, {Name: "16k-memory", Title: "old"}, {Name: "16k"}, {Name: "gone"},
	}) {
		got = append(got, r.Name+r.Title)
	}
	if want := []string{"16k", "16k-memorynew", "keyed"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestVerdictComparesMediansInTheFiguresDirection(t *testing.T) {
	for _, test := range []struct {
		series
		want string
	}{
		{series{Higher: true, Target: 2, Ottla: []float64{1, 20, 21}, Kafka: []float64{10}}, "yes"},
		{series{Higher: true, Target: 2, Ottla: []float64{18, 19, 90}, Kafka: []float64{10}}, "NO"},
		{series{Target: 2, Ottla: []float64{5}, Kafka: []float64{10}}, "yes"},
		{series{Target: 2, Ottla: []float64{20}, Kafka: []float64{10}}, "NO"},
		{series{Target: 2, Ottla: []float64{5}}, ""},
		{series{Higher: true, Target: 1, Ottla: []float64{8, 9, 11}, Kafka: []float64{10}}, "within the spread"},
		{series{Higher: true, Target: 1, Ottla: []float64{8, 9}, Kafka: []float64{10}}, "NO"},
		{series{Bound: 1.5, Ottla: []float64{1.2}}, "yes"},
		{series{Higher: true, Bound: 1.5, Ottla: []float64{1.2}}, "NO"},
	} {
		if _, got := test.verdict(); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
