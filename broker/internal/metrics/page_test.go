package metrics

import (
	"bytes"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Clients name their groups, and one bad label would cost Prometheus the whole page.
func FuzzAnyTwoLabelsMakeTwoSamples(f *testing.F) {
	f.Add("a\"b\\c\n", "größe \uFFFD")
	f.Add("\xff", "\xfe")
	f.Add("\x1b[2J\x00", "\u009b")
	f.Add(strings.Repeat("é", 9000)+"a", strings.Repeat("é", 9000)+"b")
	f.Fuzz(func(t *testing.T, a, b string) {
		var s scrape
		gauge := s.gauge("lag", "Help.", "topic", "group")
		gauge(1, "t", a)
		gauge(2, "t", b)
		s.comment(a)
		var page bytes.Buffer
		if err := s.writeTo(&page); err != nil {
			t.Fatal(err)
		}
		isRaw := func(r rune) bool { return r != '\n' && unicode.IsControl(r) }
		if bytes.ContainsFunc(page.Bytes(), isRaw) {
			t.Errorf("the page has a control character: %q", &page)
		}
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(&page)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for i, given := range []string{a, b} {
			label := families["lag"].GetMetric()[i].GetLabel()[0].GetValue()
			fit := len(given) <= maxLabelBytes && utf8.ValidString(given) && !strings.ContainsFunc(given, isRaw)
			if fit && label != given || len(label) > maxLabelBytes+20 {
				t.Errorf("%q became %q", given, label)
			}
			got = append(got, label)
		}
		if a != b && got[0] == got[1] {
			t.Errorf("%q and %q both became %q", a, b, got[0])
		}
	})
}
