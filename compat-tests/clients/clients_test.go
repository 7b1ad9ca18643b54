package clients

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A client is a driver and what its library can do.
type client struct {
	name    string
	command func(args ...string) *exec.Cmd
	codecs  []string
	// autoCreates says that the client can create a topic only by asking about it.
	autoCreates bool
	// serverAssigns makes it use the consumer protocol of KIP-848.
	serverAssigns bool
}

// allCodecs is indexed by the codec's number in a record batch.
var allCodecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func kcat() client {
	return client{name: "kcat", codecs: allCodecs, autoCreates: true,
		command: func(args ...string) *exec.Cmd {
			cmd := exec.Command("drivers/kcat", args...)
			cmd.Err = drive.Pinned("kcat").Err // installs it, before any wait for its work begins
			return cmd
		}}
}

func allClients(t *testing.T) []client {
	goDriver := filepath.Join(t.TempDir(), "driver")
	drive.Run(t, exec.Command("go", "build", "-o", goDriver, "./drivers/go"))
	inGo := func(library string) client {
		return client{name: library, codecs: allCodecs, command: func(args ...string) *exec.Cmd {
			return exec.Command(goDriver, append([]string{library}, args...)...)
		}}
	}
	inPython := func(library string) client {
		return client{name: library, codecs: allCodecs, command: func(args ...string) *exec.Cmd {
			return drive.Pinned("python", append([]string{"drivers/driver.py", library}, args...)...)
		}}
	}
	java := client{name: "java", codecs: allCodecs, command: func(args ...string) *exec.Cmd {
		args = append([]string{"drivers/Driver.java"}, args...)
		return harness.KafkaCommand(t.Context(), harness.Kafka44, args...)
	}}
	kafkaJS := client{name: "kafkajs", codecs: []string{"none", "gzip"},
		command: func(args ...string) *exec.Cmd {
			return drive.Pinned("node", append([]string{"drivers/driver.js"}, args...)...)
		}}
	return []client{
		java, kcat(), inGo("franz-go"), inGo("sarama"), inGo("kafka-go"),
		inPython("confluent-kafka"), inPython("kafka-python"), kafkaJS,
	}
}

func TestClientsOnOneBroker(t *testing.T)    { testClients(t, 1) }
func TestClientsOnThreeBrokers(t *testing.T) { testClients(t, 3) }

func TestConsumerProtocolOnThreeBrokers(t *testing.T) {
	for _, c := range allClients(t) {
		if c.name == "java" || c.name == "confluent-kafka" {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				c.serverAssigns, c.codecs = true, []string{"none"}
				testClient(t, c, 3)
			})
		}
	}
}

func testClients(t *testing.T, brokers int) {
	for _, c := range allClients(t) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			testClient(t, c, brokers)
		})
	}
}

func testClient(t *testing.T, c client, brokers int) {
	cluster := harness.Start(t, harness.Options{Nodes: brokers, Settings: map[string]string{
		// With automatic creation on, a create that did nothing would go unnoticed.
		"auto.create.topics.enable": strconv.FormatBool(c.autoCreates),
		"num.partitions":            strconv.Itoa(partitions),
	}})
	s := newStage(t, c, cluster)
	s.createWithClient()
	written := s.produceWithEveryCodec()

	t.Log("one member reads everything")
	first := s.join("readers", "first")
	s.expect(written, first)

	t.Log("a second member takes half of the partitions")
	second := s.join("readers", "second")
	s.awaitShares(first, second)
	s.expect(s.write(), first, second)

	t.Log("the first member leaves")
	first.leave()
	s.awaitShares(second)
	s.expect(s.write(), second)

	t.Log("a running member carries on through a restart")
	for _, node := range cluster.Nodes() {
		drive.Must(t, node.Restart())
		s.own.AwaitInSync()
	}
	second.mayRepeat = true // it may read before it finds that it has to rejoin
	s.expect(s.write(), second)
	second.leave()

	t.Log("a new member resumes from the commits after a crash")
	written = s.write()
	drive.Must(t, cluster.KillAll())
	drive.Must(t, cluster.StartAll())
	third := s.join("readers", "third")
	s.expect(written, third)
	third.leave()
}
