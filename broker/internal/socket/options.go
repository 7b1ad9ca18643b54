package socket

import (
	"net"
	"syscall"
)

// ResetOnClose makes a later Close of a TCP connection send a reset instead of closing in the orderly
// way. If the option cannot be set, Close works as usual.
func ResetOnClose(c net.Conn) {
	setOption(c, func(fd int) error {
		return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
}

// LimitUnsent makes writes to a TCP connection wait while the kernel holds about that many unsent bytes.
// On Linux, bytes that are sent but not yet acknowledged do not count, so a link with high latency keeps
// its speed.
func LimitUnsent(c net.Conn, bytes int) {
	setOption(c, func(fd int) error { return syscall.SetsockoptInt(fd, unsentLevel, unsentOption, bytes) })
}

// setOption calls set with the connection's descriptor, if it has an open one, and ignores any error.
func setOption(c net.Conn, set func(fd int) error) {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = set(int(fd)) })
	}
}
