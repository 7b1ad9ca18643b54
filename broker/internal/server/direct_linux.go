package server

import (
	"cmp"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// A directSocket makes the system calls that package net does not offer: sendmsg with MSG_MORE, and
// sendfile from a given position.
type directSocket struct {
	raw      syscall.RawConn
	progress func() // called after each partial write, since the client is still reading
}

// newDirectSocket returns nil for a connection that has no file descriptor of its own, such as a TLS one.
func newDirectSocket(socket net.Conn, progress func()) *directSocket {
	tcp, ok := socket.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	return &directSocket{raw: raw, progress: progress}
}

func (d *directSocket) writeMore(bytes []byte) error {
	_, err := d.repeat(len(bytes), func(socket, done int) (int, error) {
		return unix.SendmsgN(socket, bytes[done:], nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
	})
	return err
}

// sendfile sends as much of the range as it can. It returns the number of bytes sent, and whether it
// stopped because the write deadline passed. It does not return other errors: the caller copies the rest
// instead.
func (d *directSocket) sendfile(records log.Range) (sent int, timedOut bool) {
	sent, err := d.repeat(records.Length, func(socket, done int) (int, error) {
		return sendfileOnce(socket, records, done)
	})
	return sent, errors.Is(err, os.ErrDeadlineExceeded)
}

// sendfileOnce makes one system call for the bytes of the range after the first done. It keeps the file
// open only for that call, so that a slow client holds no file descriptor. It passes the position
// explicitly, because many connections share the file's descriptor.
func sendfileOnce(socket int, records log.Range, done int) (sent int, err error) {
	file, err := records.Open()
	if err != nil {
		return 0, err
	}
	defer records.Close()
	osFile, ok := file.(syscall.Conn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := osFile.SyscallConn()
	if err != nil {
		return 0, err
	}
	// The socket is non-blocking, so any time spent in the call counts as time spent waiting for the
	// disk.
	defer vfs.Begin(file).End()
	position := records.Position + int64(done)
	closed := raw.Control(func(source uintptr) {
		sent, err = unix.Sendfile(socket, int(source), &position, records.Length-done)
	})
	return sent, cmp.Or(closed, err)
}

// repeat calls write, waiting whenever the socket is full, until length bytes are done.
func (d *directSocket) repeat(length int, write func(socket, done int) (int, error)) (int, error) {
	var done int
	var failure error
	err := d.raw.Write(func(socket uintptr) bool {
		for done < length && failure == nil {
			n, err := write(int(socket), done)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case err != nil:
				failure = err
			case n == 0:
				failure = errTruncated
			default:
				done += n
				if done < length {
					d.progress()
				}
			}
		}
		return true
	})
	return done, errors.Join(err, failure)
}
