package drive

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// Scrape returns a page of a node's metrics listener.
func Scrape(ctx context.Context, n *harness.Node, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.MetricsAddr()+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s of node %d: %s: %s", path, n.ID(), response.Status, page)
	}
	return string(page), err
}
