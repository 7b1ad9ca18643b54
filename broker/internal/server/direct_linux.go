package server

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// A directSocket makes the system calls that package net does not offer.
type directSocket struct {
	raw      syscall.RawConn
	progress func() // called when the client has made room for more
}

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

// sendfile returns how many bytes it could send, and whether the client then stopped reading. The
// position is explicit because many connections share one descriptor.
func (d *directSocket) sendfile(file vfs.File, position int64, length int) (sent int, timedOut bool) {
	osFile, ok := file.(syscall.Conn)
	if !ok {
		return 0, false
	}
	raw, err := osFile.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = raw.Control(func(source uintptr) {
		sent, err = d.repeat(length, func(socket, done int) (int, error) {
			defer vfs.Begin(file).End() // the socket never blocks, so this waits only for the disk
			return unix.Sendfile(socket, int(source), &position, length-done)
		})
	})
	return sent, errors.Is(err, os.ErrDeadlineExceeded)
}

// repeat calls write, waiting whenever the socket is full, until length bytes are done.
func (d *directSocket) repeat(length int, write func(socket, done int) (int, error)) (int, error) {
	var done int
	var failure error
	err := d.raw.Write(func(socket uintptr) bool {
		for done < length && failure == nil {
			switch n, err := write(int(socket), done); {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case err != nil:
				failure = err
			case n == 0:
				failure = errTruncated
			default:
				if done += n; done < length {
					d.progress()
				}
			}
		}
		return true
	})
	return done, errors.Join(err, failure)
}
