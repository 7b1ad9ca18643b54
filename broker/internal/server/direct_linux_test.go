package server

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// If the timeout were treated as a failure of sendfile, the fallback copy would wait for the client
// again.
func TestSendfileSaysThatTheClientStoppedReading(t *testing.T) {
	l, _ := logOf(t, vfs.OS(), 8<<20)
	records := must(l.Read(0, 1, log.ToEnd, log.AtLeastOneBatch))
	defer records.Release()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	// Nobody accepts this connection, or reads from it.
	conn := must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	defer conn.Close()
	if err := errors.Join(conn.SetWriteBuffer(4096), conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond))); err != nil {
		t.Fatal(err)
	}
	if sent, timedOut := newDirectSocket(conn, func() {}).sendfile(records); sent == records.Length || !timedOut {
		t.Errorf("it sent %d bytes; timed out: %t", sent, timedOut)
	}
}
