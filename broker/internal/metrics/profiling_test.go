package metrics

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestARecordingOutlastsTheServersWriteTimeout(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/{name}", serveProfile)
	server := httptest.NewUnstartedServer(mux)
	server.Config.WriteTimeout = 900 * time.Millisecond
	server.Start()
	defer server.Close()

	resp, err := server.Client().Get(server.URL + "/profile?seconds=1")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || !bytes.HasPrefix(body, []byte("\x1f\x8b")) {
		t.Fatalf("the profile is %.40q, %v", body, err)
	}
}
