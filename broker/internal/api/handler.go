package api

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/auth"
	"github.com/ottla-dev/ottla/broker/internal/metrics"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// A Node holds the components that both brokers and controllers have, and that handlers use.
type Node struct {
	Config     *config.Config
	Logger     *slog.Logger
	Controller *controller.Node
	Security   map[string]*auth.Listener // by listener name
	Requests   *metrics.Requests
	Access
}

// A Handler serves the listeners of either a broker or a controller. It has only the components that both
// have. The APIs that need a broker's components are methods of [BrokerHandler].
type Handler struct {
	Node
	role role

	routes     map[int16]*route
	layouts    sync.Map                         // layoutKey to *protocol.Layout
	advertised []kmsg.ApiVersionsResponseApiKey // the list for ApiVersions responses
}

// A role is what differs between a broker and a controller in the APIs that both serve.
type role interface {
	// image returns the metadata to answer from.
	image() *metadata.Image
	// caughtUp reports whether image has all that was committed before this process started.
	caughtUp() bool
	// allows asks the node's authorizer. It must not be called on a node that has none.
	allows(client acl.Client, op acl.Operation, r acl.Resource) bool
	// awaitApplied waits, for a limited time, until image includes the change that was committed at
	// index.
	awaitApplied(ctx context.Context, index uint64)
}

func newHandler(node Node, role role, routes []route) *Handler {
	h := &Handler{Node: node, role: role, routes: make(map[int16]*route)}
	slices.SortFunc(routes, func(a, b route) int { return cmp.Compare(a.key, b.key) })
	for _, r := range routes {
		h.routes[r.key.Int16()] = &r
		if r.private {
			continue
		}
		r.firstFlexible = firstFlexible(r.key)
		r.stats = h.Requests.API(r.key)
		h.advertised = append(h.advertised,
			kmsg.ApiVersionsResponseApiKey{ApiKey: r.key.Int16(), MinVersion: r.min, MaxVersion: r.max})
	}
	return h
}

func (h *Handler) image() *metadata.Image { return h.role.image() }

// Open returns the handler for a new connection to the named listener.
func (h *Handler) Open(listener string, client server.Client) (server.ConnHandler, error) {
	c := &connection{Handler: h, listener: listener, socket: client, refusedSequences: refusedSequences{}}
	c.host = auth.HostOf(client.Address)
	c.setPrincipal(auth.Anonymous)
	return c, c.authenticate()
}

// setPrincipal sets the principal whose rights and quotas apply to the connection's later requests.
func (c *connection) setPrincipal(principal string) {
	c.client = acl.Client{Principal: principal, Host: c.host}
}

// A connection is the state that the requests of one client connection share. It implements
// [server.ConnHandler].
//
// It has no lock. Package server starts a request only after the earlier ones have been answered, so one
// request uses the connection at a time. The exception is pipelined produces. The reader goroutine then
// appends one, while the replier goroutine waits for the acks of an earlier one. The replier uses only
// waiter and the fields that a produce does not change.
type connection struct {
	*Handler
	loginState
	listener        string
	host            string
	client          acl.Client
	socket          server.Client
	sawFirstRequest bool // not counting the requests of its first login
	rdkafka         bool // the client is librdkafka: see fencedListingTime

	// The fields below are reused from one request to the next, which saves allocations.
	produceRequest   protocol.Produce
	burst            replica.Burst  // the appends that followers have not been woken for yet
	waiter           replica.Waiter // used only by the replier goroutine
	refusedSequences refusedSequences
	producerNote     producerNote
	lastMeters       *quota.Meters
	timerStarted     time.Time // see stopRequestTimer; zero if no time is to be charged
	fetchCall        fetchCall
}

// A call is one request that is being served. It is passed by value on the data path, to avoid an
// allocation.
type call struct {
	*connection
	route    *route
	header   protocol.Header // without the client id, which points into the frame
	received time.Time
	quotaUsage
	clientID string // set only on a blocking route
	// ctx ends with the connection. It is set only inside the delayed reply of a blocking or private
	// route.
	ctx context.Context
}

// dispatch checks a request's version and size, and runs its route. Handle has already checked that the
// connection's login allows the request.
func (c *connection) dispatch(header protocol.Header, body []byte, out *server.Output) (server.DelayedReply, error) {
	r := c.routes[header.Key]
	if r == nil {
		return nil, fmt.Errorf("API %d (%s) is not served on this listener",
			header.Key, protocol.KeyName(header.Key))
	}
	request := call{connection: c, route: r, header: header, received: time.Now()}
	request.header.ClientID = nil
	switch {
	case r.key == kmsg.ApiVersions && (header.Version > r.max || header.Version < r.min):
		return nil, request.refuseApiVersions(out)
	case header.Version < r.min || header.Version > r.max:
		return nil, fmt.Errorf("%s version %d is not served: use %d to %d",
			r.name(), header.Version, r.min, r.max)
	}
	if request.flexible() {
		var err error
		body, err = protocol.SkipTags(body)
		if err != nil {
			return nil, request.malformed(err)
		}
	}
	if !c.sawFirstRequest && c.isAuthenticated() {
		c.detectPeerNode(header.ClientID)
		c.producerNote.clientID = string(header.ClientID[:min(len(header.ClientID), maxNotedClientID)])
	}
	if err := request.checkLimitsAndCharge(body); err != nil {
		return nil, err
	}
	if r.blocks {
		request.clientID = string(header.ClientID)
	}
	if c.isAuthenticated() && !r.unmetered {
		request.lookUpQuotas(header.ClientID)
	}
	defer request.stopRequestTimer()
	return r.serve(request, body, out)
}

func (c *call) flexible() bool { return c.header.Version >= c.route.firstFlexible }

func (c *call) malformed(err error) error {
	return fmt.Errorf("%s version %d: %w", c.route.name(), c.header.Version, err)
}

// decode reads the request's body with kmsg. Byte fields of the result point into body.
func (c *call) decode(req kmsg.Request, body []byte) error {
	req.SetVersion(c.header.Version)
	if err := req.ReadFrom(body); err != nil {
		return c.malformed(protocol.ErrMalformed)
	}
	return nil
}

// reply applies any throttling, encodes resp into out, and counts the request in the metrics.
func (c *call) reply(resp kmsg.Response, out *server.Output) error {
	resp.SetVersion(c.header.Version)
	if millis := c.throttle(out); millis > 0 {
		if resp, ok := resp.(kmsg.SetThrottleResponse); ok {
			resp.SetThrottle(millis)
		}
	}
	frame := out.Begin(c.header, c.flexible())
	c.countServed()
	return out.End(frame, resp.AppendTo(out.Bytes()))
}

func (c *call) countServed() { c.route.stats.Served(c.header.Version, time.Since(c.received)) }
