package node_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// startOnEmptyDisk starts a node with both roles. Node 1 knows no voter but itself.
func startOnEmptyDisk(t *testing.T, network *memnet.Network, id int) (*node.Node, error) {
	host, voters := fmt.Sprintf("192.0.2.%d", id), "1@192.0.2.1:9093"
	if id > 1 {
		voters += ",2@192.0.2.2:9093,3@192.0.2.3:9093"
	}
	cfg, _, err := config.New(map[string]string{
		"node.id": fmt.Sprint(id), "process.roles": "broker,controller", "controller.quorum.voters": voters,
		"listeners":                 fmt.Sprintf("PLAINTEXT://%s:9092,CONTROLLER://%[1]s:9093", host),
		"controller.listener.names": "CONTROLLER", "log.dirs": "/data", "ottla.metrics.listen": "off",
	})
	if err != nil {
		return nil, err
	}
	n, err := node.Start(t.Context(), node.Options{
		Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: vfs.NewMem(1).Mount(),
		Network:   network.Start(netip.MustParseAddr(host)),
		OpenStore: func(string) (controller.Store, error) { return controller.NewMemStore(), nil },
	})
	if err == nil {
		t.Cleanup(n.Abort)
	}
	return n, err
}

func TestAGrownSingleNodeWithAWipedDiskNeverServesWhileAnotherVoterRuns(t *testing.T) {
	for name, stopped := range map[string][]int{"with a leader": {1}, "without one": {1, 2}} {
		t.Run(name, func(t *testing.T) {
			testkit.Bubble(t, func(t *testing.T) {
				network, nodes := memnet.New(1), map[int]*node.Node{}
				for id := 1; id <= 3; id++ {
					var err error
					nodes[id], err = startOnEmptyDisk(t, network, id)
					if err != nil {
						t.Fatal(err)
					}
					time.Sleep(time.Second)
				}
				for _, id := range stopped {
					nodes[id].Abort()
				}
				time.Sleep(10 * time.Second)
				if _, err := startOnEmptyDisk(t, network, 1); !errors.Is(err, controller.ErrSecondCluster) {
					t.Errorf("the start gave %v", err)
				}
			})
		})
	}
}
