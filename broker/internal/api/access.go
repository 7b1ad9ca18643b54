package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/protocol"
)

// Access is what limits the clients of a node.
type Access struct {
	Authorizer *acl.Authorizer // nil lets everyone do everything
	Audit      *acl.Audit      // nil if Authorizer is
	Quotas     *quota.Manager
}

// An access says who may call the API whose request is Req. Every row of the table has one, and does
// not compile unless it is for the same request as the row's handler. On a node with an authorizer
// it runs in place of the handler, which it reaches through serve. It may first take the items
// that it refuses out of req. A nil response closes the connection.
type access[Req kmsg.Request] func(c *call, req Req, serve func() kmsg.Response) kmsg.Response

// anyone is the access of an API that needs no rights.
func anyone[Req kmsg.Request](_ *call, _ Req, serve func() kmsg.Response) kmsg.Response {
	return serve()
}

// checkedInside is the access of an API whose handler calls [call.may] itself, because only it knows
// which resources a request touches.
func checkedInside[Req kmsg.Request](_ *call, _ Req, serve func() kmsg.Response) kmsg.Response {
	return serve()
}

// cluster is the access of an API that needs one right on the cluster for the whole request. refuse
// returns the response in which all of it failed.
func cluster[Req kmsg.Request](
	op acl.Operation, refuse func(Req, *kerr.Error) kmsg.Response,
) access[Req] {
	return func(c *call, req Req, serve func() kmsg.Response) kmsg.Response {
		if c.may(op, acl.Cluster()) {
			return serve()
		}
		return refuse(req, kerr.ClusterAuthorizationFailed)
	}
}

// admin is [cluster] for an API that the controller decides.
func admin[Req kmsg.Request](op acl.Operation) access[Req] { return cluster(op, refuseForwarded[Req]) }

// guard is the access of an API with rules of its own, which stand beside its handler.
func guard[Req kmsg.Request, Resp kmsg.Response](rules func(*call, Req, func() Resp) Resp) access[Req] {
	return func(c *call, req Req, serve func() kmsg.Response) kmsg.Response {
		stopping := false
		resp := rules(c, req, func() Resp {
			resp := serve()
			if resp == nil {
				resp, stopping = req.ResponseKind(), true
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
func serveChecked[Req kmsg.Request](
	c *call, req Req, who access[Req], handle handler[Req],
) kmsg.Response {
	if !c.awaitMemoryFor(req) {
		return nil
	}
	if c.Authorizer == nil {
		return handle(c, req)
	}
	return who(c, req, func() kmsg.Response {
		resp := handle(c, req)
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
	return c.Authorizer == nil || c.role.allows(c.client, op, r)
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

// denialMessage is Kafka's text, which its tools print and scripts match on.
func denialMessage(cause *kerr.Error) string {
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

// groupRefusal returns the code for a group on which the client may not do op, or 0.
func (c *call) groupRefusal(op acl.Operation, id string) int16 {
	if c.may(op, acl.Group(id)) {
		return 0
	}
	return kerr.GroupAuthorizationFailed.Code
}

// transactionRefusal returns the code for a transactional id that the client may not write with,
// or for one of the groups whose offsets it may not commit, or 0.
func (c *call) transactionRefusal(id string, groups ...string) int16 {
	if !c.may(acl.Write, acl.TransactionalID(id)) {
		return kerr.TransactionalIDAuthorizationFailed.Code
	}
	if slices.ContainsFunc(groups, func(group string) bool { return !c.may(acl.Read, acl.Group(group)) }) {
		return kerr.GroupAuthorizationFailed.Code
	}
	return 0
}
