package socket

import (
	"errors"
	"net"
	"syscall"
)

// A Listener wraps each connection that it accepts with [Quiet].
type Listener struct{ net.Listener }

// Accept implements [net.Listener].
func (l Listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if errors.Is(err, syscall.EINVAL) { // Close has shut the socket down, but not yet closed it
		return nil, net.ErrClosed
	}
	return Quiet(c), err
}

// Close shuts the socket down and closes it, so that the port is free at once. Closing alone is not
// enough while the program starts a child process, because the child has a copy of the descriptor until
// it execs. The shutdown has an effect only on Linux.
func (l Listener) Close() error {
	if tcp, ok := l.Listener.(*net.TCPListener); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
		}
	}
	return l.Listener.Close()
}
