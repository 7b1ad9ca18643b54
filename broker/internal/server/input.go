package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/ottla-dev/ottla/protocol"
)

const (
	// busyBuffer is the size that the buffer of a connection which keeps filling it grows to, so
	// that one read brings many frames. Only a larger frame makes it larger.
	busyBuffer = 256 << 10
	// shrinkAfter is the silence after which a connection gives a grown buffer back.
	shrinkAfter = 2 * time.Second
)

// An input cuts a socket's bytes into frames. Its buffer grows with the bytes that arrive, never
// with the size that a frame announces.
type input struct {
	socket   net.Conn
	maxFrame int
	idle     time.Duration

	buffer     []byte
	start, end int // the bytes not yet handed out
	want       int // the length of the incomplete frame at start, with its prefix
	filled     bool
	deadline   deadline
}

// next returns the next frame without its size, or nil if it has not fully arrived.
func (in *input) next() ([]byte, error) {
	in.want = protocol.SizeLength
	if in.end-in.start < in.want {
		return nil, nil
	}
	size := protocol.Size(in.buffer[in.start:])
	if size < 0 || size > in.maxFrame {
		return nil, fmt.Errorf("a request announces %d bytes, and socket.request.max.bytes is %d; "+
			"is the client speaking TLS or another protocol to this port?", size, in.maxFrame)
	}
	if in.want += size; in.end-in.start < in.want {
		return nil, nil
	}
	in.start += in.want
	return in.buffer[in.start-size : in.start : in.start], nil
}

// fill reads more bytes, which invalidates the frames handed out. It returns
// os.ErrDeadlineExceeded when the client has been silent for the idle timeout.
func (in *input) fill() error {
	in.makeRoom()
	timeout := in.idle
	shrinkable := in.end == 0 && len(in.buffer) > smallestBuffer && shrinkAfter < in.idle
	if shrinkable {
		timeout = shrinkAfter
	}
	if at, moved := in.deadline.extend(timeout); moved {
		_ = in.socket.SetReadDeadline(at) // fails only on a closed socket, as the read then does
	}
	n, err := in.socket.Read(in.buffer[in.end:])
	in.end += n
	in.filled = in.end == len(in.buffer)
	if shrinkable && errors.Is(err, os.ErrDeadlineExceeded) {
		in.release()
		return nil
	}
	if n > 0 {
		return nil
	}
	return err
}

func (in *input) makeRoom() {
	held := in.buffer[in.start:in.end]
	switch {
	case in.buffer == nil:
		in.moveTo(takeBuffer(smallestBuffer), held)
	case len(held) == len(in.buffer), in.filled && len(in.buffer) < busyBuffer:
		old := in.buffer
		in.moveTo(takeBuffer(min(4*len(old), max(in.want, busyBuffer))), held)
		recycle(old)
	case len(held) == 0, in.start > 0 && in.start+in.want > len(in.buffer):
		in.moveTo(in.buffer, held)
	}
}

func (in *input) moveTo(buffer, held []byte) {
	in.buffer = buffer[:cap(buffer)]
	in.start, in.end = 0, copy(in.buffer, held)
}

func (in *input) release() {
	recycle(in.buffer)
	in.buffer, in.start, in.end = nil, 0, 0
}

// A deadline saves moving a socket's timer for every request: it is set a little late, and left
// alone while it stays in that margin.
type deadline struct{ at time.Time }

// extend reports where the deadline must be for it to lie timeout ahead, and whether it moved.
func (d *deadline) extend(timeout time.Duration) (time.Time, bool) {
	margin := min(timeout/8, time.Minute)
	if left := time.Until(d.at); left >= timeout && left-timeout <= margin {
		return d.at, false
	}
	d.at = time.Now().Add(timeout).Add(margin)
	return d.at, true
}
