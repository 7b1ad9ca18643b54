package harness_test

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func admin(t *testing.T, c *harness.Cluster) *kadm.Client {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
	must(t, err)
	t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func TestNodeKeepsItsDataUntilWiped(t *testing.T) {
	c := harness.Start(t, harness.Options{})
	n := c.Node(1)
	hasTopic := func() bool {
		topics, err := admin(t, c).ListTopics(t.Context())
		must(t, err)
		return topics.Has("kept")
	}
	_, err := admin(t, c).CreateTopic(t.Context(), 1, 1, nil, "kept")
	must(t, err)

	must(t, n.Pause())
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := admin(t, c).ListTopics(ctx); err == nil {
		t.Error("a paused node answered")
	}
	must(t, n.Resume())

	must(t, n.Restart())
	if !hasTopic() {
		t.Error("the topic is gone after a restart")
	}
	if n.Wipe() == nil {
		t.Error("a running node was wiped")
	}
	must(t, n.Kill())
	must(t, n.Wipe())
	must(t, n.Start())
	if hasTopic() {
		t.Error("the topic survived a wipe")
	}
}

func TestAddedBrokerJoinsAndCloseLeavesNothing(t *testing.T) {
	c, err := harness.Launch(harness.Options{})
	must(t, err)
	defer c.Close()
	added, err := c.AddNode(harness.Broker, nil)
	must(t, err)
	pids := []int{c.Node(1).PID(), added.PID()}

	must(t, c.Close())
	for _, pid := range pids {
		if pid == 0 || syscall.Kill(pid, 0) == nil {
			t.Errorf("process %d never ran or is still there", pid)
		}
	}
	if _, err := os.Stat(added.DataDir()); err == nil {
		t.Error("the data directory is still there")
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	_, err := harness.Launch(harness.Options{Settings: map[string]string{"num.partitions": "many"}})
	if err == nil || !strings.Contains(err.Error(), "num.partitions") {
		t.Errorf("got %v, want the node's complaint about num.partitions", err)
	}
}

func TestCloseReportsACrash(t *testing.T) {
	c, err := harness.Launch(harness.Options{})
	must(t, err)
	defer c.Close()
	must(t, syscall.Kill(c.Node(1).PID(), syscall.SIGKILL))
	for c.Node(1).Running() {
		time.Sleep(time.Millisecond)
	}
	if err := c.Close(); err == nil || !strings.Contains(err.Error(), "ended by itself") {
		t.Errorf("got %v, want a report of the crash", err)
	}
}
