package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// Refuse returns the response in which a request for [Node.Admin], and each of its items, failed.
// For any other request it returns nil.
func Refuse(req kmsg.Request, code *kerr.Error, message string) kmsg.Response {
	return failAdmin(req, refusal.New(code, "%s", message))
}
