package server

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	// Below sendfileFrom, copying a range into the reply costs less than a system call of its own.
	sendfileFrom = 32 << 10
	// maxBuffered bounds the replies and the copied records that a connection holds in memory.
	maxBuffered = 1 << 20
	// frugalBuffered takes its place while memory for replies is tight.
	frugalBuffered = 16 << 10
	// freeReplyBytes is what a connection's replies may take without being charged.
	freeReplyBytes = 2 * smallestBuffer
	// keptSplices is the longest list of ranges that is kept for the next reply.
	keptSplices = 1024
)

var (
	errGone      = errors.New("the client has gone")
	errTruncated = errors.New("the log was truncated while its records were being sent")
)

// An Output collects replies until they are flushed: bytes, with file ranges spliced in between.
// Without a sink it only collects.
type Output struct {
	conn     *conn
	sink     *sink
	charged  charge
	building charge // for what the next reply is made from
	buffer   []byte
	splices  []splice
	spliced  int // the total length of splices
	err      error
}

// A splice is a file range that belongs before buffer[at].
type splice struct {
	at      int
	records log.Range
}

// A Frame marks the start of a reply.
type Frame struct{ at, spliced int }

// Begin starts the reply to a request. The body is then appended to Bytes.
func (o *Output) Begin(h protocol.Header, flexible bool) Frame {
	frame := Frame{at: len(o.buffer), spliced: o.spliced}
	o.buffer = protocol.AppendResponseHeader(o.Bytes(), h, flexible)
	return frame
}

// End completes the reply that Begin started, given Bytes with the body appended.
func (o *Output) End(frame Frame, bytes []byte) error {
	defer o.conn.account.give(&o.building)
	if bytes == nil { // kmsg's way of saying so
		o.buffer = o.buffer[:frame.at]
		return errors.New("the reply holds a string that is too long for the request's version")
	}
	o.buffer = bytes
	protocol.SetSize(bytes[frame.at:], len(bytes)-frame.at+o.spliced-frame.spliced)
	o.charge()
	return o.err
}

// charge brings the account up to date with the buffer. A reply that had no room made for it
// cannot wait for memory any more, so it makes later ones wait instead.
func (o *Output) charge() {
	size := int64(cap(o.buffer) + len(o.splices)*int(unsafe.Sizeof(splice{})))
	if o.sink == nil || size <= max(o.charged.bytes, freeReplyBytes) {
		return
	}
	account, old := o.sink.account, o.charged
	o.charged = charge{share: account.shareFor(replyShare), bytes: size}
	account.force(o.charged)
	account.give(&old)
}

// overflows reports whether length is more than the connection should collect.
func (o *Output) overflows(length int) bool {
	return length > maxBuffered || length > frugalBuffered && o.sink.frugal()
}

// Mute keeps the connection from starting another request for d. Replies still leave.
func (o *Output) Mute(d time.Duration) {
	if d > 0 {
		o.conn.mutedUntil.Store(new(time.Now().Add(d)))
	}
}

// Bytes returns the collected bytes, to be appended to and handed back.
func (o *Output) Bytes() []byte {
	if o.buffer == nil {
		o.buffer = takeBuffer(smallestBuffer)
	}
	return o.buffer
}

// SetBytes replaces the collected bytes with an extension of them.
func (o *Output) SetBytes(bytes []byte) { o.buffer = bytes }

// AppendRecords adds a file range to bytes, an extension of Bytes, and takes over its reference.
func (o *Output) AppendRecords(bytes []byte, records log.Range) []byte {
	length := len(bytes) + records.Length
	if records.Length == 0 {
		records.Release()
		return bytes
	}
	if records.Length >= sendfileFrom || o.overflows(length) {
		o.splices = append(o.splices, splice{at: len(bytes), records: records})
		o.spliced += records.Length
		return bytes
	}
	defer records.Release()
	if length > cap(bytes) {
		old := bytes
		bytes = append(takeBuffer(2*length), old...)
		o.buffer = bytes
		recycle(old)
	}
	if err := records.ReadAt(bytes[len(bytes):length], records.Position); err != nil {
		o.err = fmt.Errorf("read records: %w", err)
	} else if !records.Intact() {
		o.err = errTruncated
	}
	return bytes[:length]
}

// Flush writes what has been collected. After one failure nothing more is ever written.
func (o *Output) Flush() error {
	if o.sink == nil {
		return nil // that of an overlapped produce, whose reply must wait for those before it
	}
	if o.err == nil && len(o.buffer) > 0 {
		o.charge()
		o.err = o.write()
		o.sink.account.writing.stop()
	}
	o.discard()
	return o.err
}

func (o *Output) flushIfLarge() error {
	if !o.overflows(len(o.buffer)) && len(o.splices) == 0 {
		return nil
	}
	return o.Flush()
}

func (o *Output) write() error {
	written := 0
	for _, s := range o.splices {
		if err := o.sink.write(o.buffer[written:s.at], true); err != nil {
			return err
		}
		written = s.at
		if err := o.sink.send(s.records); err != nil {
			return err
		}
		// Only followers read what can be truncated, and their replies end in tags: the frame
		// stays incomplete, so they use none of it.
		if !s.records.Intact() {
			return errTruncated
		}
	}
	return o.sink.write(o.buffer[written:], false)
}

func (o *Output) discard() {
	for i := range o.splices {
		o.splices[i].records.Release()
	}
	clear(o.splices)
	if cap(o.splices) > keptSplices {
		o.splices = nil
	}
	recycle(o.buffer)
	o.sink.account.give(&o.charged)
	o.buffer, o.splices, o.spliced = nil, o.splices[:0], 0
}
