package conformance

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A client is one run of a case on one connection. It sends the API under test at the pinned
// version, and every other at the highest that the broker has.
type client struct {
	*testing.T
	link    *link
	key     kmsg.Key
	version int16
}

// another returns a client with the same pin on a new connection.
func (c *client) another() *client { return c.at(c.link.address) }

func (c *client) at(address string) *client {
	return &client{c.T, &link{address: address}, c.key, c.version}
}

// unpinned returns a client on the same connection that uses only the highest versions.
func (c *client) unpinned() *client { return &client{c.T, c.link, -1, -1} }

// part runs a named part of a case on a new connection.
func (c *client) part(name string, body func(*client)) {
	c.Run(name, func(t *testing.T) {
		part := c.another()
		part.T = t
		body(part)
	})
}

func (c *client) versionOf(key kmsg.Key) int16 {
	if key == c.key {
		return c.version
	}
	return min(all(key).to, target.advertised[c.link.address][key].to)
}

// frame encodes a request without sending it.
func (c *client) frame(request kmsg.Request) []byte {
	request.SetVersion(c.versionOf(kmsg.Key(request.Key())))
	return c.link.frame(request)
}

func (c *client) write(data []byte) {
	c.Helper()
	if c.link.conn == nil {
		c.Cleanup(c.link.close)
	}
	if err := c.link.write(data); err != nil {
		c.Fatalf("write: %v", err)
	}
}

// send sends a request and leaves its reply for receive.
func (c *client) send(request kmsg.Request) {
	c.Helper()
	c.write(c.frame(request))
}

func receive[R kmsg.Response](c *client) R {
	c.Helper()
	response, err := c.link.read()
	if err != nil {
		c.Fatalf("read %T: %v", *new(R), err)
	}
	if response.Key() == c.key.Int16() {
		exercised.add(c.link.address, c.key, response.GetVersion())
	}
	return response.(R)
}

func call[R kmsg.Response](c *client, request kmsg.Request) R {
	c.Helper()
	c.send(request)
	return receive[R](c)
}

// expectClosed requires the broker to close the connection without another reply.
func (c *client) expectClosed() {
	c.Helper()
	frame, err := c.link.readFrame()
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		c.Errorf("got %.100x (error %v), want the connection closed", frame, err)
	}
}

// expectParked requires the broker to hold back its reply. A slow broker cannot fail this.
func (c *client) expectParked() {
	c.Helper()
	if err := c.link.conn.SetDeadline(time.Now().Add(100 * time.Millisecond)); err != nil {
		c.Fatal(err)
	}
	if _, err := c.link.conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.Fatalf("the request did not wait (read error: %v)", err)
	}
}

// eventually waits for something that the broker does in its own time.
func (c *client) eventually(what string, holds func() bool) {
	c.Helper()
	deadline := time.Now().Add(waitTimeout)
	for pause := 2 * time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// applied checks the effect of an admin request that has been answered. Kafka's brokers learn of
// it a little later. Ottla answers only once it is in effect, so it is checked only once.
func (c *client) applied(what string, holds func() bool) {
	c.Helper()
	if target.product.IsKafka() {
		c.eventually(what, holds)
	} else if !holds() {
		c.Fatalf("the request was answered before %s", what)
	}
}

// uniqueName returns a topic or group name that no other case uses.
func uniqueName() string { return "c-" + rand.Text()[:16] }
