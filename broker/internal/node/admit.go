package node

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// admit decides whether to accept a new client connection. It checks the broker's total first, and then the
// limits for the client's address and the connection rates.
func (b *broker) admit(client net.Addr) (delay time.Duration, release func(), err error) {
	cfg := b.node.Config
	var quotas metadata.Quotas
	select {
	case <-b.ready:
		cfg, quotas = b.Metadata.Config(), b.Metadata.Image().Quotas()
	default:
	}
	var connections int64
	for _, s := range b.servers {
		connections += s.Connections()
	}
	switch {
	case connections >= int64(cfg.MaxConnections):
		return 0, nil, fmt.Errorf("%d are open: raise max.connections or close idle clients", connections)
	case connections >= b.descriptors:
		return 0, nil, fmt.Errorf("%d are open, and logs need the other file descriptors: raise ulimit -n", connections)
	}
	address, _ := netip.ParseAddrPort(client.String()) // all addresses that are not IP count as the same one
	return b.connections.Admit(address.Addr().Unmap().WithZone(""), cfg, quotas)
}

// connectionDescriptors is how many of the process's file descriptors clients may take. The logs
// keep up to half open, but at most 65,535, and a sixteenth is left for the other nodes and the rest.
func connectionDescriptors() int64 {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	all := int64(min(limit.Cur, math.MaxInt32))
	return all - min(all/2, math.MaxUint16) - all/16
}
