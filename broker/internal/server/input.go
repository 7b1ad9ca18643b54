package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/ottla-dev/ottla/internal/stepwise"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	// busyBuffer is the size that the buffer of a connection which keeps filling it grows to, so
	// that one read brings many frames. Only a larger frame makes it larger.
	busyBuffer = 256 << 10
	// shrinkAfter is the silence after which a connection gives a grown buffer back.
	shrinkAfter = 2 * time.Second
	// stallTimeout is how long a frame that has begun may take over each progressStep.
	stallTimeout = 30 * time.Second
)

var errStalled = fmt.Errorf("it sent part of a request, and then less than %d KiB in %v",
	progressStep>>10, stallTimeout)

// A frameLimit is the size of the largest frame, with the setting that says so.
type frameLimit struct {
	bytes   int
	setting string
}

// An input cuts a socket's bytes into frames. Its buffer grows with the bytes that arrive, never
// with the size that a frame announces. The smallest buffer is free, so that heartbeats and other
// short requests never wait for memory.
type input struct {
	socket  net.Conn
	limit   frameLimit
	idle    time.Duration
	account *account
	take    func(charge) error // may wait

	buffer     []byte
	huge       stepwise.Mapping // holds a buffer that is too large for the pools
	charged    charge
	start, end int // the bytes not yet handed out
	want       int // the length of the incomplete frame at start, with its prefix
	last       int // likewise, of the latest frame that was handed out
	filled     bool

	stepBegan time.Time // zero until we wait for the rest of a frame
	stepBytes int       // read since then
	deadline  time.Time // of the socket
}

// next returns the next frame without its size, or nil if it has not fully arrived.
func (in *input) next() ([]byte, error) {
	in.want = protocol.SizeLength
	if in.end-in.start < in.want {
		return nil, nil
	}
	size := protocol.Size(in.buffer[in.start:])
	if size < 0 || size > in.limit.bytes {
		return nil, fmt.Errorf("a request announces %d bytes, and %s is %d; "+
			"is the client speaking TLS or another protocol to this port?", size, in.limit.setting, in.limit.bytes)
	}
	in.want += size
	if in.end-in.start < in.want {
		return nil, nil
	}
	in.start, in.last = in.start+in.want, in.want
	in.stepBegan = time.Time{}
	return in.buffer[in.start-size : in.start : in.start], nil
}

// fill reads more bytes, which invalidates the frames handed out. It returns
// os.ErrDeadlineExceeded when the client has been silent for the idle timeout.
func (in *input) fill() error {
	frugal := in.charged.bytes > 0 && in.account.budget.tight(in.charged.share)
	if err := in.makeRoom(frugal); err != nil {
		return err
	}
	now := time.Now()
	if in.end > in.start {
		return in.continueFrame(now, frugal)
	}
	if in.charged.bytes == 0 || in.idle <= shrinkAfter {
		return in.read(len(in.buffer), now, now.Add(in.idle))
	}
	err := in.read(in.reach(in.last), now, now.Add(shrinkAfter))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		in.release()
		return nil
	}
	return err
}

func (in *input) continueFrame(now time.Time, frugal bool) error {
	if in.stepBegan.IsZero() || in.stepBytes >= progressStep {
		in.stepBegan, in.stepBytes = now, 0
	}
	upTo := in.reach(in.want)
	if frugal { // so that the buffer is empty after this frame, and can go back
		upTo = min(upTo, in.start+in.want)
	}
	in.account.start(&in.account.reading, in.stepBegan, clientPatience)
	err := in.read(upTo, now, in.stepBegan.Add(stallTimeout))
	in.account.reading.stop()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errStalled
	}
	return err
}

// reach says how far to read for a frame of the given length. If the buffer has no room for a second
// one like it, most of that would only have to be moved to the front.
func (in *input) reach(length int) int {
	if length > max(len(in.buffer), busyBuffer)/2 {
		return min(len(in.buffer), in.start+length+smallestBuffer)
	}
	return len(in.buffer)
}

// read waits until due for any bytes. To save moving the socket's timer for every request, a
// deadline that is too early stays until it strikes.
func (in *input) read(upTo int, now, due time.Time) error {
	for move := in.deadline.After(due) || !in.deadline.After(now); ; move = true {
		if move {
			in.deadline = due
			_ = in.socket.SetReadDeadline(due) // fails only on a closed socket, as the read then does
		}
		n, err := in.socket.Read(in.buffer[in.end:upTo])
		in.end += n
		in.stepBytes += n
		in.filled = in.end == len(in.buffer)
		if n > 0 {
			return nil
		}
		if move || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

func (in *input) makeRoom(frugal bool) error {
	held := in.end - in.start
	switch {
	case in.buffer == nil, frugal && in.want <= smallestBuffer:
		in.moveTo(smallestBuffer, charge{})
	case held == len(in.buffer):
		return in.grow()
	case in.filled && len(in.buffer) < busyBuffer && in.growForSpeed():
	case held == 0, in.start > 0 && in.start+in.want > len(in.buffer):
		in.start, in.end = 0, stepwise.Copy(in.buffer, in.buffer[in.start:in.end])
	}
	return nil
}

// grow makes room for more of a frame that has filled the buffer.
func (in *input) grow() error {
	size := 4 * len(in.buffer)
	switch {
	case len(in.buffer) >= 1<<largestShift: // in long strides, since none of these buffers is used again
		size = min(8*len(in.buffer), in.want)
	case size > busyBuffer:
		size = bufferSize(min(2*len(in.buffer), in.want))
	}
	c := charge{share: in.account.shareForRequest(in.want), bytes: int64(size)}
	if err := in.take(c); err != nil {
		return err
	}
	in.moveTo(size, c)
	in.stepBegan = time.Time{} // any wait was not the client's doing
	return nil
}

func (in *input) growForSpeed() bool {
	size := min(4*len(in.buffer), busyBuffer)
	c := charge{share: in.account.shareForRequest(in.want), bytes: int64(size)}
	if in.account.budget.tight(c.share) || !in.account.try(c) {
		return false
	}
	in.moveTo(size, c)
	return true
}

// moveTo changes to a buffer that c has paid for.
func (in *input) moveTo(size int, c charge) {
	var buffer []byte
	var huge stepwise.Mapping
	if held := in.buffer[in.start:in.end]; size > 1<<largestShift {
		buffer = huge.Move(held, size)
	} else {
		buffer = stepwise.Append(takeBuffer(size), held)
	}
	in.release()
	in.buffer, in.huge, in.charged, in.end = buffer[:size], huge, c, len(buffer)
}

func (in *input) release() {
	if !in.huge.Free() {
		recycle(in.buffer)
	}
	in.account.give(&in.charged)
	in.buffer, in.start, in.end = nil, 0, 0
}
