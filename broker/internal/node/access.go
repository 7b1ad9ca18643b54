package node

import (
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/api"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// newAccess returns what limits the clients of all of a node's listeners.
func newAccess(cfg *config.Config, logger *slog.Logger) api.Access {
	access := api.Access{Quotas: quota.NewManager(cfg)}
	if cfg.Authorize {
		access.Authorizer = &acl.Authorizer{SuperUsers: cfg.SuperUsers, OpenByDefault: cfg.AllowWithoutACL}
		access.Audit = acl.NewAudit(logger)
	}
	return access
}

// admitFrom applies the limits by address and the connection rates.
func (b *broker) admitFrom(client net.Addr, cfg *config.Config) (delay time.Duration, release func(), err error) {
	var quotas metadata.Quotas
	select {
	case <-b.ready:
		quotas = b.Replicas.Image().Quotas()
	default:
	}
	address, _ := netip.ParseAddrPort(client.String()) // any that is not IP counts as one
	return b.connections.Admit(address.Addr().Unmap().WithZone(""), cfg, quotas)
}
