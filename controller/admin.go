package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	// defaultAdminTimeout is for requests that name none. It is below the clients' own 30 s.
	defaultAdminTimeout = 15 * time.Second
	minAdminTimeout     = time.Second
	maxAdminTimeout     = 5 * time.Minute
	// maxAppliedWait keeps one stuck broker from timing out every request.
	maxAppliedWait = 10 * time.Second
)

// An adminCall holds a Kafka request, and an adminReply its response.
type adminCall struct {
	Key, Version int16
	Body         []byte
	Timeout      time.Duration
	Principal    []byte `json:",omitempty"` // from format level 2 on
}

type adminReply struct {
	Body  []byte
	Index uint64
}

// Admin has the active controller answer a request that changes the metadata or concerns the
// quorum. It returns once the live brokers have acted on the change, and with an index whose image
// shows it. Every failure is in the response, unless the node is stopping or does not know the API.
func (n *Node) Admin(ctx context.Context, req kmsg.Request) (kmsg.Response, uint64, error) {
	return n.AdminAs(ctx, "", req)
}

// AdminAs is Admin on behalf of a principal, which must be "" below format level 2.
func (n *Node) AdminAs(ctx context.Context, principal string, req kmsg.Request) (kmsg.Response, uint64, error) {
	timeout := defaultAdminTimeout
	if r, ok := req.(kmsg.TimeoutRequest); ok && r.Timeout() > 0 {
		timeout = min(max(time.Duration(r.Timeout())*time.Millisecond, minAdminTimeout), maxAdminTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c := adminCall{req.Key(), req.GetVersion(), req.AppendTo(nil), timeout, []byte(principal)}
	reply, err := forward(ctx, n, timeout, c)
	resp := req.ResponseKind()
	if err == nil {
		err = resp.ReadFrom(reply.Body)
	}
	switch {
	case err == nil:
		return resp, reply.Index, nil
	case n.ctx.Err() != nil:
		return nil, 0, context.Cause(n.ctx)
	case ctx.Err() != nil:
		err = refusal.New(kerr.RequestTimedOut, "the metadata quorum did not answer within %v, and "+
			"the request may yet take effect; check that a majority of the voters is running", timeout)
	}
	resp = failAdmin(req, err)
	if resp == nil {
		return nil, 0, fmt.Errorf("the controller does not serve %s", kmsg.NameForKey(req.Key()))
	}
	return resp, 0, nil
}

// currentImage returns one with all that was committed before the call. It tries until ctx ends.
func (n *Node) currentImage(ctx context.Context) (*metadata.Image, error) {
	// Every release answers this with its index, once a majority has confirmed that it still leads.
	question := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: int32(minAdminTimeout.Milliseconds())}
	pause := wait.Backoff{First: 10 * time.Millisecond, Max: time.Second}
	for {
		_, index, err := n.Admin(ctx, question)
		switch {
		case err != nil:
			return nil, err
		case index > 0:
			return n.Await(ctx, index)
		case !pause.Sleep(ctx):
			return nil, context.Cause(ctx)
		}
		question.TimeoutMillis = min(2*question.TimeoutMillis, int32(defaultAdminTimeout.Milliseconds()))
	}
}

// failAdmin returns nil for a request that is not the controller's.
func failAdmin(req kmsg.Request, err error) kmsg.Response {
	code, message := kerr.TypedErrorForCode(refusal.Code(err)), err.Error()
	switch req := req.(type) {
	case *kmsg.DescribeQuorumRequest:
		return failDescribeQuorum(req, code, message)
	case *kmsg.AddRaftVoterRequest:
		return &kmsg.AddRaftVoterResponse{Version: req.Version, ErrorCode: code.Code, ErrorMessage: &message}
	case *kmsg.RemoveRaftVoterRequest:
		return &kmsg.RemoveRaftVoterResponse{Version: req.Version, ErrorCode: code.Code, ErrorMessage: &message}
	}
	return state.Fail(req, code, message)
}

func (adminCall) kind() wire.Kind { return wire.KindAdmin }

func (c adminCall) decode() (kmsg.Request, error) {
	req := kmsg.RequestForKey(c.Key)
	if req == nil || c.Version < 0 || c.Version > req.MaxVersion() || failAdmin(req, errors.ErrUnsupported) == nil {
		return nil, refusal.New(kerr.UnsupportedVersion,
			"the active controller does not serve version %d of API %d", c.Version, c.Key)
	}
	req.SetVersion(c.Version)
	if err := req.ReadFrom(c.Body); err != nil {
		return nil, refusal.New(kerr.InvalidRequest, "malformed request: %v", err)
	}
	return req, nil
}

func (c adminCall) serve(ctx context.Context, a *active) (adminReply, error) {
	req, err := c.decode()
	if err != nil {
		return adminReply{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, min(c.Timeout, maxAdminTimeout))
	defer cancel()
	var resp kmsg.Response
	var index uint64
	switch req := req.(type) {
	case *kmsg.DescribeQuorumRequest:
		resp, err = a.describeQuorum(ctx, req)
	case *kmsg.AddRaftVoterRequest:
		resp, err = req.ResponseKind(), a.addVoter(ctx, req)
	case *kmsg.RemoveRaftVoterRequest:
		resp, err = req.ResponseKind(), a.removeVoter(ctx, req)
	default:
		resp, index, err = a.alter(ctx, string(c.Principal), req, min(c.Timeout/2, maxAppliedWait))
	}
	if err != nil {
		return adminReply{}, err
	}
	resp.SetVersion(c.Version)
	return adminReply{resp.AppendTo(nil), index}, nil
}

// alter waits for the brokers even if it changed nothing: a client that is told that a topic
// exists expects to be able to use it.
func (a *active) alter(
	ctx context.Context, principal string, req kmsg.Request, wait time.Duration,
) (kmsg.Response, uint64, error) {
	var resp kmsg.Response
	var handovers []Handover
	index, err := a.decide(ctx, func(v state.View) (d state.Decision, _ error) {
		_, _ = a.topicIDs.Read(v.Seed[:]) // never fails
		v.LogEnds, v.Principal = a.brokers.logEnds.all(), principal
		d, resp = v.Admin(req)
		handovers = d.Handovers
		d, err := a.size.fit(v.Image, d)
		if err != nil {
			return d, err
		}
		return d, a.checkRoom(req, d)
	})
	if err != nil {
		return nil, 0, err
	}
	switch req.(type) {
	case *kmsg.ElectLeadersRequest, *kmsg.AlterPartitionAssignmentsRequest: // the others only repeat handovers
		a.awaitHandovers(ctx, handovers, wait/2)
		v := a.view()
		if elected, ok := resp.(*kmsg.ElectLeadersResponse); ok && len(handovers) > 0 {
			v.ConfirmPreferred(elected)
		}
		index = v.Image.Index()
	}
	a.brokers.awaitApplied(ctx, index, wait)
	return resp, index, nil
}
