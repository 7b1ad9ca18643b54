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
	// minSendfileBytes is the shortest file range that is sent by sendfile. Copying a shorter one into
	// the reply costs less than a system call of its own.
	minSendfileBytes = 32 << 10
	// maxBuffered bounds the replies and the copied records that a connection holds in memory.
	maxBuffered = 1 << 20
	// maxBufferedUnderPressure replaces maxBuffered while the share for replies is under pressure.
	maxBufferedUnderPressure = 16 << 10
	// unchargedReplyBytes is how much a connection's collected replies may take without a charge.
	unchargedReplyBytes = 2 * smallestBuffer
	// maxReusedSplices is the capacity above which the list of splices is not reused after a flush.
	maxReusedSplices = 1024
)

var (
	errClientGone = errors.New("the client has gone")
	errTruncated  = errors.New("the log was truncated while its records were being sent")
)

// An Output collects the replies of a connection until they are flushed. It holds encoded bytes, and
// between them references to ranges of segment files, much like Kafka's MultiRecordsSend.
//
// To write a reply, call Begin, append the body to the slice that Bytes returns, and pass the result to
// End. Use AppendRecords for the records in the body. An Output is used by one goroutine at a time: see
// conn.
type Output struct {
	conn     *conn
	sink     *sink  // nil for the temporary Output of a pipelined produce, which only collects
	charged  charge // for buffer and splices
	building charge // made by Client.ChargeBuild for the next reply
	buffer   []byte
	splices  []splice
	spliced  int   // the total length of splices
	err      error // the first failure, after which nothing is written
}

// A splice is a file range that is sent just before buffer[at].
type splice struct {
	at      int
	records log.Range
}

// A ReplyStart records where a reply begins in an Output, so that End can fill in its size.
type ReplyStart struct{ at, spliced int }

// Begin starts the reply to the request with header h. flexible says whether the request's version is
// flexible.
func (o *Output) Begin(h protocol.Header, flexible bool) ReplyStart {
	frame := ReplyStart{at: len(o.buffer), spliced: o.spliced}
	o.buffer = protocol.AppendResponseHeader(o.Bytes(), h, flexible)
	return frame
}

// End completes the reply that Begin started. bytes is the result of Bytes with the body appended.
func (o *Output) End(frame ReplyStart, bytes []byte) error {
	defer o.conn.account.release(&o.building)
	if bytes == nil { // kmsg's encoders return nil for a string that does not fit
		o.buffer = o.buffer[:frame.at]
		return errors.New("the reply holds a string that is too long for the request's version")
	}
	o.buffer = bytes
	protocol.SetSize(bytes[frame.at:], len(bytes)-frame.at+o.spliced-frame.spliced)
	o.updateCharge()
	return o.err
}

// updateCharge raises the charge to what the buffer and the splices now take. The memory is allocated
// already, so the charge is forced, even beyond the share's limit. Later replies then wait for it.
func (o *Output) updateCharge() {
	size := int64(cap(o.buffer) + len(o.splices)*int(unsafe.Sizeof(splice{})))
	if o.sink == nil || size <= max(o.charged.bytes, unchargedReplyBytes) {
		return
	}
	account, old := o.sink.account, o.charged
	o.charged = charge{share: account.shareFor(replyShare), bytes: size}
	account.forceAcquire(o.charged)
	account.release(&old)
}

// overflows reports whether length is more bytes than the connection should buffer.
func (o *Output) overflows(length int) bool {
	return length > maxBuffered || length > maxBufferedUnderPressure && o.sink.underPressure()
}

// Mute keeps the connection from starting another request for d, as Kafka mutes a throttled channel.
// Replies are still sent.
func (o *Output) Mute(d time.Duration) {
	if d > 0 {
		o.conn.mutedUntil.Store(new(time.Now().Add(d)))
	}
}

// Bytes returns the collected bytes. The caller appends to them, and passes the result to End or
// SetBytes.
func (o *Output) Bytes() []byte {
	if o.buffer == nil {
		o.buffer = takeBuffer(smallestBuffer)
	}
	return o.buffer
}

// SetBytes stores the result of appending to Bytes. It is for a reply that the caller has framed itself.
func (o *Output) SetBytes(bytes []byte) { o.buffer = bytes }

// AppendRecords adds the records of a file range to the reply in bytes, which began as the result of
// Bytes. A short range is copied now, and a long one is sent from its file during Flush. Either way the
// Output releases the range. A failure to read is returned by End.
func (o *Output) AppendRecords(bytes []byte, records log.Range) []byte {
	length := len(bytes) + records.Length
	if records.Length == 0 {
		records.Release()
		return bytes
	}
	if records.Length >= minSendfileBytes || o.overflows(length) {
		o.splices = append(o.splices, splice{at: len(bytes), records: records})
		o.spliced += records.Length
		return bytes
	}
	defer records.Release()
	if length > cap(bytes) {
		old := bytes
		bytes = append(takeBuffer(2*length), old...)
		o.buffer = bytes
		recycleBuffer(old)
	}
	if err := records.ReadAt(bytes[len(bytes):length], records.Position); err != nil {
		o.err = fmt.Errorf("read records: %w", err)
	} else if !records.Intact() {
		o.err = errTruncated
	}
	return bytes[:length]
}

// Flush writes the collected replies to the socket. After one failure nothing more is ever written.
func (o *Output) Flush() error {
	if o.sink == nil {
		return nil // the reply of a pipelined produce must wait for the earlier ones
	}
	if o.err == nil && len(o.buffer) > 0 {
		o.updateCharge()
		o.err = o.write()
		o.sink.account.writing.clear()
	}
	o.discard()
	return o.err
}

// flushIfLarge flushes if the collected replies are large or refer to files. Short ones wait for the
// next.
func (o *Output) flushIfLarge() error {
	if !o.overflows(len(o.buffer)) && len(o.splices) == 0 {
		return nil
	}
	return o.Flush()
}

func (o *Output) write() error {
	written := 0
	for _, s := range o.splices {
		if err := o.sink.write(o.buffer[written:s.at], moreFollows); err != nil {
			return err
		}
		written = s.at
		if err := o.sink.writeRange(s.records); err != nil {
			return err
		}
		// If the log was truncated meanwhile, the bytes just sent may be wrong. Only followers read
		// records that can be truncated, and their replies always have tagged fields after the records.
		// Stopping here therefore leaves the frame incomplete, and the follower discards all of it.
		if !s.records.Intact() {
			return errTruncated
		}
	}
	return o.sink.write(o.buffer[written:], sendNow)
}

// discard drops what has been collected, and releases its buffer, file ranges and charge.
func (o *Output) discard() {
	for i := range o.splices {
		o.splices[i].records.Release()
	}
	clear(o.splices)
	if cap(o.splices) > maxReusedSplices {
		o.splices = nil
	}
	recycleBuffer(o.buffer)
	o.sink.account.release(&o.charged)
	o.buffer = nil
	o.splices, o.spliced = o.splices[:0], 0
}
