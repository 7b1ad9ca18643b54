package server

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// copyChunk is the size of the buffer through which records are copied if sendfile cannot be used.
const copyChunk = 128 << 10

// A sink writes to a connection's socket. A write fails if the client reads nothing for the idle timeout.
type sink struct {
	socket   net.Conn
	server   *Server
	account  *account
	direct   *directSocket // nil where the platform or the socket has no sendfile
	deadline time.Time     // the write deadline that is set on the socket
}

func newSink(socket net.Conn, server *Server, account *account) *sink {
	s := &sink{socket: socket, server: server, account: account}
	s.direct = newDirectSocket(socket, s.extendDeadlines)
	return s
}

func (s *sink) underPressure() bool {
	return s.account.budget.underPressure(s.account.shareFor(replyShare))
}

// extendDeadlines gives the client time to read the next progressStep, before it may be evicted and
// before the write times out. Setting the socket's deadline for every reply is costly, so it is set a
// little later than the idle timeout, and left alone until it is less than that away.
func (s *sink) extendDeadlines() {
	now, timeout := time.Now(), s.server.opts.IdleTimeout
	s.account.setDeadline(&s.account.writing, now, slowClientTimeout)
	if s.deadline.Sub(now) < timeout {
		s.deadline = now.Add(timeout).Add(min(timeout/8, time.Minute))
		_ = s.socket.SetWriteDeadline(s.deadline) // fails only on a closed socket, as the write then does
	}
}

// A writeMode says whether the kernel may delay a write.
type writeMode uint8

const (
	sendNow writeMode = iota
	// moreFollows lets the kernel wait for the next write, so that the two share a packet (MSG_MORE).
	moreFollows
)

// write sends bytes, in steps of progressStep.
func (s *sink) write(bytes []byte, mode writeMode) error {
	for step := range slices.Chunk(bytes, progressStep) {
		s.extendDeadlines()
		var err error
		if mode == moreFollows && s.direct != nil {
			err = s.direct.writeMore(step)
		} else {
			_, err = s.socket.Write(step)
		}
		if err != nil {
			return errClientGone
		}
	}
	return nil
}

// writeRange sends a file range, by sendfile if possible and through a buffer otherwise.
func (s *sink) writeRange(records log.Range) error {
	position, end := records.Position, records.Position+int64(records.Length)
	if s.direct != nil {
		// If sendfile fails for any reason but a timeout, the copy below sends the rest or returns the
		// real error.
		sent, timedOut := s.direct.sendfile(records)
		s.server.sendfileBytes.Add(int64(sent))
		if timedOut {
			return errClientGone
		}
		position += int64(sent)
	}
	if position == end {
		return nil
	}
	size := copyChunk
	if s.underPressure() {
		size = maxBufferedUnderPressure
	}
	buffer := takeBuffer(size)
	charged := charge{share: s.account.shareFor(replyShare), bytes: int64(size)}
	s.account.forceAcquire(charged)
	defer s.account.release(&charged)
	defer recycleBuffer(buffer)
	for position < end {
		chunk := buffer[:min(int64(size), end-position)]
		if err := records.ReadAt(chunk, position); err != nil {
			return fmt.Errorf("read records: %w", err)
		}
		if err := s.write(chunk, sendNow); err != nil {
			return err
		}
		position += int64(len(chunk))
	}
	return nil
}
