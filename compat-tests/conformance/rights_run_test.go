package conformance

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A rightsRow says which rights a request needs: all of them, and no more.
type rightsRow struct {
	span
	variant string
	needs   []right
	request func(*scene) kmsg.Request
	// served is the error that the request meets once it is allowed, or nil.
	served *kerr.Error
	// A row runs on every listener that has its API, unless it is for one kind.
	brokerOnly, controllerOnly bool
}

type right struct {
	op   kmsg.ACLOperation
	kind kmsg.ACLResourceType
	// refusal is the error without it, if that is not the usual one for its kind of resource.
	refusal *kerr.Error
}

func (r right) refused() []*kerr.Error {
	return []*kerr.Error{cmp.Or(r.refusal, map[kmsg.ACLResourceType]*kerr.Error{
		onTopic: kerr.TopicAuthorizationFailed, onGroup: kerr.GroupAuthorizationFailed,
		onCluster: kerr.ClusterAuthorizationFailed, onTransaction: kerr.TransactionalIDAuthorizationFailed,
	}[r.kind])}
}

// A scene is what the requests of one row refer to. All its names start alike, so that prefixed
// ACLs cover them.
type scene struct {
	admin              *client
	prefix             string
	topic              topic
	group, transaction string
	version            int16
	// allowed is set when the request is meant to succeed, and so needs its preparations.
	allowed, onController bool
	names                 int
}

func (s *scene) fresh() string {
	s.names++
	return fmt.Sprintf("%s-%03d", s.prefix, s.names)
}

func (g *aclNode) testEveryAPIHasARow(t *testing.T) {
	rows := rightsTable()
	served := []versionTable{apis()}
	if target.product == harness.Ottla {
		served = append(served, target.advertised[g.users], target.advertised[g.usersController])
	}
	for _, table := range served {
		for key, s := range table {
			for version := s.from; version <= s.to; version++ {
				covers := func(r rightsRow) bool { return r.key == key && r.from <= version && version <= r.to }
				// Logging in takes no rights, as every row shows.
				if !slices.ContainsFunc(rows, covers) && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
					t.Errorf("rightsTable does not say who may call %s v%d", key.Name(), version)
				}
			}
		}
	}
}

func (g *aclNode) testRightsTable(t *testing.T) {
	t.Parallel()
	for _, row := range rightsTable() {
		row.span = row.onTarget()
		if row.from > row.to {
			continue
		}
		t.Run(row.key.Name()+row.variant, func(t *testing.T) {
			t.Parallel()
			g.checkRow(&client{T: t, link: &link{address: g.admin}, key: -1, version: -1}, row)
		})
	}
}

// checkRow sends the row's request at each version as a user without rights, as users who each
// lack one, and as a user who has just those that are needed.
func (g *aclNode) checkRow(c *client, row rightsRow) {
	s := &scene{admin: c, prefix: uniqueName()}
	s.topic, s.group, s.transaction = c.createTopic(topicSpec(s.fresh(), 1)), s.fresh(), s.fresh()
	c.awaitCoordinator(s.group)
	c.ok("commit", c.outsider(s.group).commit(s.topic, 0, 0))

	var acls []aclBinding
	userWith := func(rights []right) user {
		u := g.newUser()
		for _, r := range rights {
			a := allow(r.op, r.kind, s.prefix).asPrefix()
			if r.kind == onCluster {
				a = allow(r.op, onCluster, clusterName)
			}
			acls = append(acls, a.of(u.principal()))
		}
		return u
	}
	uninitialized, entitled := userWith(nil), userWith(row.needs)
	var lacking []user
	for i := 0; i < len(row.needs) && len(row.needs) > 1; i++ {
		lacking = append(lacking, userWith(slices.Delete(slices.Clone(row.needs), i, i+1)))
	}
	g.grant(c, acls...)

	for _, address := range []string{g.users, g.usersController} {
		_, advertised := target.advertised[address][row.key]
		s.onController = address == g.usersController
		if s.onController && (!advertised || row.brokerOnly) || !s.onController && row.controllerOnly {
			continue
		}
		for s.version = row.from; s.version <= row.to; s.version++ {
			ask := func(u user, s *scene) kmsg.Response {
				user := c.login(address, u)
				defer user.link.close()
				user.key, user.version, s.allowed = row.key, s.version, u == entitled
				return call[kmsg.Response](user, row.request(s))
			}
			what := fmt.Sprintf("v%d (controller: %v)", s.version, s.onController)
			if len(row.needs) > 0 {
				refusal := ask(uninitialized, s)
				c.Logf("%s is refused with %s", what, s.dump(refusal))
				equal(c, what+" without rights", errorsIn(refusal), row.needs[0].refused())
				s.revealsNothing(what, refusal, func(ghost *scene) kmsg.Response { return ask(uninitialized, ghost) })
			}
			for i, u := range lacking {
				r := row.needs[i]
				equal(c, fmt.Sprintf("%s without %v on the %v", what, r.op, r.kind), errorsIn(ask(u, s)), r.refused())
			}
			want := slices.DeleteFunc([]*kerr.Error{row.served}, func(e *kerr.Error) bool { return e == nil })
			equal(c, what+" with the rights", errorsIn(ask(entitled, s)), want)
		}
	}
}

// revealsNothing requires the same refusal, byte for byte, for names that nothing has.
func (s *scene) revealsNothing(what string, refusal kmsg.Response, ask func(*scene) kmsg.Response) {
	ghost := *s
	ghost.prefix = uniqueName()
	rename := func(name string) string { return ghost.prefix + name[len(s.prefix):] }
	ghost.topic.name, ghost.group, ghost.transaction = rename(s.topic.name), rename(s.group), rename(s.transaction)
	equal(s.admin, what+" for what does not exist", ghost.dump(ask(&ghost)), s.dump(refusal))
}

// eachFieldNamed visits the fields of that name anywhere in a message.
func eachFieldNamed(name string, v reflect.Value, visit func(reflect.Value)) {
	v = reflect.Indirect(v)
	switch v.Kind() {
	case reflect.Slice:
		for i := 0; v.Type().Elem().Kind() == reflect.Struct && i < v.Len(); i++ {
			eachFieldNamed(name, v.Index(i), visit)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == name {
				visit(value)
			} else {
				eachFieldNamed(name, value, visit)
			}
		}
	}
}

// errorsIn returns the distinct errors anywhere in a response.
func errorsIn(response kmsg.Response) []*kerr.Error {
	found := []*kerr.Error{}
	eachFieldNamed("ErrorCode", reflect.ValueOf(response), func(code reflect.Value) {
		if err := kerr.TypedErrorForCode(int16(code.Int())); err != nil && !slices.Contains(found, err) {
			found = append(found, err)
		}
	})
	return found
}

// dump shows a response without what differs from run to run, so that two can be compared.
func (s *scene) dump(response kmsg.Response) string {
	eachFieldNamed("ErrorMessage", reflect.ValueOf(response), func(field reflect.Value) {
		// Kafka describes the connection in its refusals of cluster rights.
		if message := field.Interface().(*string); strings.HasPrefix(text(message), "Request Request(") {
			*message = "Cluster authorization failed."
		}
	})
	encoded := bytes.ReplaceAll(response.AppendTo(nil), []byte(s.prefix), []byte("NAME"))
	return fmt.Sprintf("%q", bytes.ReplaceAll(encoded, s.topic.id[:], []byte("ID")))
}
