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
	// busyBuffer is the size to which the buffer grows if reads keep filling it, so that one read can
	// bring many frames. The buffer grows beyond this only for a larger frame.
	busyBuffer = 256 << 10
	// shrinkAfter is how long a connection must be silent before it releases a buffer that has grown.
	shrinkAfter = 2 * time.Second
	// frameStepTimeout is how long a client may take to send each progressStep of a frame that it has
	// begun.
	frameStepTimeout = 30 * time.Second
)

var errFrameTooSlow = fmt.Errorf("it sent part of a request, and then less than %d KiB in %v",
	progressStep>>10, frameStepTimeout)

// A frameLimit is the largest frame size allowed, and the name of its setting for the error message.
type frameLimit struct {
	bytes   int
	setting string
}

// An input splits a socket's bytes into frames. The reader calls next until it returns nil, and then
// fill. Frames point into the buffer, so they are valid only until the next fill.
//
// The buffer grows with the bytes that arrive, never with the size that a frame announces, so a client
// cannot claim memory without sending data. The smallest buffer, of 4 KiB, is not charged to the budget,
// so that heartbeats and other short requests never wait for memory.
type input struct {
	socket  net.Conn
	limit   frameLimit
	idle    time.Duration
	account *account
	acquire func(charge) error // charges a buffer, and may wait

	buffer          []byte
	huge            stepwise.Mapping // holds a buffer that is too large for the pools
	charged         charge           // for buffer
	start, end      int              // buffer[start:end] has been read, but not yet returned by next
	frameLength     int              // of the frame at start, with its size prefix
	lastFrameLength int              // of the last frame that next returned
	filled          bool             // the last read reached the end of the buffer

	stepBegan time.Time // start of the current progressStep; zero unless part of a frame is awaited
	stepBytes int       // read since stepBegan
	deadline  time.Time // the read deadline that is set on the socket
}

// next returns the next frame without its size prefix, or nil if it has not fully arrived.
func (in *input) next() ([]byte, error) {
	in.frameLength = protocol.SizeLength
	if in.end-in.start < in.frameLength {
		return nil, nil
	}
	size := protocol.Size(in.buffer[in.start:])
	if size < 0 || size > in.limit.bytes {
		return nil, fmt.Errorf("a request announces %d bytes, and %s is %d; "+
			"is the client speaking TLS or another protocol to this port?", size, in.limit.setting, in.limit.bytes)
	}
	in.frameLength += size
	if in.end-in.start < in.frameLength {
		return nil, nil
	}
	in.start += in.frameLength
	in.lastFrameLength = in.frameLength
	in.stepBegan = time.Time{}
	return in.buffer[in.start-size : in.start : in.start], nil
}

// fill waits for more bytes, and invalidates the frames that next has returned. It returns
// os.ErrDeadlineExceeded if the client has been silent between frames for the idle timeout, and
// errFrameTooSlow if it is too slow within a frame. It may return nil without having read anything.
func (in *input) fill() error {
	underPressure := in.charged.bytes > 0 && in.account.budget.underPressure(in.charged.share)
	if err := in.makeRoom(underPressure); err != nil {
		return err
	}
	now := time.Now()
	if in.end > in.start {
		return in.continueFrame(now, underPressure)
	}
	if in.charged.bytes == 0 || in.idle <= shrinkAfter {
		return in.read(len(in.buffer), now, now.Add(in.idle))
	}
	// The buffer has grown and is empty. Release it if the client stays silent.
	err := in.read(in.readLimit(in.lastFrameLength), now, now.Add(shrinkAfter))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		in.release()
		return nil
	}
	return err
}

