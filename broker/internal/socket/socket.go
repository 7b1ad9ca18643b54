// Package socket makes reads and writes of TCP connections cheaper under light load, and sets socket
// options. Package node wraps every TCP connection with [Quiet]. Package server, where the path of a
// request starts, then uses the result as an ordinary net.Conn.
//
// Package net tells Go's runtime about each system call, because it might block. If the process was idle,
// that wakes the runtime's monitor thread (sysmon), which then polls every few microseconds until the
// process is idle again. A call on a non-blocking socket never blocks, so on Linux this package makes raw
// system calls that the runtime is not told about. Waiting, deadlines and closing are still left to
// package net.
//
// This has a cost. If a request arrives at an idle process and then only computes, the monitor stays
// asleep and nothing polls the other connections. That lasts until the request ends, makes an ordinary
// system call or wakes a goroutine, or until the next timer fires. So code must call [ExpectLongWork]
// before any computation that a client can make long.
package socket

import "net"

// Quiet returns a connection that behaves like c, but whose reads and writes do not wake the runtime's
// monitor. The caller must use it instead of c. Where that is not supported, Quiet returns c itself.
func Quiet(c net.Conn) net.Conn {
	if tcp, ok := c.(*net.TCPConn); ok && !raceDetector {
		return wrap(tcp)
	}
	return c
}
