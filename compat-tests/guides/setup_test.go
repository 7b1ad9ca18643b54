package guides

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func takeFirstSteps(sh *terminal) {
	const metrics, ready = "--metrics-listen localhost:9644", "Ottla is ready on localhost:9092"
	server := sh.another()
	server.serve("ottla", "--listen localhost:9092 "+metrics, ready)
	sh.run("kcat -P", "hello\n")
	sh.run("ottla topic create", "table-4\ttwo teas\n", "Lag:          0", "a member joined")
	server.interrupt()
	sh.do("ls data", "greetings-0", "orders-2")

	server.serve("server.properties", metrics, ready)
	server.interrupt("have no effect in Ottla: share.coordinator.state.topic.min.isr")
	sh.do("ls ottla-data", "meta.properties")

	server.serve("ottla dev", "--listen localhost:9092 "+metrics, ready)
	sh.do("ottla cluster status", sh.ports.replace("localhost:9093"), sh.ports.replace("localhost:9094"))
	server.interrupt()
}

func formAndChangeACluster(sh *terminal) {
	const replicas = `ottla cluster status | awk '$4 == "up" {print "broker", $1, "has", $6}'`
	sh.run("ottla topic create", "12 partitions, 3 replicas")
	sh.awaitVoters("1 2 3")
	sh.produce("one")

	sh.run("node.id=4")
	sh.await(replicas, "broker 4 has 9\n")
	sh.run("kafka-configs.sh", "Completed updating default config")
	sh.run("plan.json", "Successfully started")
	sh.await(`ottla topic describe orders | awk '$1 == 0 {print "on", $3}'`, "on 4,2,3\n")

	sh.run("ottla cluster drain", "Broker 4 is no longer registered")
	sh.await(replicas, "broker 1 has 12\nbroker 2 has 12\nbroker 3 has 12\n")

	sh.run("add-controller", "Added controller 5")
	sh.awaitVoters("1 2 3 5")
	sh.run("remove-controller", "Removed")
	sh.awaitVoters("1 2 3")
	sh.wantRecords("one")
}

func growASingleNode(sh *terminal) {
	cluster := sh.prepare(harness.Options{Nodes: 3})
	first := cluster.Node(1)
	first.Configure(map[string]string{
		"node.id": "", "process.roles": "", "controller.listener.names": "", "controller.quorum.voters": "",
		"listeners": "PLAINTEXT://" + first.Addr(), "offsets.topic.num.partitions": "3",
	})
	sh.must(first.Start())
	sh.do("ottla topic create orders")
	sh.produce("one", "two")
	sh.do("ottla consume orders --group billing --count 1")

	var voters []string
	for _, n := range cluster.Nodes() {
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID(), n.ControllerAddr()))
	}
	first.Configure(map[string]string{
		"node.id": "1", "controller.quorum.voters": strings.Join(voters, ","),
		"listeners": "PLAINTEXT://" + first.Addr() + ",CONTROLLER://" + first.ControllerAddr(),
	})
	sh.must(first.Restart(), cluster.StartAll())
	sh.run("--replicas 3", "Healthy: 3 brokers up")
	sh.awaitVoters("1 2 3")

	// The cluster no longer needs the first node, for records or for offsets.
	sh.must(first.Kill(), first.Wipe())
	sh.use(cluster.Node(2))
	sh.wantValues("one", "two")
	sh.await("ottla group describe billing", "Lag:          1")
}

func secureACluster(sh *terminal) {
	sh.run("openssl req")
	sh.run("node_password=")
	sh.run("ottla user create", "1 partition, 3 replicas")
	sh.run("kcat $as_alice -C", "hello\n")
	sh.runFailing("payroll", 1, "Topic authorization failed")

	sh.run("grep renewed", "renewed")
	sh.await("openssl s_client -connect localhost:9191", sh.do("openssl x509 -in node1.pem"))

	sh.do("certify 4; cat node4.pem node4.key >stolen.pem; cat node2.pem node2.key >valid.pem")
	sh.must(sh.callController("localhost:9291", "stolen.pem"))
	sh.run("-revoke")
	for _, controller := range []string{"localhost:9291", "localhost:9292", "localhost:9293"} {
		drive.Eventually(sh.t, func(context.Context) error {
			err := sh.callController(controller, "stolen.pem")
			if err == nil {
				return errors.New(controller + " accepts the revoked certificate")
			}
			return nil
		})
		sh.must(sh.callController(controller, "valid.pem"))
	}
	sh.wantRecords("hello")
}

