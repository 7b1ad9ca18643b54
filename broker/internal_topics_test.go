package broker_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheLogSaysOnceWhyGroupsHaveNoCoordinator(t *testing.T) {
	output, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	defer output.Close()
	opts := options(t, map[string]string{"offsets.topic.replication.factor": "3"})
	opts.Logger = slog.New(slog.NewTextHandler(output, nil))
	b := start(t, opts)
	seed := connect(t, b.Addr()).SeedBrokers()[0]
	for range 3 {
		_, err := seed.Request(within(t), &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"group"}})
		check(t, err)
	}
	check(t, b.Close())
	text, err := os.ReadFile(output.Name())
	check(t, err)
	if n := strings.Count(string(text), "replication factor of 3 cannot be reached"); n != 1 {
		t.Fatalf("the cause is logged %d times:\n%s", n, text)
	}
}
