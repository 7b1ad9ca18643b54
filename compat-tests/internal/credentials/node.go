package credentials

import (
	"maps"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// StartNode starts a node of the selected product that has further listeners, given as name to
// protocol, beside its open ones. It returns their addresses.
func (i *Issuer) StartNode(t *testing.T, protocols map[string]string, settings ...map[string]string) (*harness.Cluster, map[string]string) {
	// Kafka reads a JWKS only from the addresses that its JVM is told about.
	t.Setenv("JAVA_TOOL_OPTIONS", "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+i.URL)
	cluster, err := harness.Prepare(harness.Options{})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	node, addresses := cluster.Node(1), map[string]string{}
	listeners := "PLAINTEXT://" + node.Addr() + ",CONTROLLER://" + node.ControllerAddr()
	protocolMap := "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	for _, name := range slices.Sorted(maps.Keys(protocols)) {
		addresses[name] = drive.FreeAddr(t)
		listeners += "," + name + "://" + addresses[name]
		protocolMap += "," + name + ":" + protocols[name]
	}
	node.Configure(map[string]string{"listeners": listeners, "listener.security.protocol.map": protocolMap})
	for _, more := range settings {
		node.Configure(more)
	}
	drive.Must(t, node.Start())
	return cluster, addresses
}
