package metrics

import (
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
)

// maxLabelBytes is above any topic's name. Clients choose other labels, such as a group's id, which
// is repeated for each of its partitions.
const maxLabelBytes = 255

// A scrape is a page in Prometheus's text format. It is built in memory, so that no lock waits for
// the reader. Counters and gauges are formatted here, because the client library allocates, checks
// and sorts every sample, and there are more than a dozen for each partition.
type scrape struct {
	blocks        []*block
	distributions distributions
}

// A block is the lines of one metric.
type block struct {
	name, header string
	labels       []string
	order        []int // of labels, by name
	lines        []byte
}

// A family adds a sample with the given label values.
type family func(value int64, labels ...string)

func (s *scrape) gauge(name, help string, labels ...string) family {
	return s.block("gauge", name, help, labels...).whole
}

func (s *scrape) counter(name, help string, labels ...string) family {
	return s.block("counter", name, help, labels...).whole
}

func (s *scrape) block(kind, name, help string, labels ...string) *block {
	b := &block{name: name, labels: labels, header: fmt.Sprintf("# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)}
	for _, label := range slices.Sorted(slices.Values(labels)) {
		b.order = append(b.order, slices.Index(labels, label))
	}
	s.blocks = append(s.blocks, b)
	return b
}

// comment adds a line for people, which Prometheus skips.
func (s *scrape) comment(text string) {
	s.blocks = append(s.blocks, &block{lines: []byte("# " + strconv.Quote(text) + "\n")})
}

func (b *block) whole(value int64, labels ...string) {
	b.lines = append(strconv.AppendInt(b.begin(labels), value, 10), '\n')
}

func (b *block) fraction(value float64, labels ...string) {
	b.lines = append(strconv.AppendFloat(b.begin(labels), value, 'f', -1, 64), '\n')
}

// begin appends the name and labels of a new sample to the lines, and returns them. The caller adds the
// value.
func (b *block) begin(values []string) []byte {
	line, separator := b.lines, byte('{')
	if cap(line)-len(line) < 256 {
		line = slices.Grow(line, len(line)) // append alone would copy a long block many times
	}
	line = append(line, b.name...)
	for _, i := range b.order {
		line = append(append(append(line, separator), b.labels[i]...), `="`...)
		line, separator = append(appendLabel(line, values[i]), '"'), ','
	}
	if len(b.order) > 0 {
		line = append(line, '}')
	}
	return append(line, ' ')
}

// appendLabel appends a label's value with escapes. A value that is too long is cut. Control characters and
// invalid UTF-8, which can make Prometheus refuse the whole page, become question marks. A value that was
// altered in either way gets a hash of the original at its end, so that different values stay different.
func appendLabel(line []byte, value string) []byte {
	altered := false
	for i, r := range value {
		if i >= maxLabelBytes {
			altered = true
			break
		}
		switch {
		case r == '"', r == '\\':
			line = append(line, '\\', byte(r))
		case r >= ' ' && r <= '~':
			line = append(line, byte(r))
		case r == '\n':
			line = append(line, `\n`...)
		case unicode.IsControl(r), r == utf8.RuneError && !strings.HasPrefix(value[i:], "\uFFFD"):
			line, altered = append(line, '?'), true
		default:
			line = utf8.AppendRune(line, r)
		}
	}
	if !altered {
		return line
	}
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, value) // never fails
	return fmt.Appendf(line, "~%016x", hash.Sum64())
}

func (s *scrape) writeTo(w io.Writer) error {
	for _, b := range s.blocks {
		if len(b.lines) == 0 {
			continue
		}
		if _, err := io.WriteString(w, b.header); err != nil {
			return err
		}
		if _, err := w.Write(b.lines); err != nil {
			return err
		}
	}
	return nil
}

// distributions are the summaries and histograms of a scrape, which the client library formats.
type distributions []prometheus.Metric

func (distributions) Describe(chan<- *prometheus.Desc) {}

func (d distributions) Collect(metrics chan<- prometheus.Metric) {
	for _, metric := range d {
		metrics <- metric
	}
}
