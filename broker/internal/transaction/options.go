package transaction

import (
	"log/slog"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/peer"
)

// Options are what a [Verifier] and a [MarkerSender] need of their broker. All are required.
type Options struct {
	NodeID   int32
	Logger   *slog.Logger
	Metadata *metacache.Cache
	Dialer   peer.Dialer
}
