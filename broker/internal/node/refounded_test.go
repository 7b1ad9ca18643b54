package node_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// Container setups name the cluster id, so controllers that lose their disks found it again.
func TestAQuorumThatWasFoundedAgainDeletesNoBrokersLogs(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		network := memnet.New(1)
		start := func(id int32, role, listener string, disk *vfs.Mem, store controller.Store) (*node.Node, error) {
			cfg, _, err := config.New(map[string]string{
				"node.id": fmt.Sprint(id), "process.roles": role, "listeners": listener,
				"controller.listener.names": "CONTROLLER", "controller.quorum.voters": "1@192.0.2.1:9093",
				"ottla.cluster.id": "fixed", "log.dirs": "/data", "ottla.metrics.listen": "off",
			})
			if err != nil {
				t.Fatal(err)
			}
			n, err := node.Start(t.Context(), node.Options{
				Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: disk.Mount(), Network: network.Start(trioAddress(id)),
				OpenStore: func(string) (controller.Store, error) { return store, nil },
			})
			if err == nil {
				t.Cleanup(n.Abort)
			}
			return n, err
		}
		must := func(n *node.Node, err error) *node.Node {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			return n
		}
		startController := func(store controller.Store) *node.Node {
			return must(start(1, "controller", "CONTROLLER://192.0.2.1:9093", vfs.NewMem(1), store))
		}
		disk, original := vfs.NewMem(2), controller.NewMemStore()
		startBroker := func() (*node.Node, error) { return start(2, "broker", "PLAINTEXT://192.0.2.2:9092", disk, nil) }

		first, broker := startController(original), must(startBroker())
		c := &trio{t: t, client: peer.Dialer{Connect: network.Start(trioAddress(100)).Dial}}
		c.ask(2, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: "orders", NumPartitions: 2, ReplicationFactor: 1},
		}})
		broker.Abort()
		first.Abort()

		second := startController(controller.NewMemStore())
		if n, err := startBroker(); err == nil {
			t.Fatalf("the broker joined the second quorum, and has %d of its 2 logs", len(n.Replicas().Logs().Logs()))
		} else if !strings.Contains(err.Error(), "nor any of its 1 topics") {
			t.Fatal(err)
		}
		second.Abort()

		// A broker that was only unregistered is a stranger too, but its topics are not.
		startController(original)
		must(start(3, "broker", "PLAINTEXT://192.0.2.3:9092", vfs.NewMem(3), nil))
		if resp := c.ask(3, &kmsg.UnregisterBrokerRequest{BrokerID: 2}).(*kmsg.UnregisterBrokerResponse); resp.ErrorCode != 0 {
			t.Fatalf("%+v", resp)
		}
		must(startBroker())
	})
}
