package api

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/protocol"
)

// Access is what limits the clients of a node.
type Access struct {
	Authorizer *acl.Authorizer // nil lets everyone do everything
	Audit      *acl.Audit      // nil if Authorizer is
	Quotas     *quota.Manager
}

// An access says who may call an API. Every row of the table has one. On a node with an authorizer
// it runs in place of the handler, which it reaches through serve. It may first take the items
// that it refuses out of req. A nil response closes the connection.
type access func(c *call, req kmsg.Request, serve func() kmsg.Response) kmsg.Response

// anyone is the access of an API that needs no rights.
func anyone(_ *call, _ kmsg.Request, serve func() kmsg.Response) kmsg.Response { return serve() }

// checkedInside is the access of an API whose handler calls [call.may] itself, because it is on a
// hot path or because only it knows which resources a request touches.
func checkedInside(_ *call, _ kmsg.Request, serve func() kmsg.Response) kmsg.Response { return serve() }

// cluster is the access of an API that needs one right on the cluster for the whole request.
func cluster(op acl.Operation) access {
	return func(c *call, req kmsg.Request, serve func() kmsg.Response) kmsg.Response {
		if c.may(op, acl.Cluster()) {
			return serve()
		}
		return refusal(req, kerr.ClusterAuthorizationFailed)
	}
}

// onGroup is the access of an API that needs one right on the group in its field Group.
func onGroup(op acl.Operation) access {
	return func(c *call, req kmsg.Request, serve func() kmsg.Response) kmsg.Response {
		if c.may(op, acl.Group(*fieldOf[string](req, "Group"))) {
			return serve()
		}
		return refusal(req, kerr.GroupAuthorizationFailed)
	}
}

// guard is the access of an API with rules of its own, which are in the files guard_*.go.
func guard[Req kmsg.Request, Resp kmsg.Response](rules func(*call, Req, func() Resp) Resp) access {
	return func(c *call, req kmsg.Request, serve func() kmsg.Response) kmsg.Response {
		stopping := false
		resp := rules(c, req.(Req), func() Resp {
			resp := serve()
			if stopping = resp == nil; stopping {
				resp = req.ResponseKind()
			}
			return resp.(Resp)
		})
		if stopping {
			return nil
		}
		return resp
	}
}

// serveChecked runs a handler under its row's access.
func serveChecked[Req kmsg.Request](c *call, req kmsg.Request, handle func(*call, Req) kmsg.Response) kmsg.Response {
	if c.Authorizer == nil {
		return handle(c, req.(Req))
	}
	return c.route.who(c, req, func() kmsg.Response {
		resp := handle(c, req.(Req))
		c.auditChanges(req, resp)
		return resp
	})
}

// may reports whether the client may do op on r. If not, the audit log hears of it.
func (c *call) may(op acl.Operation, r acl.Resource) bool {
	return c.holds(op, r) || c.deny(c.route.name(), op, r)
}

// deny always returns false.
func (c *connection) deny(api string, op acl.Operation, r acl.Resource) bool {
	c.Audit.Denied(acl.Denial{Client: c.client, API: api, Operation: op, Resource: r})
	return false
}

// holds is [call.may] where a lack of the right is no refusal: to filter a list, or to try one of
// two rights that each suffice.
func (c *connection) holds(op acl.Operation, r acl.Resource) bool {
	return c.Authorizer == nil || c.allows(c.client, op, r)
}

func (h *Handler) allows(client acl.Client, op acl.Operation, r acl.Resource) bool {
	if h.isBroker() {
		return h.Authorizer.Allows(h.Metadata.Image().ACLs(), client, op, r)
	}
	// A controller listens before it has caught up, when its ACLs may be missing or revoked.
	return h.Authorizer.IsSuperUser(client) ||
		h.Controller.CaughtUp() && h.Authorizer.Allows(h.image().ACLs(), client, op, r)
}

// permitted narrows a field of authorized operations to those that the client holds on r.
func (c *call) permitted(operations int32, r acl.Resource) int32 {
	if c.Authorizer == nil || operations < 0 { // negative is "not asked for"
		return operations
	}
	for op := acl.Read; op <= acl.IdempotentWrite; op++ {
		if operations&(1<<op) != 0 && !c.holds(op, r) {
			operations &^= 1 << op
		}
	}
	return operations
}

// topicRefusal returns the code for a topic on which the client may not do op, or 0. A request
// that names topics by id has an empty name.
func (c *call) topicRefusal(op acl.Operation, name string, id protocol.TopicID) int16 {
	if name == "" && id != (protocol.TopicID{}) {
		topic := c.image().TopicByID(id)
		if topic == nil { // and must not reach the handler, which may know the id by then
			return kerr.UnknownTopicID.Code
		}
		name = topic.Name
	}
	if c.may(op, acl.Topic(name)) {
		return 0
	}
	return kerr.TopicAuthorizationFailed.Code
}

// sift takes the items that have an answer out of a request's list, and returns those answers.
// A list that was not nil stays so, since nil often asks for everything.
func sift[Item, Answer any](items *[]Item, refuse func(Item) *Answer) (answers []Answer) {
	*items = slices.DeleteFunc(*items, func(item Item) bool {
		answer := refuse(item)
		if answer != nil {
			answers = append(answers, *answer)
		}
		return answer != nil
	})
	return answers
}

// serveAny spares the handler a request of which [sift] has left no item.
func serveAny[Item any, Resp kmsg.Response](req kmsg.Request, left []Item, serve func() Resp) Resp {
	if len(left) == 0 {
		return req.ResponseKind().(Resp)
	}
	return serve()
}

// each returns the answer to every item.
func each[Item, Answer any](items []Item, answer func(Item) Answer) []Answer {
	answers := make([]Answer, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}

// refusal returns the response in which the whole request failed, or nil if it has no such form.
func refusal(req kmsg.Request, cause *kerr.Error) kmsg.Response {
	if resp := controller.Refuse(req, cause, refusalMessage(cause)); resp != nil {
		return resp
	}
	if req, ok := req.(*kmsg.AlterReplicaLogDirsRequest); ok {
		return refuseMoves(req, cause)
	}
	resp := req.ResponseKind()
	code := fieldOf[int16](resp, "ErrorCode")
	if code == nil {
		return nil
	}
	*code = cause.Code
	if message := fieldOf[*string](resp, "ErrorMessage"); message != nil {
		*message = new(refusalMessage(cause))
	}
	return resp
}

// refusalMessage is Kafka's text, which its tools print and scripts match on.
func refusalMessage(cause *kerr.Error) string {
	resource := "Cluster"
	switch cause {
	case kerr.TopicAuthorizationFailed:
		resource = "Topic"
	case kerr.GroupAuthorizationFailed:
		resource = "Group"
	case kerr.TransactionalIDAuthorizationFailed:
		resource = "Transactional Id"
	}
	return fmt.Sprintf("%s authorization failed.", resource)
}

// fieldOf returns a field of a kmsg message, or nil if it has none of that name.
func fieldOf[T any](message interface{ Key() int16 }, name string) *T {
	field := reflect.ValueOf(message).Elem().FieldByName(name)
	if !field.IsValid() {
		return nil
	}
	return field.Addr().Interface().(*T)
}
