package api

import (
	"context"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// NewController returns the handler of a controller's listeners.
func NewController(node Node) *Handler {
	return newHandler(node, controllerRole{node}, append(sharedTable(), controllerTable()...))
}

type controllerRole struct{ Node }

func (c controllerRole) image() *metadata.Image {
	image, _ := c.Controller.Await(context.Background(), 0) // every image is that new
	return image
}

func (c controllerRole) caughtUp() bool { return c.Controller.CaughtUp() }

// allows is careful, because a controller listens before it has caught up, when its ACLs may be
// missing or revoked.
func (c controllerRole) allows(client acl.Client, op acl.Operation, r acl.Resource) bool {
	return c.Authorizer.IsSuperUser(client) ||
		c.caughtUp() && c.Authorizer.Allows(c.image().ACLs(), client, op, r)
}

// awaitApplied does not wait, since a controller has no replicas that must act on a change.
func (controllerRole) awaitApplied(context.Context, uint64) {}
