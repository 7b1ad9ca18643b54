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

// Access holds a node's authorizer, audit log and quotas.
type Access struct {
	Authorizer *acl.Authorizer // nil lets everyone do everything
	Audit      *acl.Audit      // nil if Authorizer is nil
	Quotas     *quota.Manager
}

// An accessRule checks the rights for the API whose request is Req. Every inline or blocking row of the
// table has one, and does not compile unless the rule and the handler take the same request.
//
// On a node with an authorizer, the rule is called instead of the handler, and calls the handler through
// serve. It may first remove the items that it refuses from req, and afterwards add errors for them to
// the response. If it returns nil, the connection is closed. On a node without an authorizer, the rule is
// not called.
type accessRule[Req kmsg.Request] func(c *call, req Req, serve func() kmsg.Response) kmsg.Response

// anyone is the rule for an API that needs no rights.
func anyone[Req kmsg.Request](_ *call, _ Req, serve func() kmsg.Response) kmsg.Response {
	return serve()
}

// checkedInside is the rule for an API whose handler calls [call.may] itself, because only the handler
// knows which resources a request touches.
func checkedInside[Req kmsg.Request](_ *call, _ Req, serve func() kmsg.Response) kmsg.Response {
	return serve()
}

// onCluster is the rule for an API that needs one right on the cluster for the whole request. refuse
// builds the response for a client that lacks it.
func onCluster[Req kmsg.Request](
	op acl.Operation, refuse func(Req, *kerr.Error) kmsg.Response,
) accessRule[Req] {
	return func(c *call, req Req, serve func() kmsg.Response) kmsg.Response {
		if c.may(op, acl.Cluster()) {
			return serve()
		}
		return refuse(req, kerr.ClusterAuthorizationFailed)
	}
}

// forwardedOnCluster is [onCluster] for an API that is forwarded to the controller.
func forwardedOnCluster[Req kmsg.Request](op acl.Operation) accessRule[Req] {
	return onCluster(op, refuseForwarded[Req])
}

// checkedBy is the rule for an API that has its own authorize function, next to its handler. That
// function never sees a nil response. If the handler returns nil, it is given an empty one, and its
// result is dropped.
func checkedBy[Req kmsg.Request, Resp kmsg.Response](
	authorize func(c *call, req Req, serve func() Resp) Resp,
) accessRule[Req] {
	return func(c *call, req Req, serve func() kmsg.Response) kmsg.Response {
		stopping := false
		resp := authorize(c, req, func() Resp {
			resp := serve()
			if resp == nil {
				stopping = true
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

// serveChecked charges the memory for the response, and runs a handler under its access rule. On a node
// with an authorizer it also writes the request's changes to the audit log.
func serveChecked[Req kmsg.Request](
	c *call, req Req, rule accessRule[Req], handle handler[Req],
) kmsg.Response {
	if !c.awaitMemoryFor(req) {
		return nil
	}
	if c.Authorizer == nil {
		return handle(c, req)
	}
	return rule(c, req, func() kmsg.Response {
		resp := handle(c, req)
		c.auditChanges(req, resp)
		return resp
	})
}

// may reports whether the client may do op on r, and writes a denial to the audit log.
func (c *call) may(op acl.Operation, r acl.Resource) bool {
	if c.mayWithoutAudit(op, r) {
		return true
	}
	c.Audit.Denied(acl.Denial{Client: c.client, API: c.route.name(), Operation: op, Resource: r})
	return false
}

// mayWithoutAudit is [call.may] without the audit log. It is for checks whose failure does not refuse the
// request: filtering a list, or trying the first of two rights that each suffice.
func (c *connection) mayWithoutAudit(op acl.Operation, r acl.Resource) bool {
	return c.Authorizer == nil || c.role.allows(c.client, op, r)
}

// authorizedOperations takes a bit field of ACL operations (KIP-430), and clears those that the client
// may not do on r.
func (c *call) authorizedOperations(operations int32, r acl.Resource) int32 {
	if c.Authorizer == nil || operations < 0 { // negative means that the client did not ask
		return operations
	}
	for op := acl.Read; op <= acl.IdempotentWrite; op++ {
		if operations&(1<<op) != 0 && !c.mayWithoutAudit(op, r) {
			operations &^= 1 << op
		}
	}
	return operations
}

// topicRefusal returns 0 if the client may do op on the topic, and otherwise the error code. For a
// request that names topics by id, name is empty.
func (c *call) topicRefusal(op acl.Operation, name string, id protocol.TopicID) int16 {
	if name == "" && id != (protocol.TopicID{}) {
		topic := c.image().TopicByID(id)
		// Refuse an unknown id here. The topic may exist by the time that the handler runs, and would
		// then be served without a check.
		if topic == nil {
			return kerr.UnknownTopicID.Code
		}
		name = topic.Name
	}
	if c.may(op, acl.Topic(name)) {
		return 0
	}
	return kerr.TopicAuthorizationFailed.Code
}

// removeRefused calls refuse for each item in a request's list. It removes the items for which that
// returns an answer, and returns those answers. A list that was not nil never becomes nil, since a nil
// list often asks for everything.
func removeRefused[Item, Answer any](items *[]Item, refuse func(Item) *Answer) (answers []Answer) {
	*items = slices.DeleteFunc(*items, func(item Item) bool {
		answer := refuse(item)
		if answer != nil {
			answers = append(answers, *answer)
		}
		return answer != nil
	})
	return answers
}

// serveUnlessEmpty calls serve, unless [removeRefused] has left no item. Then it returns an empty
// response.
func serveUnlessEmpty[Item any, Resp kmsg.Response](req kmsg.Request, left []Item, serve func() Resp) Resp {
	if len(left) == 0 {
		return req.ResponseKind().(Resp)
	}
	return serve()
}

// mapSlice returns the result of answer for each item.
func mapSlice[Item, Answer any](items []Item, answer func(Item) Answer) []Answer {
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

// groupRefusal returns 0 if the client may do op on the group, and otherwise the error code.
func (c *call) groupRefusal(op acl.Operation, id string) int16 {
	if c.may(op, acl.Group(id)) {
		return 0
	}
	return kerr.GroupAuthorizationFailed.Code
}

// transactionRefusal returns 0 if the client may write with the transactional id and commit the offsets
// of all the groups, and otherwise the error code.
func (c *call) transactionRefusal(id string, groups ...string) int16 {
	if !c.may(acl.Write, acl.TransactionalID(id)) {
		return kerr.TransactionalIDAuthorizationFailed.Code
	}
	if slices.ContainsFunc(groups, func(group string) bool { return !c.may(acl.Read, acl.Group(group)) }) {
		return kerr.GroupAuthorizationFailed.Code
	}
	return 0
}

// These bit fields list the ACL operations that apply to each type of resource. Without an authorizer,
// every client may do all of them.
const (
	groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
		configOperations
	topicOperations = groupOperations | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate |
		1<<kmsg.ACLOperationAlter
	clusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite | configOperations
	configOperations = 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
)
