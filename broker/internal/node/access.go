package node

import (
	"log/slog"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/api"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/config"
)

// newAccess returns the quotas, the authorizer and the audit log, which all of a node's listeners share.
func newAccess(cfg *config.Config, logger *slog.Logger) api.Access {
	access := api.Access{Quotas: quota.NewManager(cfg)}
	if cfg.Authorize {
		access.Authorizer = &acl.Authorizer{SuperUsers: cfg.SuperUsers, AllowIfNoACL: cfg.AllowWithoutACL}
		access.Audit = acl.NewAudit(logger)
	}
	return access
}
