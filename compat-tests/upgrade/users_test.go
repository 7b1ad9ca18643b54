package upgrade

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// addUser creates a SCRAM user, a topic of the same name, and an ACL that shows the user that topic.
func (f *fixture) addUser(name string) {
	f.t.Helper()
	ctx, admin := drive.Context(f.t), f.own.Admin
	f.own.CreateTopic(name, 1, nil)
	users, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{
		{User: name, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: name + "-secret"},
	})
	f.must(err)
	f.must(users.Error())
	acls, err := admin.CreateACLs(ctx, kadm.NewACLs().Topics(name).Allow("User:"+name).
		Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	f.must(err)
	f.must(acls[0].Err)
}

// checkUsers has each user log in at every broker, and see its own topic and no other.
func (f *fixture) checkUsers(names ...string) {
	f.t.Helper()
	for _, name := range names {
		login := scram.Auth{User: name, Pass: name + "-secret"}.AsSha256Mechanism()
		client := drive.Franz(f.t, f.Cluster, kgo.SeedBrokers(f.logins...), kgo.SASL(login))
		for _, broker := range client.SeedBrokers() {
			drive.Eventually(f.t, func(ctx context.Context) error {
				resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, broker)
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				var seen []string
				for _, topic := range resp.Topics {
					seen = append(seen, *topic.Topic)
				}
				if !slices.Equal(seen, []string{name}) {
					return fmt.Errorf("%s sees the topics %q", name, seen)
				}
				return nil
			})
		}
		client.Close()
	}
}
