package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns the two ends of a connection, of which the first is under test.
func pair(t *testing.T) (net.Conn, *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer listener.Close()
	ours, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	check(t, err)
	theirs, err := listener.AcceptTCP()
	check(t, err)
	t.Cleanup(func() { ours.Close(); theirs.Close() })
	check(t, ours.SetWriteBuffer(64<<10))
	return wrap(ours), theirs
}

func TestBytesArriveWholeInBothDirectionsAtOnce(t *testing.T) {
	ours, theirs := pair(t)
	sent := make([]byte, 5<<20) // more than the kernel's buffers hold
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = io.CopyN(theirs, theirs, int64(len(sent)))
		theirs.Close()
	}()
	written := make(chan int)
	go func() {
		n, _ := ours.Write(sent)
		written <- n
	}()
	echo, err := io.ReadAll(ours)
	if n := <-written; n != len(sent) || err != nil || !bytes.Equal(echo, sent) {
		t.Fatalf("wrote %d of %d bytes, and read %d: %v", n, len(sent), len(echo), err)
	}
}

func TestAConnectionOutlivesItsDeadline(t *testing.T) {
	ours, theirs := pair(t)
	check(t, ours.SetDeadline(time.Now().Add(time.Millisecond)))
	_, readErr := ours.Read(make([]byte, 1))
	_, writeErr := ours.Write(make([]byte, 32<<20))
	for _, err := range []error{readErr, writeErr} {
		// TLS gives up on a connection after any error that is not a timeout.
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	}
	check(t, ours.SetDeadline(time.Time{}))
	_, err := theirs.Write([]byte{7})
	check(t, err)
	if n, err := ours.Read(make([]byte, 2)); n != 1 || err != nil {
		t.Fatalf("read %d bytes: %v", n, err)
	}
}

func TestCloseEndsARead(t *testing.T) {
	ours, _ := pair(t)
	time.AfterFunc(time.Millisecond, func() { ours.Close() })
	if _, err := ours.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("got %v", err)
	}
}

func TestAResetIsReportedAsPackageNetDoes(t *testing.T) {
	ours, theirs := pair(t)
	check(t, errors.Join(theirs.SetLinger(0), theirs.Close()))
	_, err := ours.Read(make([]byte, 1))
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "read" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read: %v", err)
	}
	if _, err := ours.Write([]byte{1}); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("write: %v", err)
	}
}

func TestATransferAllocatesNothing(t *testing.T) {
	ours, theirs := pair(t)
	other, buffer := wrap(theirs), make([]byte, 1)
	allocations := testing.AllocsPerRun(100, func() {
		_, err := ours.Write(buffer)
		check(t, err)
		_, err = other.Read(buffer)
		check(t, err)
	})
	if allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}
