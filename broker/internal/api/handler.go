// Package api turns requests into calls on the replicas, the coordinator and the controller, and
// their results into responses. table.go lists what is served; each API, or
// small family of them, has a file with its handler and the guard that checks its client's rights.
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

// A Node is what every listener serves from.
type Node struct {
	Config     *config.Config
	Logger     *slog.Logger
	Controller *controller.Node
	Security   map[string]*auth.Listener // by name
	Requests   *metrics.Requests
	Access
}

// A Handler serves one kind of listener: a broker's, or a controller's. It has only what both kinds
// of node have. The APIs that need more are methods of [BrokerHandler], which a controller lacks.
type Handler struct {
	Node
	role role

	routes     map[int16]*route
	layouts    sync.Map // layoutKey to *protocol.Layout
	advertised []kmsg.ApiVersionsResponseApiKey
}

// A role is what the APIs that both kinds of listener serve do differently on each.
type role interface {
	// image returns the metadata to answer from.
	image() *metadata.Image
	// caughtUp reports whether image has all that was committed before this process started.
	caughtUp() bool
	// allows asks the node's authorizer, which it must have.
	allows(client acl.Client, op acl.Operation, r acl.Resource) bool
	// awaitApplied waits, within a bound, until image shows the change committed at index.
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

// Open starts serving a connection to the named listener.
func (h *Handler) Open(listener string, client server.Client) (server.Session, error) {
	c := &connection{Handler: h, listener: listener, socket: client, setbacks: setbacks{}}
	c.host = auth.HostOf(client.Address)
	c.setPrincipal(auth.Anonymous)
	return c, c.authenticate()
}

// setPrincipal says whose rights and quotas the following requests are served under.
func (c *connection) setPrincipal(principal string) {
	c.client = acl.Client{Principal: principal, Host: c.host}
}

// A connection is what the requests of one client share.
type connection struct {
	*Handler
	loginState
	listener string
	host     string
	client   acl.Client
	socket   server.Client
	served   bool // it has sent a request, other than those of its first login
	rdkafka  bool // see departureGrace

	// Reused by each request, since only produces overlap and those only while they wait.
	produceRequest protocol.Produce
	burst          replica.Burst
	waiter         replica.Waiter // belongs to the goroutine that replies
	setbacks       setbacks
	producerNote   producerNote
	lastMeters     *quota.Meters
	workingSince   time.Time // from when the inline part of the request is charged; zero if it is free
	fetchState     fetchState
}

// A call is one request.
type call struct {
	*connection
	route    *route
	header   protocol.Header // without the client id, which points into the frame
	received time.Time
	usage
	clientID string          // of a request that may wait
	ctx      context.Context // likewise; ends with the connection
}

// dispatch serves a request that the connection's login allows.
func (c *connection) dispatch(header protocol.Header, body []byte, out *server.Output) (server.Wait, error) {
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
	if !c.served && c.isKnown() {
		c.noticePeer(header.ClientID)
		c.producerNote.clientID = string(header.ClientID[:min(len(header.ClientID), maxNotedClientID)])
	}
	if err := request.measure(body); err != nil {
		return nil, err
	}
	if r.waits {
		request.clientID = string(header.ClientID)
	}
	if c.isKnown() && !r.unmetered {
		request.meter(header.ClientID)
	}
	defer request.stopWorking()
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

// reply writes resp, and counts the request as done.
func (c *call) reply(resp kmsg.Response, out *server.Output) error {
	resp.SetVersion(c.header.Version)
	if millis := c.throttle(out); millis > 0 {
		if resp, ok := resp.(kmsg.SetThrottleResponse); ok {
			resp.SetThrottle(millis)
		}
	}
	frame := out.Begin(c.header, c.flexible())
	c.done()
	return out.End(frame, resp.AppendTo(out.Bytes()))
}

func (c *call) done() { c.route.stats.Served(c.header.Version, time.Since(c.received)) }
