package cli_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/broker/brokertest"
)

// misadvertising starts a broker that sends its clients to another address, and returns its own.
func misadvertising(t *testing.T, advertised string) string {
	b, err := broker.Start(within(t), broker.Options{Logger: slog.New(slog.DiscardHandler), Settings: map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0", "advertised.listeners": "PLAINTEXT://" + advertised,
		"log.dirs": t.TempDir(), "ottla.metrics.listen": "off",
	}})
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return b.Addr()
}

func TestDoctorPassesAHealthyCluster(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(2))
	sh.ok("doctor").shows(cluster.Node(1).Addr()+" bootstrap ok", cluster.Node(2).Addr()+" broker 2 ok", "can reach every broker")
}

func TestDoctorSaysWhatToAdvertise(t *testing.T) {
	_, other := start(t)
	address := misadvertising(t, other.Addr())
	sh := shellFor(t, address)
	sh.run("doctor").exits(7, "1 of 2 addresses").shows("broker 1 failed", "a broker of another cluster answers there",
		"in advertised.listeners of broker 1, replace "+other.Addr()+" with "+address)
	shellFor(t, other.Addr()+","+address).run("doctor").exits(7).shows(address + " bootstrap failed")

	other.Node(1).Stop()
	sh.run("doctor -o json").exits(7).shows(`"healthy": false`, `"broker": 1, "status": "failed", "step": "connect"`)
	sh.run("topic create orders").exits(3, "broker 1 advertises "+other.Addr(), "ottla doctor")
}

func TestDoctorRecognisesWhatIsNoUsableBroker(t *testing.T) {
	sh, cluster := start(t)
	sh.run("doctor --tls").exits(3).shows("the listener does not use TLS")

	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	shellFor(t, web.Listener.Addr().String()).run("doctor").exits(3).shows("does not speak the Kafka protocol")

	cluster.Node(1).Isolate()
	sh.with("--timeout", "300ms").run("doctor").exits(3).shows("bootstrap failed")
	cluster.Node(1).Kill()
	sh.run("doctor").exits(3).shows("the connection is refused")
}
