package cli_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/brokertest"
	"github.com/ottla-dev/ottla/cmd/internal/cli"
	"github.com/ottla-dev/ottla/protocol"
)

// withFourLeaders gives each broker a partition that it keeps even if it falls silent.
func withFourLeaders(t *testing.T) (shell, *brokertest.Cluster) {
	_, cluster := start(t, brokertest.Nodes(4), byHand(), brokertest.Setting("broker.session.timeout.ms", "600000"))
	sh := shellFor(t, cluster.Node(1).Addr())
	sh.ok("topic create orders -p 4 -r 1")
	awaitOrders(cluster)
	return sh, cluster
}

func TestOneSilentLeaderHidesOnlyItsOwnOffsets(t *testing.T) {
	_, cluster := withFourLeaders(t)
	known := cli.RangeCounter(t, cluster.Node(1).Addr(), "orders", 12*time.Second)
	eventually(t, "every leader to answer", func() bool { return known() == 4 })
	cluster.Node(4).Isolate()
	if n := known(); n != 3 {
		t.Errorf("the offsets of %d partitions are known", n)
	}
}

func TestAnInterruptIsNotTakenForTheClustersFault(t *testing.T) {
	sh, cluster := withFourLeaders(t)
	cluster.Node(4).Isolate()
	for _, line := range []string{"cluster health", "cluster status", "topic describe orders"} {
		job := sh.background(line)
		time.Sleep(300 * time.Millisecond) // it is stuck on broker 4 by then; any earlier moment gives the same
		job.interrupt()
		job.exits(130)
	}
}

func TestAConnectionThatEndsDuringTheLoginIsNoRefusal(t *testing.T) {
	stopping, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer stopping.Close()
	go func() {
		conn, err := stopping.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		size := make([]byte, protocol.SizeLength)
		_, _ = io.ReadFull(conn, size) // a failure here shows in the command's message
		frame := make([]byte, protocol.Size(size))
		_, _ = io.ReadFull(conn, frame)
		header, _, _ := protocol.ParseHeader(frame)
		const flexible = false
		reply := kmsg.NewPtrApiVersionsResponse().AppendTo(protocol.AppendResponseHeader(nil, header, flexible))
		protocol.SetSize(reply, len(reply))
		_, _ = conn.Write(reply)
	}()
	shellFor(t, stopping.Addr().String()).as("alice", "pw").run("cluster health").exits(3, "in the middle of the login")
}
