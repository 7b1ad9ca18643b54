package socket

import (
	"net"
	"syscall"
)

// ResetOnClose makes the Close of a TCP connection reset it, and not end it in the orderly way.
// If that fails, the connection still ends.
func ResetOnClose(c net.Conn) {
	setOption(c, func(fd int) error {
		return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
}

// LimitUnsent makes writes to a TCP connection wait while the kernel holds about that many bytes that
// it has not sent. On Linux the bytes in flight do not count, so a long link keeps its speed.
func LimitUnsent(c net.Conn, bytes int) {
	setOption(c, func(fd int) error { return syscall.SetsockoptInt(fd, unsentLevel, unsentOption, bytes) })
}

// setOption does nothing to a connection that is no socket, or is closed.
func setOption(c net.Conn, set func(fd int) error) {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = set(int(fd)) })
	}
}
