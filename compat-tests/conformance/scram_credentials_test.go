package conformance

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	scramUpsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	scramDeletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
	scramInfo      = kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo
)

const scram256, scram512 int8 = 1, 2

func scramPassword(user string, mechanism int8, iterations int32, password string) scramUpsertion {
	newHash := map[bool]func() hash.Hash{true: sha256.New, false: sha512.New}[mechanism == scram256]
	salted, _ := pbkdf2.Key(newHash, password, []byte("some salt"), int(iterations), newHash().Size()) // fails only in FIPS mode
	return scramUpsertion{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte("some salt"), SaltedPassword: salted}
}

// alterCredentials returns the code for the one user that it is about.
func (c *client) alterCredentials(deletions []scramDeletion, upsertions ...scramUpsertion) int16 {
	c.Helper()
	return only(c, call[*kmsg.AlterUserSCRAMCredentialsResponse](c,
		&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions}).Results).ErrorCode
}

func (c *client) describeCredentials(users ...string) []kmsg.DescribeUserSCRAMCredentialsResponseResult {
	c.Helper()
	request := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, user := range users {
		request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	response := call[*kmsg.DescribeUserSCRAMCredentialsResponse](c, request)
	c.ok("describe", response.ErrorCode)
	return response.Results
}

func (c *client) awaitCredentials(user string, count int) []scramInfo {
	c.Helper()
	c.applied("the credentials show", func() bool { return len(only(c, c.describeCredentials(user)).CredentialInfos) == count })
	return only(c, c.describeCredentials(user)).CredentialInfos
}

func TestSCRAMCredentialsAreKeptPerMechanismUntilDeleted(t *testing.T) {
	all(kmsg.AlterUserSCRAMCredentials).each(t, func(c *client) {
		for _, admin := range c.onBothListeners() {
			user := uniqueName()
			c.ok("SHA-256", admin.alterCredentials(nil, scramPassword(user, scram256, 4096, "a")))
			c.ok("SHA-256 again", admin.alterCredentials(nil, scramPassword(user, scram256, 5000, "b")))
			c.ok("SHA-512", admin.alterCredentials(nil, scramPassword(user, scram512, 16384, "c")))
			sameItems(c, "credentials", c.awaitCredentials(user, 2),
				[]scramInfo{{Mechanism: scram256, Iterations: 5000}, {Mechanism: scram512, Iterations: 16384}})

			deletion := []scramDeletion{{Name: user, Mechanism: scram256}}
			c.ok("delete", admin.alterCredentials(deletion))
			c.code("delete again", admin.alterCredentials(deletion), kerr.ResourceNotFound)
			equal(c, "what is left", only(c, c.awaitCredentials(user, 1)).Mechanism, scram512)
		}
	})
}

func TestUnusableSCRAMCredentialsAreRefused(t *testing.T) {
	all(kmsg.AlterUserSCRAMCredentials).each(t, func(c *client) {
		user := uniqueName()
		good := scramPassword(user, scram256, 4096, "a")
		c.code("no name", c.alterCredentials(nil, scramPassword("", scram256, 4096, "a")), kerr.UnacceptableCredential)
		c.code("few iterations", c.alterCredentials(nil, scramPassword(user, scram256, 4095, "a")), kerr.UnacceptableCredential)
		c.code("many iterations", c.alterCredentials(nil, scramPassword(user, scram256, 16385, "a")), kerr.UnacceptableCredential)
		c.code("mechanism 3", c.alterCredentials(nil, scramPassword(user, 3, 4096, "a")), kerr.UnsupportedSaslMechanism)
		c.code("deleting mechanism 0", c.alterCredentials([]scramDeletion{{Name: user}}), kerr.UnsupportedSaslMechanism)
		c.code("twice", c.alterCredentials(nil, good, scramPassword(user, scram512, 4096, "a")), kerr.DuplicateResource)
		c.code("nothing was stored", only(c, c.describeCredentials(user)).ErrorCode, kerr.ResourceNotFound)

		good.SaltedPassword = []byte("x")
		c.code("no hash", c.alterCredentials(nil, good), differs(nil, kerr.UnacceptableCredential))
	})
}

func TestDescribingSCRAMCredentialsAnswersOnceForEachUser(t *testing.T) {
	all(kmsg.DescribeUserSCRAMCredentials).each(t, func(c *client) {
		user := uniqueName()
		c.ok("create", c.alterCredentials(nil, scramPassword(user, scram512, 4096, "a")))
		want := c.awaitCredentials(user, 1)
		listed := find(c, c.describeCredentials(), func(r kmsg.DescribeUserSCRAMCredentialsResponseResult) bool { return r.User == user })
		equal(c, "among all", listed.CredentialInfos, want)
		c.code("unknown", only(c, c.describeCredentials(uniqueName())).ErrorCode, kerr.ResourceNotFound)
		c.code("twice", only(c, c.describeCredentials(user, user)).ErrorCode, kerr.DuplicateResource)
	})
}
