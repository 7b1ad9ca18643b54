// Package frameworks runs Kafka Connect and MirrorMaker 2, unchanged, against three brokers. They
// are of Kafka 3.9, whose file connectors and MirrorMaker are published as libraries.
package frameworks

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestConnectCopiesAFileThroughWorkerRestarts(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{Nodes: 3})
	p := &pipeline{t: t, in: filepath.Join(t.TempDir(), "in"), out: filepath.Join(t.TempDir(), "out")}
	first, second := newWorker(t, cluster), newWorker(t, cluster)
	first.start()
	second.start()
	p.write()
	first.configure("source", map[string]string{
		"connector.class": "FileStreamSource", "file": p.in, "topic": "lines",
		"topic.creation.default.replication.factor": "3", "topic.creation.default.partitions": "1",
	})
	second.configure("sink", map[string]string{"connector.class": "FileStreamSink", "file": p.out, "topics": "lines"})
	p.awaitCopy()

	t.Log("a worker stops, and the other takes over its task")
	first.Stop()
	p.write()
	if copied := p.awaitCopy(); !slices.Equal(copied, p.lines) {
		t.Fatalf("without a crash, %d lines were copied as %d", len(p.lines), len(copied))
	}

	t.Log("the last worker is killed in the middle of its work, and starts again")
	p.write()
	p.awaitCopy()
	p.write()
	second.Kill()
	p.write()
	second.start()
	p.awaitCopy()

	// A sink may repeat lines after a crash. The source writes in transactions, and may not.
	consumer := drive.Franz(t, cluster, kgo.ConsumeTopics("lines"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	var stored []string
	for ctx := drive.Context(t); !slices.Contains(stored, p.lines[len(p.lines)-1]); {
		fetches := consumer.PollFetches(ctx)
		drive.Must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { stored = append(stored, string(r.Value)) })
	}
	if !slices.Equal(stored, p.lines) {
		t.Errorf("%d lines were stored as %d records", len(p.lines), len(stored))
	}
}

// A pipeline is the file that Connect reads and the one that it writes.
type pipeline struct {
	t       *testing.T
	in, out string
	lines   []string
}

func (p *pipeline) write() {
	var text strings.Builder
	for range 5000 {
		p.lines = append(p.lines, fmt.Sprint("line-", len(p.lines)))
		text.WriteString(p.lines[len(p.lines)-1] + "\n")
	}
	file, err := os.OpenFile(p.in, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	drive.Must(p.t, err)
	_, err = file.WriteString(text.String())
	drive.Must(p.t, err)
	drive.Must(p.t, file.Close())
}

// awaitCopy waits until the output has every line, in order but for repeats, and returns it.
func (p *pipeline) awaitCopy() (copied []string) {
	p.t.Helper()
	drive.Eventually(p.t, func(context.Context) error {
		text, err := os.ReadFile(p.out)
		copied = strings.Fields(string(text))
		next := 0
		for _, line := range copied {
			// A sink that is killed may leave half a line, which the next one continues.
			if next < len(p.lines) && strings.HasSuffix(line, p.lines[next]) {
				next++
			}
		}
		if next < len(p.lines) {
			return fmt.Errorf("the copy has the first %d of %d lines (read error: %w)", next, len(p.lines), err)
		}
		return nil
	})
	return copied
}

// A worker is one process of a Connect cluster.
type worker struct {
	*drive.Program
	t             *testing.T
	url, settings string
}

func newWorker(t *testing.T, cluster *harness.Cluster) *worker {
	url := "http://" + drive.FreeAddr(t)
	return &worker{t: t, url: url, settings: writeSettings(t, `
		bootstrap.servers=`+cluster.Bootstrap()+`
		listeners=`+url+`
		group.id=connect
		config.storage.topic=connect-configs
		offset.storage.topic=connect-offsets
		status.storage.topic=connect-status
		key.converter=org.apache.kafka.connect.storage.StringConverter
		value.converter=org.apache.kafka.connect.storage.StringConverter
		exactly.once.source.support=enabled
		consumer.isolation.level=read_committed
		consumer.session.timeout.ms=10000
		scheduled.rebalance.max.delay.ms=0
		plugin.discovery=service_load`)}
}

func writeSettings(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "settings.properties")
	drive.Must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (w *worker) start() {
	w.Program = drive.Start(w.t, harness.KafkaCommand(w.t.Context(), harness.Kafka39, "connect-distributed", w.settings))
}

// configure creates a connector, once the worker serves.
func (w *worker) configure(name string, settings map[string]string) {
	w.t.Helper()
	body, err := json.Marshal(settings)
	drive.Must(w.t, err)
	drive.Eventually(w.t, func(ctx context.Context) error {
		w.MustBeRunning()
		request, err := http.NewRequestWithContext(ctx, http.MethodPut,
			w.url+"/connectors/"+name+"/config", bytes.NewReader(body))
		drive.Must(w.t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if answer, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("%s: %s", response.Status, answer)
		}
		return nil
	})
}
