//go:build !linux || !(amd64 || arm64)

package socket

import "net"

func wrap(tcp *net.TCPConn) net.Conn { return tcp }

// ExpectLongWork does nothing on this platform, where every read already wakes the runtime's monitor.
func ExpectLongWork() {}