// callController sends one request over TLS, with the certificate and the key in the given file.
func (sh *terminal) callController(address, file string) error {
	own := []byte(read(sh.t, filepath.Join(sh.dir, file)))
	certificate, err := tls.X509KeyPair(own, own)
	sh.must(err)
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM([]byte(read(sh.t, filepath.Join(sh.dir, "ca.pem"))))
	client, err := kgo.NewClient(kgo.SeedBrokers(sh.ports.replace(address)),
		kgo.DialTLSConfig(&tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: authorities}))
	sh.must(err)
	defer client.Close()
	_, err = client.SeedBrokers()[0].Request(drive.Context(sh.t), kmsg.NewPtrApiVersionsRequest())
	return err
}

func scrapeANode(sh *terminal) {
	sh.start(harness.Options{})
	sh.produce("two", "three")
	sh.do("ottla consume orders --group billing --count 1")
	sh.run("curl", `kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"} 2`)

	// Listing the node under "targets" is the reader's step. The shorter interval only saves time.
	for _, name := range []string{"docs/monitoring/prometheus.yml", "docs/monitoring/alerts.yml"} {
		shipped := read(sh.t, inRepository(sh.t, name))
		write(sh.t, filepath.Join(sh.dir, name), sh.ports.replace(strings.ReplaceAll(shipped, "15s", "1s")))
	}
	server := sh.another()
	server.serve("prometheus", "", "Server is ready")
	sh.await("curl -s localhost:9090/api/v1/query?query=kafka_consumergroup_lag_sum", `"job":"ottla"`, `"2"]`)
	sh.do("curl -s localhost:9090/api/v1/rules", "OttlaConsumerLagging")
}

func upgradeFromTheFirstRelease(sh *terminal) {
	old, err := harness.FirstReleaseBinary()
	sh.must(err)
	current, err := harness.OttlaBinary()
	sh.must(err)
	cluster := sh.prepare(harness.Options{Nodes: 3})
	for _, n := range cluster.Nodes() {
		n.UseBinary(old)
	}
	sh.must(cluster.StartAll())
	sh.do("ottla topic create orders")
	sh.produce("one")
	sh.awaitHealthy()

	sh.run("ottla cluster health", "Healthy: 3 brokers up")
	for _, n := range cluster.Nodes() {
		if n.ID() == 3 {
			sh.runFailing("--dry-run", 1, "Broker 3 only supports")
		}
		n.UseBinary(current)
		sh.must(n.Restart())
		sh.run("--wait", "Healthy: 3 brokers up")
	}
	sh.await("ottla cluster upgrade --dry-run", "Would raise") // node 3 registers as a controller separately
	sh.run("--dry-run", "Would raise the format level from 1 to 2")
	sh.run("ottla cluster upgrade", "Raised the format level from 1 to 2")
	sh.produce("two")
	sh.wantRecords("one", "two")
}

func replaceADisk(sh *terminal) {
	cluster := sh.start(harness.Options{Nodes: 3})
	// The record and the quorum survive only if each node is whole again before the next loses its disk.
	for _, n := range cluster.Nodes() {
		sh.use(n)
		sh.run("ottla cluster health", "Healthy: 3 brokers up")
		sh.must(n.Stop(), n.Wipe(), n.Start())
		sh.run("--wait", "Healthy: 3 brokers up")
	}
	sh.wantRecords("one")
}

func retireADeadNode(sh *terminal) {
	cluster := sh.start(harness.Options{Nodes: 3})
	sh.must(cluster.Node(3).Kill())
	_, err := cluster.AddNode(harness.Broker, nil)
	sh.must(err)
	sh.run("ottla cluster drain")
	sh.run("unregister", "Broker 3 is no longer registered")
	sh.await(`ottla cluster status | awk '$4 == "up" {print "broker", $1, "has", $6}'`, "broker 4 has 1\n")
	sh.wantValues("one")
}
