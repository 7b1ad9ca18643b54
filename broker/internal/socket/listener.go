package socket

import (
	"errors"
	"net"
	"syscall"
)

// A Listener makes the connections that it accepts [Quiet].
type Listener struct{ net.Listener }

// Accept implements [net.Listener].
func (l Listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if errors.Is(err, syscall.EINVAL) { // Close has begun
		return nil, net.ErrClosed
	}
	return Quiet(c), err
}

// Close frees the port at once. Closing the descriptor would not while the program is starting
// another one, since the child holds a copy until it execs. Only Linux can shut a listener down.
func (l Listener) Close() error {
	if tcp, ok := l.Listener.(*net.TCPListener); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
		}
	}
	return l.Listener.Close()
}
