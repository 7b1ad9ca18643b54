package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// Refuse returns the response in which req, and each item in it, failed with code. It returns nil if req
// is not a request for [Node.Admin].
func Refuse(req kmsg.Request, code *kerr.Error, message string) kmsg.Response {
	return adminErrorResponse(req, refusal.New(code, "%s", message))
}
