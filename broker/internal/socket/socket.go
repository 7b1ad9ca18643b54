// Package socket reads and writes TCP connections without waking Go's runtime.
//
// Package net announces each system call as one that may block. In a process that was idle, that
// wakes the runtime's monitor thread, which then polls every few microseconds until all is idle
// again. A non-blocking socket never blocks, so on Linux its calls are made unannounced. Waiting,
// deadlines and closing stay with package net.
//
// The price: if a request finds the process idle and then only computes, nothing polls the other
// connections until it ends, makes any other system call or wakes a goroutine, or until the next
// timer. So work that a client can make long begins with [ExpectLongWork].
package socket

import "net"

// Quiet returns a connection that behaves as c does, and takes its place.
func Quiet(c net.Conn) net.Conn {
	if tcp, ok := c.(*net.TCPConn); ok && !raceDetector {
		return wrap(tcp)
	}
	return c
}
