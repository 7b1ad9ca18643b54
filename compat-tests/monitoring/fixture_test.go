// Package monitoring checks Ottla's metrics, and the alerts and the dashboard in docs/monitoring,
// with a real Prometheus, promtool and Kafka's own tool for groups.
package monitoring

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// shipped returns the path of a file in docs/monitoring.
func shipped(t *testing.T, name string) string {
	root, err := harness.RepositoryRoot()
	drive.Must(t, err)
	return filepath.Join(root, "docs", "monitoring", name)
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	drive.Must(t, err)
	return string(text)
}

// write puts text in a new file, and returns its path.
func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.yml")
	drive.Must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// awaitPage waits until one of a node's pages is whole and has all the given lines.
func awaitPage(t *testing.T, n *harness.Node, path string, lines ...string) (page string) {
	t.Helper()
	drive.Eventually(t, func(ctx context.Context) (err error) {
		page, err = drive.Scrape(ctx, n, path)
		if err != nil {
			return err
		}
		for _, line := range append(lines, "ottla_scrape_partial 0") {
			if !strings.Contains(page, "\n"+line+"\n") {
				return fmt.Errorf("%s of node %d lacks %s:\n%s", path, n.ID(), line, drive.Tail(page))
			}
		}
		return nil
	})
	return page
}
