package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/internal/wire"
)

// Refuse returns the response in which a request for [Node.Admin], and each of its items, failed.
// For any other request it returns nil.
func Refuse(req kmsg.Request, code *kerr.Error, message string) kmsg.Response {
	return failAdmin(req, wire.Refuse(code, "%s", message))
}
