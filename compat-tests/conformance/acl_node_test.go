package conformance

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// An aclNode enforces ACLs. Its usual listeners are the super user's, and two more take logins.
type aclNode struct {
	admin, adminController string
	users, usersController string
	taken                  atomic.Int32
}

const (
	aclNodeUsers    = 400
	aclNodePassword = "guarded"
)

// TestWithAnAuthorizer starts a node of its own, since the shared one lets everyone do everything.
func TestWithAnAuthorizer(t *testing.T) {
	g := startACLNode(t)
	t.Run("RightsTable", g.testRightsTable)
	t.Run("EveryAPIHasARow", g.testEveryAPIHasARow)
	t.Run("ACLsAreStoredAndFiltered", g.testACLsAreStoredAndFiltered)
	t.Run("BadACLsAreRefused", g.testBadACLsAreRefused)
	t.Run("Rules", g.testRules)
	t.Run("ListsShowOnlyWhatMayBeDescribed", g.testLists)
	t.Run("AuthorizedOperations", g.testAuthorizedOperations)
	t.Run("IDsRevealNoNames", g.testIDsRevealNoNames)
	t.Run("ARequestIsServedInPart", g.testPartlyAllowed)
	t.Run("AFetchSessionLosesARevokedRight", g.testRevokedRight)
	t.Run("APatternMatchesOnlyWhatMayBeDescribed", g.testPatternSubscription)
	t.Run("OldDescribeLogDirsIsRefusedWithAnEmptyList", g.testOldDescribeLogDirs)
	t.Run("ByteQuotas", g.testByteQuotas)
	t.Run("RequestQuota", g.testRequestQuota)
	t.Run("MutationQuota", g.testMutationQuota)
}

func startACLNode(t *testing.T) *aclNode {
	cluster, err := harness.Prepare(harness.Options{Settings: nodeSettings(target.product)})
	drive.Must(t, err)
	node := cluster.Node(nodeID)
	t.Cleanup(func() {
		if t.Failed() {
			showErrors(node.Log())
		}
		drive.Must(t, cluster.Close())
	})
	g := &aclNode{
		admin: node.Addr(), adminController: node.ControllerAddr(), users: drive.FreeAddr(t), usersController: drive.FreeAddr(t),
	}

	var logins strings.Builder
	for i := range aclNodeUsers {
		fmt.Fprintf(&logins, " user_u%d=%q", i+1, aclNodePassword)
	}
	jaas := "org.apache.kafka.common.security.plain.PlainLoginModule required" + logins.String() + ";"
	node.Configure(map[string]string{
		"listeners": fmt.Sprintf("PLAINTEXT://%s,CONTROLLER://%s,USERS://%s,OPERATORS://%s",
			g.admin, g.adminController, g.users, g.usersController),
		"controller.listener.names":  "CONTROLLER,OPERATORS",
		"inter.broker.listener.name": "PLAINTEXT",
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT," +
			"USERS:SASL_PLAINTEXT,OPERATORS:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":                        "PLAIN",
		"listener.name.users.plain.sasl.jaas.config":     jaas,
		"listener.name.operators.plain.sasl.jaas.config": jaas,
		"authorizer.class.name":                          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                                    "User:ANONYMOUS",
		"offsets.topic.num.partitions":                   "2",
		"transaction.state.log.num.partitions":           "2",
	})
	drive.Must(t, cluster.StartAll())

	for _, address := range []string{g.admin, g.adminController, g.users, g.usersController} {
		target.advertised[address], err = askVersions(address)
		drive.Must(t, err)
		t.Cleanup(func() { delete(target.advertised, address) }) // only the shared node must be covered
	}
	return g
}

// each is [span.each] for a client of the super user.
func (g *aclNode) each(t *testing.T, s span, body func(*client)) {
	s.each(t, func(c *client) { body(c.at(g.admin)) })
}

// A user has no rights until it is given some.
type user string

func (g *aclNode) newUser() user { return user(fmt.Sprintf("u%d", g.taken.Add(1))) }

func (u user) principal() string { return "User:" + string(u) }

// login returns a client with the same pin on a new connection of the user.
func (c *client) login(address string, u user) *client {
	c.Helper()
	c = c.at(address)
	handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}
	c.write(c.link.frame(handshake))
	c.ok("handshake", receive[*kmsg.SASLHandshakeResponse](c).ErrorCode)
	c.write(c.link.frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + u + "\x00" + aclNodePassword)}))
	c.ok("log in", receive[*kmsg.SASLAuthenticateResponse](c).ErrorCode)
	return c
}

// as makes a user with the given ACLs, and logs in as it.
func (g *aclNode) as(c *client, acls ...aclBinding) (*client, user) {
	c.Helper()
	u := g.newUser()
	g.grant(c, mapped(acls, func(a aclBinding) aclBinding { return a.of(u.principal()) })...)
	return c.login(g.users, u), u
}

// grant creates ACLs, and returns once both the broker and the controller enforce them.
func (g *aclNode) grant(c *client, acls ...aclBinding) {
	c.Helper()
	if len(acls) == 0 {
		return
	}
	for _, result := range c.at(g.admin).unpinned().createACLs(acls...) {
		c.ok("create an ACL", result.ErrorCode)
	}
	g.await(c, acls[len(acls)-1], 1)
}

func (g *aclNode) revoke(c *client, a aclBinding) {
	c.Helper()
	only(c, c.at(g.admin).unpinned().deleteACLs(a.filter()).MatchingACLs)
	g.await(c, a, 0)
}

func (g *aclNode) await(c *client, a aclBinding, count int) {
	c.Helper()
	for _, address := range []string{g.admin, g.adminController} {
		c := c.at(address).unpinned()
		c.applied("the ACLs are in force", func() bool { return len(c.describeACLs(a.filter())) == count })
	}
}
