package api

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	// maxRequestBytes bounds the requests that carry no records.
	maxRequestBytes = 16 << 20
	// unmeasuredBytes is a body too short to pass any limit, or to need the memory budget.
	unmeasuredBytes = 512
	// bytesPerItem is about what a list entry takes once it is decoded and answered.
	bytesPerItem = 256
)

type layoutKey struct{ key, version int16 }

// layout makes each on first use, since most are never needed.
func (c *call) layout() *protocol.Layout {
	key := layoutKey{c.header.Key, c.header.Version}
	layout, ok := c.layouts.Load(key)
	if !ok {
		layout, _ = c.layouts.LoadOrStore(key, protocol.NewLayout(c.route.key, key.version))
	}
	return layout.(*protocol.Layout)
}

// measure refuses a body that is past a limit, and charges what decoding it will take.
func (c *call) measure(body []byte) error {
	if len(body) <= unmeasuredBytes || c.route.private {
		return nil
	}
	copied := len(body)
	if c.route.key == kmsg.Produce {
		copied = 0
	}
	if copied > maxRequestBytes {
		return fmt.Errorf("a %s request of %d bytes exceeds the limit of %d",
			c.route.key.Name(), len(body), maxRequestBytes)
	}
	items, err := c.layout().Count(body)
	if err != nil {
		return c.malformed(err)
	}
	return c.socket.Hold(copied + items*bytesPerItem)
}

// noticePeer lets another node's connection draw on the memory that is reserved for replication.
func (c *connection) noticePeer(clientID []byte) {
	c.served = true
	if bytes.HasPrefix(clientID, []byte(peer.ClientIDPrefix)) && c.holds(acl.ClusterAction, acl.Cluster()) {
		c.socket.Replicates()
	}
}
