package metrics

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestMetricsAreCompressedOnlyForThoseWhoAcceptIt(t *testing.T) {
	const profiling = false
	handler := Handler(func() Snapshot { return Snapshot{Requests: new(Requests)} }, nil, profiling)
	for accepted, want := range map[string]string{
		"": "", "gzip": "gzip", "zstd, gzip": "gzip", "gzip;q=0": "", "identity": "",
	} {
		request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
		request.Header.Set("Accept-Encoding", accepted)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		if got := response.Header().Get("Content-Encoding"); got != want {
			t.Fatalf("%q got the encoding %q, want %q", accepted, got, want)
		}
		var body io.Reader = response.Body
		if want == "gzip" {
			unpacked, err := gzip.NewReader(body)
			if err != nil {
				t.Fatal(err)
			}
			body = unpacked
		}
		if page, err := io.ReadAll(body); err != nil || !strings.Contains(string(page), "go_goroutines") {
			t.Errorf("%q got %d bytes: %v", accepted, len(page), err)
		}
	}
}
