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
	// defaultAdminTimeout is for requests that have no timeout. It is below the clients' own 30 s.
	defaultAdminTimeout = 15 * time.Second
	minAdminTimeout     = time.Second
	maxAdminTimeout     = 5 * time.Minute
	// maxAppliedWait bounds the wait for brokers to apply a change, so that one stuck broker does not
	// make every request time out.
	maxAppliedWait = 10 * time.Second
)

// An adminCall carries an encoded Kafka request to the active controller, like Kafka's Envelope
// (KIP-590). An adminReply carries the encoded response back.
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

// Admin has the active controller answer a Kafka request that changes the metadata or concerns the
// quorum. It returns once the live brokers have applied the change, with the index of an image that shows
// it.
//
// Failures are reported inside the response. The error is set only if the node is stopping, or if the
// controller does not serve that API.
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
	resp = adminErrorResponse(req, err)
	if resp == nil {
		return nil, 0, fmt.Errorf("the controller does not serve %s", kmsg.NameForKey(req.Key()))
	}
	return resp, 0, nil
}

// currentImage returns an image that includes every entry committed before the call. It tries until ctx
// ends.
func (n *Node) currentImage(ctx context.Context) (*metadata.Image, error) {
	// This request changes nothing, and controllers of every release know it. The reply has the active
	// controller's index, and comes only after a majority has confirmed that it still leads.
	req := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: int32(minAdminTimeout.Milliseconds())}
	pause := wait.Backoff{First: 10 * time.Millisecond, Max: time.Second}
	for {
		_, index, err := n.Admin(ctx, req)
		if err != nil {
			return nil, err
		}
		if index > 0 {
			return n.Await(ctx, index)
		}
		if !pause.Sleep(ctx) {
			return nil, context.Cause(ctx)
		}
		req.TimeoutMillis = min(2*req.TimeoutMillis, int32(defaultAdminTimeout.Milliseconds()))
	}
}

// adminErrorResponse returns the response in which req failed with err, or nil if the controller does not
// serve that API.
func adminErrorResponse(req kmsg.Request, err error) kmsg.Response {
	code, message := kerr.TypedErrorForCode(refusal.Code(err)), err.Error()
	switch req := req.(type) {
	case *kmsg.DescribeQuorumRequest:
		return describeQuorumError(req, code, message)
	case *kmsg.AddRaftVoterRequest:
		return &kmsg.AddRaftVoterResponse{Version: req.Version, ErrorCode: code.Code, ErrorMessage: &message}
	case *kmsg.RemoveRaftVoterRequest:
		return &kmsg.RemoveRaftVoterResponse{Version: req.Version, ErrorCode: code.Code, ErrorMessage: &message}
	}
	return state.ErrorResponse(req, code, message)
}

func (adminCall) kind() wire.Kind { return wire.KindAdmin }

func (c adminCall) decode() (kmsg.Request, error) {
	req := kmsg.RequestForKey(c.Key)
	if req == nil || c.Version < 0 || c.Version > req.MaxVersion() || adminErrorResponse(req, errors.ErrUnsupported) == nil {
		return nil, refusal.New(kerr.UnsupportedVersion,
			"the active controller does not serve version %d of API %d", c.Version, c.Key)
	}
	req.SetVersion(c.Version)
	if err := req.ReadFrom(c.Body); err != nil {
		return nil, refusal.New(kerr.InvalidRequest, "malformed request: %v", err)
	}
	return req, nil
}

func (c adminCall) serve(ctx context.Context, a *activeController) (adminReply, error) {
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

// alter decides an admin request, and then waits for the brokers to apply the outcome. It waits even if
// nothing changed, because a client that is told that a topic already exists expects to be able to use
// it.
func (a *activeController) alter(
	ctx context.Context, principal string, req kmsg.Request, wait time.Duration,
) (kmsg.Response, uint64, error) {
	var resp kmsg.Response
	var handovers []Handover
	index, err := a.decide(ctx, func(v state.View) (d state.Decision, _ error) {
		_, _ = a.topicIDs.Read(v.Seed[:]) // never fails
		v.LogEnds = a.brokers.logEnds.all()
		v.Principal = principal
		d, resp = v.Admin(req)
		handovers = d.Handovers
		d, err := a.size.checkOrPurge(v.Image, d)
		if err != nil {
			return d, err
		}
		return d, a.checkDiskSpace(req, d)
	})
	if err != nil {
		return nil, 0, err
	}
	// Only these two requests wait for their handovers. Any other decision merely repeats handovers that
	// something else began.
	switch req.(type) {
	case *kmsg.ElectLeadersRequest, *kmsg.AlterPartitionAssignmentsRequest:
		a.awaitHandovers(ctx, handovers, wait/2)
		v := a.stateView()
		if elected, ok := resp.(*kmsg.ElectLeadersResponse); ok && len(handovers) > 0 {
			v.ConfirmPreferred(elected)
		}
		index = v.Image.Index()
	}
	a.brokers.awaitApplied(ctx, index, wait)
	return resp, index, nil
}
