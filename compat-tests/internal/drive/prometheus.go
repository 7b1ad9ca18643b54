package drive

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"
)

// A Prometheus is a real server, which runs until the test ends.
type Prometheus struct {
	address string
	server  *Program
}

// StartPrometheus starts a server with the given prometheus.yml.
func StartPrometheus(t testing.TB, settings string) *Prometheus {
	address, dir := FreeAddr(t), t.TempDir()
	file := filepath.Join(dir, "prometheus.yml")
	Must(t, os.WriteFile(file, []byte(settings), 0o644))
	return &Prometheus{address: address, server: Start(t, Pinned("prometheus", "--config.file="+file,
		"--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address))}
}

// Await waits until a query yields a sample. A comparison does so only if it is true.
func (p *Prometheus) Await(t testing.TB, query string) {
	t.Helper()
	Eventually(t, func(ctx context.Context) error {
		p.server.MustBeRunning()
		series, err := p.count(ctx, query)
		if err == nil && series == 0 {
			return fmt.Errorf("nothing in Prometheus matches %s", query)
		}
		return err
	})
}

// count returns how many series a query yields now.
func (p *Prometheus) count(ctx context.Context, query string) (int, error) {
	address := "http://" + p.address + "/api/v1/query?query=" + url.QueryEscape(query)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return 0, fmt.Errorf("read the answer of Prometheus: %w", err)
	}
	if answer.Error != "" {
		return 0, fmt.Errorf("%s: %s", query, answer.Error)
	}
	return len(answer.Data.Result), nil
}
