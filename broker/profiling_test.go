package broker_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestProfilingIsOffUnlessAskedFor(t *testing.T) {
	b := start(t, options(t, nil))
	if status, body := get(t, b.MetricsAddr(), "/debug/pprof/heap"); status != http.StatusNotFound || !strings.Contains(body, "ottla.metrics.profiling") {
		t.Errorf("by default: %d %.80q", status, body)
	}
	if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, "/debug/pprof/heap", nil)); pattern != "" {
		t.Errorf("importing the broker put %s on http.DefaultServeMux", pattern)
	}
}

func TestProfilingServesProfilesButNotTheCommandLine(t *testing.T) {
	b := start(t, options(t, map[string]string{"ottla.metrics.profiling": "true"}))
	const gzip = "\x1f\x8b"
	for path, want := range map[string]struct {
		status int
		prefix string
	}{
		"":                   {http.StatusOK, "Recorded for"},
		"heap?gc=1":          {http.StatusOK, gzip},
		"goroutine?debug=1":  {http.StatusOK, "goroutine profile"},
		"mutex?seconds=1":    {http.StatusOK, gzip},
		"profile?seconds=0":  {http.StatusBadRequest, "seconds must"},
		"trace?seconds=9999": {http.StatusBadRequest, "seconds must"},
		"heap?seconds=1":     {http.StatusBadRequest, "This profile takes no seconds"},
		"cmdline":            {http.StatusNotFound, "There is no such profile"},
	} {
		if status, body := get(t, b.MetricsAddr(), "/debug/pprof/"+path); status != want.status || !strings.HasPrefix(body, want.prefix) {
			t.Errorf("%s: %d %.80q", path, status, body)
		}
	}
}
