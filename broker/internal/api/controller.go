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

// controllerRole implements role for a controller's listeners.
type controllerRole struct{ Node }

func (c controllerRole) image() *metadata.Image {
	image, _ := c.Controller.Await(context.Background(), 0) // waiting for index 0 returns at once
	return image
}

func (c controllerRole) caughtUp() bool { return c.Controller.CaughtUp() }

// allows accepts only super users until the controller has caught up. A controller listens before that,
// when its image may lack ACLs or still have some that were removed.
func (c controllerRole) allows(client acl.Client, op acl.Operation, r acl.Resource) bool {
	return c.Authorizer.IsSuperUser(client) ||
		c.caughtUp() && c.Authorizer.Allows(c.image().ACLs(), client, op, r)
}

// awaitApplied does not wait, since a controller has no replicas that must act on a change.
func (controllerRole) awaitApplied(context.Context, uint64) {}
