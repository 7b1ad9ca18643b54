package security

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// These are the steps that docs/guides/security.md gives, with SCRAM on both listeners.
func TestNodesChangeTheirUserByRollingRestartsUnderLoad(t *testing.T) {
	const (
		asOld, asNext = `username="old" password="old-secret"`, `username="next" password="next-secret"`
		declareBoth   = ` user_old="old-secret" user_next="next-secret"`
	)
	login := func(options, superUsers string) map[string]string {
		return map[string]string{
			"sasl.jaas.config": credentials.Package + "scram.ScramLoginModule required " + options + ` user_admin="admin-secret";`,
			"super.users":      "User:admin;" + superUsers,
		}
	}
	as := func(user string) kgo.Opt {
		return kgo.SASL(scram.Auth{User: user, Pass: user + "-secret"}.AsSha512Mechanism())
	}
	cluster, err := harness.Prepare(harness.Options{Product: harness.Ottla, Nodes: 3, Settings: map[string]string{
		"listener.security.protocol.map": "CONTROLLER:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":        "SCRAM-SHA-512",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
	}})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	for _, n := range cluster.Nodes() {
		n.Configure(map[string]string{"listeners": "SASL_PLAINTEXT://" + n.Addr() + ",CONTROLLER://" + n.ControllerAddr()})
		n.Configure(login(asOld, "User:old"))
	}
	drive.Must(t, cluster.StartAll())
	admin := drive.Connect(t, cluster, as("admin"))
	admin.CreateTopic(topic, 3, nil)
	writer := admin.StartWriter(topic, 0, 2*time.Millisecond)
	drive.Must(t, drive.Franz(t, cluster, as("old")).Ping(drive.Context(t)))

	for _, step := range []map[string]string{
		login(asOld+declareBoth, "User:old;User:next"),
		login(asNext+declareBoth, "User:old;User:next"),
		login(asNext, "User:next"),
	} {
		for _, n := range cluster.Nodes() {
			n.Configure(step)
			drive.Must(t, n.Restart())
			admin.AwaitInSync()
			writer.AwaitProgress()
		}
	}
	admin.CheckWritten(writer)
	for _, n := range cluster.Nodes() {
		if log := n.Log(); strings.Contains(log, "cannot authenticate") || strings.Contains(log, "may not act") {
			t.Errorf("node %d was refused by another", n.ID())
		}
	}
	if err := drive.Franz(t, cluster, as("old")).Ping(drive.Context(t)); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a login of the old user gave %v", err)
	}
}
