//go:build !linux

package server

import (
	"errors"
	"net"

	"github.com/ottla-dev/ottla/log"
)

// directSocket is only created on Linux. Elsewhere records are always copied.
type directSocket struct{}

func newDirectSocket(net.Conn, func()) *directSocket { return nil }

func (*directSocket) writeMore([]byte) error { return errors.ErrUnsupported }

func (*directSocket) sendfile(log.Range) (int, bool) { return 0, false }
