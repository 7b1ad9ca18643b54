package node_test

import (
	"log/slog"
	"net/netip"
	"syscall"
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
	"github.com/ottla-dev/ottla/log/vfs"
)

func TestATopicCreatedOnAFullDiskIsServedOnceThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		cfg, _, err := config.New(map[string]string{
			"listeners": "PLAINTEXT://192.0.2.1:9092", "log.dirs": "/data", "ottla.metrics.listen": "off",
		})
		check(err)
		disk, network := vfs.NewMem(1), memnet.New(1).Start(netip.MustParseAddr("192.0.2.1"))
		n, err := node.Start(t.Context(), node.Options{
			Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: disk.Mount(), Network: network,
			OpenStore: func(string) (controller.Store, error) { return controller.NewMemStore(), nil },
		})
		check(err)
		defer n.Abort()
		conn, err := peer.Dialer{Connect: network.Dial}.Dial(t.Context(), n.Addr())
		check(err)
		defer conn.Close()

		disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpMkdir {
				return syscall.ENOSPC
			}
			return nil
		})
		sent, err := conn.Send(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
		check(err)
		_, err = conn.Receive(sent)
		check(err)
		time.Sleep(time.Minute)

		disk.Inject(nil)
		time.Sleep(2 * replica.RetryDelay)
		p, err := n.Replicas().Partition(n.Image().Topic("t"), 0)
		check(err)
		check(p.Writable(replica.AnyEpoch, true))
	})
}
