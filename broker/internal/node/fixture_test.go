package node_test

import (
	"log/slog"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A lone node runs on a disk and a network in memory, inside a synctest bubble.
type lone struct {
	*node.Node
	t       *testing.T
	config  *config.Config
	disk    *vfs.Mem
	store   controller.Store
	network node.Network
	errors  *strings.Builder // what it has logged as such, to be read once it has stopped
}

func startLone(t *testing.T, more map[string]string) lone {
	t.Helper()
	n := lone{t: t, disk: vfs.NewMem(1), network: memnet.New(1).Start(netip.MustParseAddr("192.0.2.1"))}
	n.errors, n.store = new(strings.Builder), controller.NewMemStore()
	settings := map[string]string{
		"listeners": "PLAINTEXT://192.0.2.1:9092", "log.dirs": "/data", "ottla.metrics.listen": "off",
	}
	maps.Copy(settings, more)
	var err error
	n.config, _, err = config.New(settings)
	n.check(err)
	return n.start()
}

// start returns a new process on the same disk.
func (n lone) start() lone {
	n.t.Helper()
	logger := slog.New(slog.NewTextHandler(n.errors, &slog.HandlerOptions{Level: slog.LevelError}))
	var err error
	n.Node, err = node.Start(n.t.Context(), node.Options{
		Config: n.config, Logger: logger, FS: n.disk.Mount(), Network: n.network,
		OpenStore: func(string) (controller.Store, error) { return n.store, nil },
	})
	n.check(err)
	n.t.Cleanup(n.Abort)
	return n
}

func (n lone) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n lone) ask(req kmsg.Request) kmsg.Response {
	n.t.Helper()
	conn, err := peer.Dialer{Connect: n.network.Dial}.Dial(n.t.Context(), n.Addr())
	n.check(err)
	defer conn.Close()
	resp, err := conn.Request(n.t.Context(), req)
	n.check(err)
	return resp
}

// createTopic asks for a topic's metadata, and lets the node do all that follows.
func (n lone) createTopic(name string) {
	n.t.Helper()
	n.ask(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
	synctest.Wait()
}

// appendTo writes one record to a partition that the node leads.
func (n lone) appendTo(p *replica.Partition) {
	n.t.Helper()
	var builder record.Builder
	builder.Add(time.Now().UnixMilli(), nil, nil)
	_, err := p.Append(builder.Build(), replica.AnyEpoch, replica.AcksAll, time.Now())
	n.check(err)
}