// continueFrame reads more of a frame of which a part has arrived.
func (in *input) continueFrame(now time.Time, underPressure bool) error {
	if in.stepBegan.IsZero() || in.stepBytes >= progressStep {
		in.stepBegan, in.stepBytes = now, 0
	}
	upTo := in.readLimit(in.frameLength)
	// Read no further than this frame, so that the buffer will be empty afterwards and can be released.
	if underPressure {
		upTo = min(upTo, in.start+in.frameLength)
	}
	in.account.setDeadline(&in.account.reading, in.stepBegan, slowClientTimeout)
	err := in.read(upTo, now, in.stepBegan.Add(frameStepTimeout))
	in.account.reading.clear()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errFrameTooSlow
	}
	return err
}

// readLimit returns the index in the buffer up to which to read, given the length of the expected frame.
// If the buffer cannot hold two such frames, the read stops shortly after the first. Whatever it brought
// of the second frame would have to be copied to the front of the buffer.
func (in *input) readLimit(length int) int {
	if length > max(len(in.buffer), busyBuffer)/2 {
		return min(len(in.buffer), in.start+length+smallestBuffer)
	}
	return len(in.buffer)
}

// read reads into buffer[end:upTo], and waits until due for at least one byte. Setting the socket's
// deadline for every request is costly, so a deadline that lies between now and due is left alone. If
// that one expires, read sets the right one and tries again.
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

// makeRoom prepares the buffer for the next read, by shrinking, growing or compacting it.
func (in *input) makeRoom(underPressure bool) error {
	held := in.end - in.start
	switch {
	case in.buffer == nil, underPressure && in.frameLength <= smallestBuffer:
		in.moveTo(smallestBuffer, charge{})
		return nil
	case held == len(in.buffer):
		return in.grow()
	case in.filled && len(in.buffer) < busyBuffer:
		if in.tryGrowForSpeed() {
			return nil
		}
	}
	// Move the incomplete frame to the front if it cannot be completed where it is.
	if held == 0 || in.start > 0 && in.start+in.frameLength > len(in.buffer) {
		in.start, in.end = 0, stepwise.Copy(in.buffer, in.buffer[in.start:in.end])
	}
	return nil
}

// grow enlarges the buffer when a single frame has filled it. It may wait for memory.
func (in *input) grow() error {
	size := 4 * len(in.buffer)
	switch {
	case len(in.buffer) >= 1<<largestShift:
		// Buffers of this size are not pooled, so grow in few, large steps.
		size = min(8*len(in.buffer), in.frameLength)
	case size > busyBuffer:
		size = bufferSize(min(2*len(in.buffer), in.frameLength))
	}
	c := charge{share: in.account.shareForRequest(in.frameLength), bytes: int64(size)}
	if err := in.acquire(c); err != nil {
		return err
	}
	in.moveTo(size, c)
	in.stepBegan = time.Time{} // time spent waiting for memory does not count against the client
	return nil
}

// tryGrowForSpeed enlarges the buffer towards busyBuffer if memory is plentiful. It never waits.
func (in *input) tryGrowForSpeed() bool {
	size := min(4*len(in.buffer), busyBuffer)
	c := charge{share: in.account.shareForRequest(in.frameLength), bytes: int64(size)}
	if in.account.budget.underPressure(c.share) {
		return false
	}
	if !in.account.tryAcquire(c) {
		return false
	}
	in.moveTo(size, c)
	return true
}

// moveTo moves the unread bytes to a new buffer of that size, for which the caller has acquired c.
func (in *input) moveTo(size int, c charge) {
	var buffer []byte
	var huge stepwise.Mapping
	if held := in.buffer[in.start:in.end]; size > 1<<largestShift {
		buffer = huge.Move(held, size)
	} else {
		buffer = stepwise.Append(takeBuffer(size), held)
	}
	in.release()
	in.buffer, in.end = buffer[:size], len(buffer)
	in.huge = huge
	in.charged = c
}

// release frees the buffer and its charge, and drops any unread bytes.
func (in *input) release() {
	wasHuge := in.huge.Free()
	if !wasHuge {
		recycleBuffer(in.buffer)
	}
	in.account.release(&in.charged)
	in.buffer, in.start, in.end = nil, 0, 0
}
