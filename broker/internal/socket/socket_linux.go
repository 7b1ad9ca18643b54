//go:build amd64 || arm64

package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// A goroutine cannot be preempted during a raw system call, so these limits bound what one call copies.
const (
	maxWrite = 1 << 20
	// A read into a larger buffer goes through package net. Such a buffer is for a huge record, and its
	// pages may not be mapped yet, which makes the copy many times slower.
	maxRead = 2 << 20
)

// A conn is a TCP connection with its own Read and Write.
type conn struct {
	net.Conn
	raw              syscall.RawConn
	reading, writing transfer
}

// A transfer is the state of a Read or Write, kept here so that neither allocates.
type transfer struct {
	mu    sync.Mutex
	step  func(fd uintptr) (finished bool)
	bytes []byte
	done  int
	errno syscall.Errno
}

func wrap(tcp *net.TCPConn) net.Conn {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return tcp
	}
	c := &conn{Conn: tcp, raw: raw}
	c.reading.step, c.writing.step = c.reading.read, c.writing.write
	return c
}

// ExpectLongWork wakes the runtime's monitor, so that other connections are served while the caller
// computes. Any ordinary system call does that, and getpid is the cheapest.
func ExpectLongWork() { _, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0) }

// SyscallConn implements [syscall.Conn], for sendfile.
func (c *conn) SyscallConn() (syscall.RawConn, error) { return c.raw, nil }

func (c *conn) Read(bytes []byte) (int, error) {
	if len(bytes) == 0 || cap(bytes) > maxRead {
		return c.Conn.Read(bytes)
	}
	n, err := c.reading.run(c.raw.Read, bytes)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, c.describe("read", err)
}

func (c *conn) Write(bytes []byte) (int, error) {
	n, err := c.writing.run(c.raw.Write, bytes)
	return n, c.describe("write", err)
}

// describe wraps err as package net would have.
func (c *conn) describe(op string, err error) error {
	switch cause := err.(type) { //nolint:errorlint // neither is wrapped
	case nil:
		return nil
	case *net.OpError:
		err = cause.Err
	case syscall.Errno:
		err = os.NewSyscallError(op, cause)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// run does one Read or Write. poll is the RawConn's method, which calls t.step each time the socket may
// be ready, until step returns true.
func (t *transfer) run(poll func(func(uintptr) bool) error, bytes []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes = bytes
	t.done, t.errno = 0, 0
	err := poll(t.step)
	t.bytes = nil
	if err == nil && t.errno != 0 {
		err = t.errno
	}
	return t.done, err
}

func (t *transfer) read(fd uintptr) bool {
	t.call(syscall.SYS_RECVFROM, fd, t.bytes, 0)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) write(fd uintptr) bool {
	t.errno = 0
	for t.done < len(t.bytes) && t.errno == 0 {
		rest := t.bytes[t.done:]
		t.call(syscall.SYS_SENDTO, fd, rest[:min(len(rest), maxWrite)], syscall.MSG_NOSIGNAL)
	}
	return t.errno != syscall.EAGAIN
}

// call makes one raw system call, repeats it if it is interrupted, and records the result in t.
func (t *transfer) call(trap, fd uintptr, bytes []byte, flags uintptr) {
	for {
		n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes)), flags, 0, 0)
		t.errno = errno
		if errno == 0 {
			t.done += int(n)
		}
		if errno != syscall.EINTR {
			return
		}
	}
}
