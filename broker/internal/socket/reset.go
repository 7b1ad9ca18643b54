package socket

import (
	"net"
	"syscall"
)

// ResetOnClose makes the Close of a TCP connection reset it, and not end it in the orderly way.
// It does nothing to any other connection.
func ResetOnClose(c net.Conn) {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	// If this fails, the connection still ends.
	_ = raw.Control(func(fd uintptr) {
		_ = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
}
