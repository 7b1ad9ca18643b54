package server

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// Taking that for a fault of sendfile would give the client the same time again, for a copy.
func TestSendfileSaysThatTheClientStoppedReading(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const size = 256 << 20 // of a hole, and more than a socket holds
	file, err := vfs.OS().OpenFile(filepath.Join(t.TempDir(), "log"), os.O_RDWR|os.O_CREATE)
	check(err)
	defer file.Close()
	check(file.Truncate(size))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String()) // which nobody accepts, or reads
	check(err)
	defer conn.Close()
	check(conn.SetWriteDeadline(time.Now().Add(50 * time.Millisecond)))
	if sent, timedOut := newDirectSocket(conn, func() {}).sendfile(file, 0, size); sent == size || !timedOut {
		t.Errorf("it sent %d bytes; timed out: %t", sent, timedOut)
	}
}
