package server

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// copyChunk is the step in which records are copied where sendfile does not apply.
const copyChunk = 128 << 10

// A sink writes to a socket, and gives up on a client that stops reading for the idle timeout.
type sink struct {
	socket   net.Conn
	server   *Server
	account  *account
	direct   *directSocket // nil where the platform or the socket has no sendfile
	deadline time.Time
}

func newSink(socket net.Conn, server *Server, account *account) *sink {
	s := &sink{socket: socket, server: server, account: account}
	s.direct = newDirectSocket(socket, s.progress)
	return s
}

func (s *sink) frugal() bool { return s.account.budget.tight(s.account.shareFor(replyShare)) }

// progress gives the client time for the next step. To save moving the socket's timer for every
// reply, its deadline is set a little late, and left alone while it stays in that margin.
func (s *sink) progress() {
	now, timeout := time.Now(), s.server.opts.IdleTimeout
	s.account.start(&s.account.writing, now, clientPatience)
	if s.deadline.Sub(now) < timeout {
		s.deadline = now.Add(timeout).Add(min(timeout/8, time.Minute))
		_ = s.socket.SetWriteDeadline(s.deadline) // fails only on a closed socket, as the write then does
	}
}

// write sends bytes. With more, the kernel may hold them back to share a packet with what follows.
func (s *sink) write(bytes []byte, more bool) error {
	for step := range slices.Chunk(bytes, progressStep) {
		s.progress()
		var err error
		if more && s.direct != nil {
			err = s.direct.writeMore(step)
		} else {
			_, err = s.socket.Write(step)
		}
		if err != nil {
			return errGone
		}
	}
	return nil
}

// send writes a file range.
func (s *sink) send(records log.Range) error {
	position, end := records.Position, records.Position+int64(records.Length)
	if s.direct != nil {
		// If sendfile stops short, the copy below either finishes the job or names the cause.
		sent, timedOut := s.direct.sendfile(records)
		s.server.sendfileBytes.Add(int64(sent))
		if timedOut {
			return errGone
		}
		position += int64(sent)
	}
	if position == end {
		return nil
	}
	size := copyChunk
	if s.frugal() {
		size = frugalBuffered
	}
	buffer, charged := takeBuffer(size), charge{share: s.account.shareFor(replyShare), bytes: int64(size)}
	s.account.force(charged)
	defer s.account.give(&charged)
	defer recycle(buffer)
	for position < end {
		chunk := buffer[:min(int64(size), end-position)]
		if err := records.ReadAt(chunk, position); err != nil {
			return fmt.Errorf("read records: %w", err)
		}
		if err := s.write(chunk, false); err != nil {
			return err
		}
		position += int64(len(chunk))
	}
	return nil
}
