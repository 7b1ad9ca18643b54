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
	// A body of up to uncheckedBytes cannot exceed any limit, and needs no charge to the memory budget.
	uncheckedBytes = 512
	// bytesPerItem is about what a list entry takes once it is decoded and answered.
	bytesPerItem = 256
)

type layoutKey struct{ key, version int16 }

// layout returns the layout of the request's API and version. Each is made on first use, since most are
// never needed.
func (c *call) layout() *protocol.Layout {
	key := layoutKey{c.header.Key, c.header.Version}
	layout, ok := c.layouts.Load(key)
	if !ok {
		layout, _ = c.layouts.LoadOrStore(key, protocol.NewLayout(c.route.key, key.version))
	}
	return layout.(*protocol.Layout)
}

// checkLimitsAndCharge runs before a request is decoded. It refuses a body that is too large or has too
// many list entries, and charges the memory budget for what decoding will allocate. It may wait for that
// memory.
func (c *call) checkLimitsAndCharge(body []byte) error {
	if len(body) <= uncheckedBytes || c.route.private {
		return nil
	}
	copied := len(body)
	if c.route.key == kmsg.Produce {
		copied = 0 // its records stay in the frame
	}
	if copied > maxRequestBytes {
		return fmt.Errorf("a %s request of %d bytes exceeds the limit of %d",
			c.route.key.Name(), len(body), maxRequestBytes)
	}
	items, err := c.layout().Count(body)
	if err != nil {
		return c.malformed(err)
	}
	return c.socket.ChargeRequest(copied + items*bytesPerItem)
}

// detectPeerNode is called for a connection's first request. If that comes from another node of the
// cluster, the connection may use the memory that is reserved for replication.
func (c *connection) detectPeerNode(clientID []byte) {
	c.sawFirstRequest = true
	if bytes.HasPrefix(clientID, []byte(peer.ClientIDPrefix)) && c.mayWithoutAudit(acl.ClusterAction, acl.Cluster()) {
		c.socket.UseReplicationShare()
	}
}
