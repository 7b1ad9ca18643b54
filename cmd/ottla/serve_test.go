package main

import (
	"context"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/internal/testkit"
)

// anyPort keeps a node away from the default ports.
func anyPort(args ...string) []string {
	return append(args, "--listen", "127.0.0.1:0", "--metrics-listen", "off")
}

func connect(t *testing.T, addresses string) (*kgo.Client, *kadm.Client) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(addresses, ",")...),
		kgo.DefaultProduceTopic("t"), kgo.RecordDeliveryTimeout(testTimeout))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client, kadm.NewClient(client)
}

// fill creates the topic t with the cluster's defaults, and writes one record to it.
func fill(t *testing.T, addresses string) kadm.CreateTopicResponse {
	t.Helper()
	client, admin := connect(t, addresses)
	defer client.Close()
	created, err := admin.CreateTopic(t.Context(), -1, -1, nil, "t")
	if err != nil {
		t.Fatal(err)
	}
	if err := client.ProduceSync(t.Context(), kgo.StringRecord("kept")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	return created
}

// wantRecord reads back what fill wrote.
func wantRecord(t *testing.T, addresses string) {
	t.Helper()
	client, _ := connect(t, addresses)
	defer client.Close()
	client.AddConsumeTopics("t")
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	fetches := client.PollFetches(ctx)
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "kept" {
		t.Errorf("read %v, %v", records, fetches.Err())
	}
}

func TestServesUntilASignalAndKeepsItsData(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "server.properties"), "num.partitions=2\nlog.retension.hours=1\n")
	first := start(t, dir, anyPort("KAFKA_NUM_PARTITIONS=3", "server.properties")...)
	address := first.address()
	if created := fill(t, address); created.NumPartitions != 3 {
		t.Errorf("the topic has %d partitions", created.NumPartitions)
	}
	if out := first.stop(); out != "Ottla is ready on "+address+"\n" {
		t.Errorf("standard output is %q", out)
	}
	if logs := first.stderr.String(); strings.Count(logs, "did you mean log.retention.hours?") != 1 {
		t.Errorf("want one warning about the misspelt name:\n%s", logs)
	}

	second := start(t, t.TempDir(), anyPort("serve", "--data-dir", filepath.Join(dir, "data"))...)
	wantRecord(t, second.address())
	second.signal(syscall.SIGINT)
	second.succeeds()
}

func TestABusyPortChangesNothing(t *testing.T) {
	dir, busy := t.TempDir(), occupy(t)
	start(t, dir, "--listen", busy, "--metrics-listen", "off").failsWith(busy, "in use")
	start(t, dir, "--listen", "127.0.0.1:0", "--metrics-listen", busy).failsWith(busy, "in use")
	if files := contents(t, dir); len(files) != 1 {
		t.Errorf("files were left behind: %q", slices.Sorted(maps.Keys(files)))
	}
}

func TestABusyDefaultMetricsPortOnlyWarns(t *testing.T) {
	// If something else holds the port, it is just as busy.
	if listener, err := net.Listen("tcp", "127.0.0.1:9644"); err == nil {
		defer listener.Close()
	}
	p := start(t, t.TempDir(), "--listen", "127.0.0.1:0", "--log-level", "warn")
	fill(t, p.address())
	p.await(&p.stderr, "127.0.0.1:9644")
	p.stop()
}

func TestALockedDirectoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	owner := start(t, dir, anyPort()...)
	fill(t, owner.address())
	start(t, dir, anyPort()...).failsWith("data", "locked by another broker")
	start(t, dir, "recover-quorum", "--apply").failsWith("data", "locked by another broker")
	wantRecord(t, owner.address())
	owner.stop()
}

func TestKafkasDirectoryIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "data/meta.properties"),
		"version=1\nnode.id=1\ncluster.id=5L6g3nShT-eMCtK--X86sw\ndirectory.id=J8aAPcfLQt2bqs1JT_rMgQ\n")
	writeFile(t, filepath.Join(dir, "data/__cluster_metadata-0/00000000000000000000.log"), "metadata")
	writeFile(t, filepath.Join(dir, "data/orders-0/00000000000000000000.log"), "records")
	before := contents(t, dir)
	start(t, dir, anyPort()...).failsWith("Kafka")
	if after := contents(t, dir); !maps.Equal(before, after) {
		t.Errorf("the directory changed from %q to %q", before, after)
	}
}

func TestASignalEndsTheWaitForAQuorum(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	p := start(t, t.TempDir(), anyPort("KAFKA_NODE_ID=2",
		"KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS="+silent.Addr().String())...)
	go func() {
		<-p.exited
		silent.Close()
	}()
	conn, err := silent.Accept()
	if err != nil {
		t.Fatalf("%v\n%s", err, &p.stderr)
	}
	defer conn.Close()
	if out := p.stop(); out != "" {
		t.Errorf("without a quorum it printed %q", out)
	}
}

func TestASecondSignalExitsAtOnce(t *testing.T) {
	// Reading its settings from a pipe that stays open, the process cannot act on the first.
	dir := t.TempDir()
	path := filepath.Join(dir, "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	p := start(t, dir, anyPort(path)...)
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0) // returns once ottla has opened it
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	for p.cmd.Process.Signal(syscall.SIGINT) == nil {
		time.Sleep(duplicateWindow / 4)
	}
	p.failsWith("second signal")
}

func TestASignalThatArrivesTwiceCountsOnce(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		signals := make(chan os.Signal, 2)
		stopped, forced := false, false
		go func() {
			awaitSecondSignal(signals, func() { stopped = true })
			forced = true
		}()
		signals <- syscall.SIGTERM
		signals <- syscall.SIGTERM
		synctest.Wait()
		if !stopped || forced {
			t.Fatalf("after an echo: stopped %v, forced %v", stopped, forced)
		}
		time.Sleep(time.Second)
		signals <- syscall.SIGINT
		synctest.Wait()
		if !forced {
			t.Error("a later signal did not force the exit")
		}
	})
}
