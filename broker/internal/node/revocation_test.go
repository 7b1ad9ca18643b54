package node_test

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/protocol"
)

func TestANodeThatIsBehindStopsTrustingStoredPasswords(t *testing.T) {
	inTrioWith(t, map[string]string{
		"listener.security.protocol.map": "CONTROLLER:SASL_PLAINTEXT", "sasl.enabled.mechanisms": "SCRAM-SHA-256",
		"sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required username=node password=secret;",
	}, func(c *trio) {
		const victim = 3
		logIn := func(user string) (*protocol.Client, error) {
			socket, err := c.client.Connect(c.t.Context(), fmt.Sprint(trioAddress(victim), ":9093"))
			if err != nil {
				c.t.Fatal(err)
			}
			c.t.Cleanup(func() { socket.Close() })
			client := protocol.NewClient(socket, "test", 1<<20)
			_, err = client.LogIn(c.t.Context(), scram.Auth{User: user, Pass: "secret"}.AsSha256Mechanism(), "")
			return client, err
		}
		salted, _ := pbkdf2.Key(sha256.New, "secret", []byte("salt"), 4096, sha256.Size)
		c.ask(1, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: "alice", Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: salted},
		}})
		open, err := logIn("alice")
		if err != nil {
			c.t.Fatal(err)
		}

		c.stores[victim].hang()
		defer c.stores[victim].thaw()
		c.ask(1, &kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "alice", Mechanism: 1}},
		}) // which returns when the victim is fenced
		_, err = logIn("alice")
		if _, final := errors.AsType[*protocol.LoginError](err); err == nil || final {
			c.t.Errorf("a login of the deleted user gave %v, and should only be put off", err)
		}
		if _, err := logIn("node"); err != nil {
			c.t.Errorf("a login of a declared user gave %v", err)
		}
		time.Sleep(2 * time.Second)
		if _, err := protocol.Request[kmsg.Response](open, kmsg.NewPtrDescribeClientQuotasRequest()); err == nil {
			c.t.Error("the deleted user is still served")
		}
	})
}
