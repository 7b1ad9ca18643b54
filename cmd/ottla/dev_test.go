package main

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// freePorts returns count consecutive addresses, from below the range that the kernel gives to
// outgoing connections, so that they stay free.
func freePorts(t *testing.T, count int) []string {
	t.Helper()
	for range 100 {
		first := "127.0.0.1:" + strconv.Itoa(12000+rand.IntN(4000))
		addresses, err := consecutive("", first, count)
		for _, address := range addresses {
			var listener net.Listener
			listener, err = net.Listen("tcp", address)
			if err != nil {
				break
			}
			listener.Close()
		}
		if err == nil {
			return addresses
		}
	}
	t.Fatal("no free ports")
	return nil
}

func startDev(t *testing.T, dir, first string, brokers int) *process {
	t.Helper()
	return start(t, dir, "dev", "--brokers", strconv.Itoa(brokers), "--listen", first,
		"--metrics-listen", "off", "--override", "num.partitions=2")
}

func TestDevRunsAReplicatedClusterThatSurvivesARestart(t *testing.T) {
	dir, ports := t.TempDir(), freePorts(t, 7)
	p := startDev(t, dir, ports[0], 4)
	if got := p.address(); got != strings.Join(ports[:4], ",") {
		t.Errorf("ready on %s", got)
	}
	if created := fill(t, p.address()); created.ReplicationFactor != 3 || created.NumPartitions != 2 {
		t.Errorf("created %+v", created)
	}
	wantDescribedDefaults(t, p.address())
	p.stop()

	startDev(t, dir, ports[0], 1).failsWith("more brokers than 1")
	p = startDev(t, dir, ports[0], 4)
	wantRecord(t, p.address())
	p.stop()
}

func TestDevStopsEveryBrokerIfOneCannotStart(t *testing.T) {
	ports := freePorts(t, 6)
	busy, err := net.Listen("tcp", ports[1])
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	p := startDev(t, t.TempDir(), ports[0], 3)
	if message := p.await(&p.stderr, "ottla: broker 2: "); !strings.Contains(message, ports[1]) ||
		p.exitCode() != 1 {
		t.Errorf("exit code %d, with %q", p.exitCode(), message)
	}
}

// wantDescribedDefaults checks that a cluster describes the defaults that it applies.
func wantDescribedDefaults(t *testing.T, addresses string) {
	t.Helper()
	client, admin := connect(t, addresses)
	defer client.Close()
	if _, err := admin.CreateTopic(t.Context(), 1, 1, nil, "single"); err != nil {
		t.Fatal(err)
	}
	// Any broker may answer, and only the one that created a topic is sure to know of it yet.
	unknown := func(r kadm.ResourceConfig) bool { return errors.Is(r.Err, kerr.UnknownTopicOrPartition) }
	var topics kadm.ResourceConfigs
	var topicErr error
	for deadline := time.Now().Add(testTimeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		topics, topicErr = admin.DescribeTopicConfigs(t.Context(), "t", "single")
		if !slices.ContainsFunc(topics, unknown) {
			break
		}
	}
	brokers, brokerErr := admin.DescribeBrokerConfigs(t.Context(), 4)
	got := map[string]string{}
	for _, resource := range append(topics, brokers...) {
		for _, c := range resource.Configs {
			if c.Key == "min.insync.replicas" || c.Key == "default.replication.factor" {
				got[resource.Name+" "+c.Key] = c.MaybeValue()
			}
		}
	}
	want := map[string]string{
		"t min.insync.replicas": "2", "single min.insync.replicas": "1",
		"4 min.insync.replicas": "2", "4 default.replication.factor": "3",
	}
	if !maps.Equal(got, want) {
		t.Errorf("described %v: %v, %v", got, topicErr, brokerErr)
	}
}
