package transactions

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestStreamsCountsExactlyWhileInstancesAndBrokersAreKilled(t *testing.T) {
	state, start := t.TempDir(), time.Now().Add(-3*time.Hour)
	p := newPipeline(t, func(i int) (*kgo.Record, string) {
		word, at := fmt.Sprint("word-", i%13), start.Add(time.Duration(i)*100*time.Millisecond)
		return &kgo.Record{Key: fmt.Append(nil, "reader-", i%17), Value: []byte(word), Timestamp: at},
			fmt.Sprint(word, "@", at.Truncate(time.Minute).UnixMilli())
	})
	launch := func(name string) {
		cmd := harness.KafkaCommand(t.Context(), harness.Kafka44,
			"apps/Counter.java", p.cluster.Bootstrap(), filepath.Join(state, name))
		// RocksDB unpacks its library there, and a killed JVM leaves that behind.
		cmd.Env = append(cmd.Environ(), "ROCKSDB_SHAREDLIB_DIR="+t.TempDir())
		p.apps[name] = drive.Start(t, cmd)
	}
	kill := func(name string) {
		drive.Eventually(t, func(ctx context.Context) error {
			open, err := p.own.Admin.ListTransactions(ctx, nil, []string{"Ongoing"})
			if len(open) < len(p.apps) {
				return errors.Join(err, fmt.Errorf("the open transactions are %v", open))
			}
			return nil
		})
		t.Logf("the %s instance is killed", name)
		p.apps[name].Kill()
		delete(p.apps, name)
	}
	awaitRunning := func() {
		drive.Eventually(t, func(context.Context) error {
			for name, app := range p.apps {
				app.MustBeRunning()
				if !strings.HasSuffix(app.Stdout(), "RUNNING\n") {
					return fmt.Errorf("the %s instance has been %q", name, app.Stdout())
				}
			}
			return nil
		})
		p.catchUp()
	}

	launch("first")
	launch("second")
	awaitRunning()

	// Nothing fences its transaction, which has to time out.
	kill("first")
	p.catchUp()

	// Each comes back to a store that is ahead of its changelog.
	kill("second")
	launch("first")
	launch("second")
	awaitRunning()

	p.killBrokers()
	p.finish()

	topics, err := p.own.Admin.ListTopics(drive.Context(t))
	drive.Must(t, err)
	for _, kind := range []string{"-repartition", "-changelog"} {
		if names := strings.Join(topics.Names(), " "); !strings.Contains(names, kind) {
			t.Errorf("there is no %s topic among %s", kind, names)
		}
	}
}
