package tools

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func newClusterShell(t *testing.T, options harness.Options) shell {
	t.Parallel()
	options.Nodes = 3
	cluster := harness.Start(t, options)
	return shell{t: t, cluster: cluster, own: drive.Connect(t, cluster)}
}

// prefixed runs a tool that wants the broker's address before its subcommand.
func (s shell) prefixed(tool, line string) string {
	s.t.Helper()
	args := append([]string{tool, "--bootstrap-server", s.cluster.Bootstrap()}, strings.Fields(line)...)
	output, err := harness.RunKafkaTool(drive.Context(s.t), "", args...)
	drive.Must(s.t, err)
	return output
}

// awaitPlace waits until the first partition of orders has the given leader and replicas, in sync.
func (s shell) awaitPlace(leader int32, replicas ...int32) {
	s.t.Helper()
	drive.Eventually(s.t, func(ctx context.Context) error {
		topics, err := s.own.Admin.ListTopics(ctx, "orders")
		p := topics["orders"].Partitions[0]
		if err == nil && (p.Leader != leader || !slices.Equal(p.Replicas, replicas) || len(p.ISR) != len(replicas)) {
			err = fmt.Errorf("the partition is %+v, want leader %d of %v", p, leader, replicas)
		}
		return err
	})
}

// plan writes a reassignment of the first partition of orders, and returns the flag that names it.
func (s shell) plan(replicas string) string {
	path := filepath.Join(s.t.TempDir(), "plan.json")
	drive.Must(s.t, os.WriteFile(path, fmt.Appendf(nil,
		`{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[%s]}]}`, replicas), 0o644))
	return " --reassignment-json-file " + path
}

func TestLeaderElection(t *testing.T) {
	s := newClusterShell(t, harness.Options{Settings: map[string]string{"auto.leader.rebalance.enable": "false"}})
	s.run("topics --create --topic orders --replica-assignment 3:1:2")
	s.awaitPlace(3, 3, 1, 2)
	drive.Must(t, s.cluster.Node(3).Restart())
	s.awaitPlace(1, 3, 1, 2)
	s.want("leader-election --election-type preferred --all-topic-partitions",
		`^Successfully completed leader election \(PREFERRED\) for partitions orders-0`)
	s.awaitPlace(3, 3, 1, 2)
}

func TestReassignPartitionsWithAThrottle(t *testing.T) {
	const size, slow, fast = 24 << 20, 100 << 10, 4 << 20
	s := newClusterShell(t, harness.Options{})
	s.run("topics --create --topic orders --replica-assignment 1")
	var records []*kgo.Record
	for range size >> 16 {
		records = append(records, &kgo.Record{Topic: "orders", Value: make([]byte, 1<<16)})
	}
	s.own.Produce(records...)

	// At this rate the move would take four minutes.
	move := s.plan("2,3")
	s.want(fmt.Sprint("reassign-partitions --execute --throttle ", slow, move),
		"throttle limit was set to 102400 B/s", "^Successfully started partition reassignment for orders-0")
	s.want("reassign-partitions --list", `^orders-0: replicas: 2,3,1\. adding: 2,3\. removing: 1\.`)
	s.want("reassign-partitions --cancel"+move, "^Successfully cancelled partition reassignment for: orders-0")
	s.awaitPlace(1, 1)

	began := time.Now()
	s.run(fmt.Sprint("reassign-partitions --execute --throttle ", fast, move))
	s.awaitPlace(2, 2, 3)
	if took, least := time.Since(began), 2*size/fast*time.Second*2/3; took < least {
		t.Errorf("two copies took %v, and the throttle allows no less than %v", took, least)
	}
	s.want("reassign-partitions --verify"+move,
		"^Reassignment of partition orders-0 is completed", "^Clearing broker-level throttles")
	read := 0
	s.own.Scan("orders", func(*kgo.Record) { read++ })
	if read != len(records) {
		t.Errorf("%d of %d records were moved", read, len(records))
	}
}

// Kafka's quorum would have to be formatted as dynamic, and it has other features.
func TestMetadataQuorumFeaturesAndUnregistering(t *testing.T) {
	s := newClusterShell(t, harness.Options{Product: harness.Ottla})
	newcomer, err := s.cluster.AddNode(harness.Combined, map[string]string{
		"controller.quorum.voters": "", "controller.quorum.bootstrap.servers": s.cluster.Node(1).ControllerAddr(),
	})
	drive.Must(t, err)
	s.match(s.prefixed("metadata-quorum", "describe --status"), `^LeaderId: [123]$`,
		`^CurrentVoters: .*"id": 1.*"id": 2.*"id": 3.*CONTROLLER://`+s.cluster.Node(3).ControllerAddr(),
		`^CurrentObservers: \[{"id": 4`)
	s.match(s.prefixed("metadata-quorum", "--command-config "+newcomer.ConfigFile()+" add-controller"), "^Added controller 4")

	replication, err := harness.RunKafkaTool(drive.Context(t), "", "metadata-quorum",
		"--bootstrap-controller", newcomer.ControllerAddr(), "describe", "--replication")
	drive.Must(t, err)
	s.match(replication, `^4 .*Follower`, `^1 \S{22} .*(Leader|Follower)`)
	directory := regexp.MustCompile(`(?m)^1\s+(\S{22})`).FindStringSubmatch(replication)[1]
	s.match(s.prefixed("metadata-quorum", "remove-controller --unregister --controller-id 1 --controller-directory-id "+directory),
		"^Removed .*controller 1")

	drive.Must(t, s.cluster.Node(1).Stop())
	s.want("cluster list-endpoints --include-fenced-brokers", `^1 .* fenced`, `^4 .* unfenced`)
	s.want("cluster unregister --id 1", "^Broker 1 is no longer registered")
	s.want("cluster list-endpoints --include-fenced-brokers", `\AID .*\n2 .*\n3 .*\n4 .*\n\z`)

	s.match(s.prefixed("features", "describe"), `^Feature: ottla.version .*FinalizedVersionLevel: 2 `)
	s.match(s.prefixed("features", "upgrade --feature ottla.version=2"), "^ottla.version was upgraded to 2")

	// Voters 2, 3 and 4 are left, so any one of them can fail.
	drive.Must(t, s.cluster.Node(2).Kill())
	_, err = s.own.Admin.CreateTopic(drive.Context(t), 1, 2, nil, "after")
	drive.Must(t, err)
}
