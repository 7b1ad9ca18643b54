package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func (f *fixture) awaitReadyz(n *harness.Node) {
	f.t.Helper()
	drive.Eventually(f.t, func(ctx context.Context) error {
		_, err := drive.Scrape(ctx, n, "/readyz")
		return err
	})
}

// A StatefulSet stops the next node as soon as the last one is ready.
func TestARollThatFollowsReadinessKeepsEveryPartitionWritable(t *testing.T) {
	f := start(t, harness.Options{})
	// The throttle gives each node seconds of catching up, as a busy cluster would.
	f.own.CreateTopic(topic, 3, map[string]string{"follower.replication.throttled.replicas": "*"})
	altered, err := f.own.Admin.AlterBrokerConfigs(drive.Context(t),
		[]kadm.AlterConfig{{Name: "follower.replication.throttled.rate", Value: new("2000000")}}, 1, 2, 3)
	f.must(errors.Join(err, altered[0].Err))
	for _, n := range f.Nodes() {
		f.must(n.Stop())
		for range 60 {
			f.own.Produce(&kgo.Record{Topic: topic, Value: make([]byte, 100_000)})
		}
		f.must(n.Start())
		f.awaitReadyz(n)
		described, err := describe(drive.Context(t), n, topic)
		f.must(err)
		for _, p := range described.Partitions {
			if !slices.Contains(p.ISR, n.ID()) {
				t.Fatalf("node %d is ready, and stopping the next would leave one replica of %+v", n.ID(), p)
			}
		}
	}
}

func TestARestartedControllerIsReadyOnlyOnceItHasCaughtUp(t *testing.T) {
	f := start(t, harness.Options{Nodes: 1, Controllers: 3})
	f.own.CreateTopic(topic, 1, nil)
	alone := f.Node(2)
	f.awaitReadyz(alone)
	f.must(f.KillAll())
	f.must(alone.Start())
	for range 20 {
		if page, err := drive.Scrape(drive.Context(t), alone, "/readyz"); err == nil || !strings.Contains(page, "quorum") {
			t.Fatalf("without a quorum, /readyz says %q, %v", page, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
	f.must(f.StartAll())
	f.awaitReadyz(alone)
}
