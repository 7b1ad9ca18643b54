package node_test

import (
	"log/slog"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/log/vfs"
)

func TestASecondStopWaitsForTheFirstWhileTimePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, _, err := config.New(map[string]string{
			"listeners": "PLAINTEXT://192.0.2.1:9092", "log.dirs": "/data", "ottla.metrics.listen": "off",
		})
		if err != nil {
			t.Fatal(err)
		}
		disk := vfs.NewMem(1)
		n, err := node.Start(t.Context(), node.Options{
			Config:    cfg,
			Logger:    slog.New(slog.DiscardHandler),
			FS:        disk.Mount(),
			Network:   memnet.New(1).Start(netip.MustParseAddr("192.0.2.1")),
			OpenStore: func(string) (controller.Store, error) { return controller.NewMemStore(), nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		disk.Inject(func(vfs.Op, string) error {
			time.Sleep(time.Second)
			return nil
		})
		closed := make(chan error)
		go func() { closed <- n.Close() }()
		synctest.Wait()

		n.Abort()
		select {
		case <-n.Done():
		default:
			t.Error("Abort returned while the node was still stopping")
		}
		if err := <-closed; err != nil {
			t.Error(err)
		}
	})
}
