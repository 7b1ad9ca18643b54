//go:build !linux || !(amd64 || arm64)

package socket

import "net"

func wrap(tcp *net.TCPConn) net.Conn { return tcp }

// ExpectLongWork has nothing to do where every read wakes the runtime's monitor.
func ExpectLongWork() {}
