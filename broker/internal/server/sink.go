package server

import (
	"fmt"
	"net"

	"github.com/ottla-dev/ottla/log"
)

// copyChunk is the step in which records are copied where sendfile does not apply.
const copyChunk = 128 << 10

// A sink writes to a socket, and gives up on a client that stops reading for the idle timeout.
type sink struct {
	socket   net.Conn
	server   *Server
	direct   *directSocket // nil where the platform or the socket has no sendfile
	deadline deadline
}

func newSink(socket net.Conn, server *Server) *sink {
	return &sink{socket: socket, server: server, direct: newDirectSocket(socket)}
}

// write sends bytes. With more, the kernel may hold them back to share a packet with what follows.
func (s *sink) write(bytes []byte, more bool) error {
	if len(bytes) == 0 {
		return nil
	}
	if at, moved := s.deadline.extend(s.server.opts.IdleTimeout); moved {
		_ = s.socket.SetWriteDeadline(at) // fails only on a closed socket, as the write then does
	}
	var err error
	if more && s.direct != nil {
		err = s.direct.writeMore(bytes)
	} else {
		_, err = s.socket.Write(bytes)
	}
	if err != nil {
		return errGone
	}
	return nil
}

// send writes a file range.
func (s *sink) send(records log.Range) error {
	position, end := records.Position, records.Position+int64(records.Length)
	if s.direct != nil {
		// If sendfile stops short, the copy below either finishes the job or names the cause.
		sent := s.direct.sendfile(records.File, position, records.Length)
		s.server.sendfileBytes.Add(int64(sent))
		position += int64(sent)
	}
	if position == end {
		return nil
	}
	buffer := takeBuffer(copyChunk)
	defer recycle(buffer)
	for position < end {
		chunk := buffer[:min(copyChunk, end-position)]
		if _, err := records.File.ReadAt(chunk, position); err != nil {
			return fmt.Errorf("read records: %w", err)
		}
		if err := s.write(chunk, false); err != nil {
			return err
		}
		position += int64(len(chunk))
	}
	return nil
}
