package deploy_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// A container is the image's files in a directory, and its variables. Nothing isolates it.
type container struct {
	t         *testing.T
	root      string
	variables []string
}

func newContainer(t *testing.T, binary string, variables ...string) *container {
	root, err := filepath.EvalSymlinks(t.TempDir())
	drive.Must(t, err)
	drive.Run(t, command("", nil, inRepository(t, "config/deploy/image/install"), binary, root))
	metrics := find(t, "Dockerfile", `^ENV (\w+=):9644$`) + drive.FreeAddr(t)
	return &container{t, root, append([]string{metrics}, variables...)}
}

// exec prepares a command line whose first word is a path in the image.
func (c *container) exec(line string) *exec.Cmd {
	words := strings.Fields(line)
	return command(c.root, c.variables, c.root+words[0], words[1:]...)
}

func (c *container) cmd() *exec.Cmd { return c.exec(find(c.t, "Dockerfile", `^CMD \["(.+)"\]`)) }

func (c *container) healthCheck() *exec.Cmd {
	return c.exec(find(c.t, "Dockerfile", `^HEALTHCHECK .* CMD \["(.+)"\]`))
}

func (c *container) start() *drive.Program {
	node := drive.Start(c.t, c.cmd())
	awaitOutput(c.t, node, "Ottla is ready")
	return node
}

func TestTheImageFindsTheDataAndSettingsOfEachOfKafkas(t *testing.T) {
	echo := filepath.Join(t.TempDir(), "echo")
	write(t, echo, "#!/bin/sh\necho \"$(pwd -P) $* [$KAFKA_ADVERTISED_LISTENERS]\"\n")
	const mount = "700 600 8:1 /volume/_data %s rw - ext4 /dev/sda1 rw\n"
	for _, c := range []struct{ variable, file, volume, want string }{
		{want: "/var/lib/kafka serve [PLAINTEXT://localhost:9092]"},
		{variable: "KAFKA_CFG_LISTENERS=A://:1", volume: "/bitnami/kafka/config/certs", want: "/var/lib/kafka serve []"},
		{variable: "KAFKA_LISTENERS=A://:1", volume: "/bitnami", want: "/bitnami/kafka serve []"},
		{file: "/mnt/shared/config", want: "/var/lib/kafka serve /mnt/shared/config/server.properties []"},
		{file: "/bitnami/kafka/config", volume: "/bitnami/kafka", want: "/bitnami/kafka serve /bitnami/kafka/config/server.properties []"},
	} {
		image := newContainer(t, echo, strings.Fields(c.variable)...)
		write(t, image.root+"/proc/self/mountinfo", strings.Replace(mount, "%s", c.volume, 1))
		if c.file != "" {
			write(t, image.root+c.file+"/server.properties", "")
		}
		if got := strings.ReplaceAll(drive.Run(t, image.cmd()), image.root, ""); got != c.want+"\n" {
			t.Errorf("%+v ran: %s", c, got)
		}
	}
}

// The variables, the script and the awaited line are those of Testcontainers' KafkaContainer.
func TestTheImageAnswersToTestcontainersAndToKafkasHealthChecks(t *testing.T) {
	client, internal, controller := drive.FreeAddr(t), drive.FreeAddr(t), drive.FreeAddr(t)
	c := newContainer(t, ottlaBinary(t), strings.Fields(`CLUSTER_ID=4L6g3nShT-eMCtK--X86sw KAFKA_NODE_ID=1
		KAFKA_LISTENERS=PLAINTEXT://`+client+`,BROKER://`+internal+`,CONTROLLER://`+controller+`
		KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://`+client+`,BROKER://`+internal+`
		KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=BROKER:PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
		KAFKA_INTER_BROKER_LISTENER_NAME=BROKER KAFKA_PROCESS_ROLES=broker,controller KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER
		KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1 KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS=1 KAFKA_TRANSACTION_STATE_LOG_MIN_ISR=1
		KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR=1 KAFKA_LOG_FLUSH_INTERVAL_MESSAGES=9223372036854775807
		KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS=0`)...)
	node := drive.Start(t, c.exec("/etc/kafka/docker/run"))
	awaitOutput(t, node, "Transitioning from RECOVERY to RUNNING")
	drive.Run(t, c.healthCheck())

	server := " --bootstrap-server " + client
	create := "/usr/bin/kafka-topics --create --topic a --partitions=3 --replication-factor 1 --config retention.ms=77" + server
	drive.Run(t, c.exec(create))
	drive.Run(t, c.exec(create+" --if-not-exists"))
	wantFailure(t, c.exec(create), "exists")
	for line, want := range map[string]string{
		"/opt/kafka/bin/kafka-broker-api-versions.sh" + server:                    client,
		"/usr/bin/kafka-cluster.sh cluster-id" + server:                           "4L6g3nShT-eMCtK--X86sw",
		"/opt/bitnami/kafka/bin/kafka-topics.sh --describe --topic a" + server:    "retention.ms",
		"/usr/bin/kafka-topics.sh --describe" + server:                            "\na ",
		"/usr/bin/kafka-topics --list --bootstrap-server=PLAINTEXT://" + internal: "\na ",
	} {
		wantAll(t, drive.Run(t, c.exec(line)), want)
	}
	wantFailure(t, c.exec("/usr/bin/kafka-topics --delete --topic a"+server), "lacks --delete")
	wantFailure(t, c.exec("/usr/bin/kafka-topics --list --topic a"+server), "not with --list")
	wantFailure(t, c.exec("/usr/bin/kafka-topics --list --command-config f"+server), "OTTLA_")

	node.Stop()
	c.variables = append(c.variables, "OTTLA_TIMEOUT=200ms")
	wantFailure(t, c.healthCheck(), "refused")
	wantFailure(t, c.exec("/usr/bin/kafka-broker-api-versions"+server), client)
}

func TestATopicToCreateWaitsForItsBrokers(t *testing.T) {
	client, controller := drive.FreeAddr(t), drive.FreeAddr(t)
	voters := "KAFKA_CONTROLLER_QUORUM_VOTERS=1@" + controller
	first := newContainer(t, ottlaBinary(t), voters, "KAFKA_NODE_ID=1", "KAFKA_CREATE_TOPICS=now:1:1,later:1:2",
		"KAFKA_LISTENERS=PLAINTEXT://"+client+",CONTROLLER://"+controller)
	describe := func(topic string) *exec.Cmd {
		return first.exec("/usr/local/bin/ottla topic describe -b " + client + " " + topic)
	}
	first.start().Stop() // waiting must not hold up a stop
	first.start()
	drive.Run(t, describe("now"))
	wantFailure(t, describe("later"), "later")
	newContainer(t, ottlaBinary(t), voters, "KAFKA_NODE_ID=2", "KAFKA_LISTENERS=PLAINTEXT://"+drive.FreeAddr(t)).start()
	drive.Eventually(t, func(context.Context) error { return describe("later").Run() })
}

// wantOnlyAliceIn requires that kcat gets in with all that it needs, and not without any one part.
func wantOnlyAliceIn(t *testing.T, address, mechanism string, authority *credentials.Certificate) {
	own := authority.Issue(t, "alice", time.Hour)
	certificate := []string{"-X", "ssl.certificate.location=" + own.File, "-X", "ssl.key.location=" + own.KeyFile}
	list := func(protocol, password, timeoutSeconds string, more ...string) *exec.Cmd {
		args := []string{"-L", "-b", address, "-X", "security.protocol=" + protocol, "-X", "ssl.ca.location=" + authority.File,
			"-X", "sasl.mechanism=" + mechanism, "-X", "sasl.username=alice", "-X", "sasl.password=" + password, "-m", timeoutSeconds}
		return drive.Pinned("kcat", append(args, more...)...)
	}
	wantAll(t, drive.Run(t, list("SASL_SSL", "right", "120", certificate...)), `topic "orders" with 2 partitions`)
	for _, cmd := range []*exec.Cmd{
		list("SASL_SSL", "wrong", "1", certificate...),
		list("SASL_SSL", "right", "1"),
		list("SSL", "right", "1", certificate...),
	} {
		wantFailure(t, cmd, "Failed to acquire metadata")
	}
}

func TestApachesVariablesProtectAListener(t *testing.T) {
	t.Parallel()
	address, secrets := drive.FreeAddr(t), t.TempDir()
	authority := credentials.NewAuthority(t, "authority")
	write(t, secrets+"/jaas.conf", "KafkaServer {\r\n  "+credentials.Package+"plain.PlainLoginModule required\r\n  user_alice=\"right\";\r\n};\r\n")
	c := newContainer(t, ottlaBinary(t), "KAFKA_LISTENERS=SASL_SSL://"+address, "KAFKA_SASL_ENABLED_MECHANISMS=PLAIN",
		"KAFKA_OPTS=-Xmx1g -Djava.security.auth.login.config="+secrets+"/jaas.conf", "KAFKA_CREATE_TOPICS=orders:2:1",
		"KAFKA_SSL_KEYSTORE_FILENAME="+authority.Issue(t, "node", time.Hour).Keystore, "KAFKA_SSL_TRUSTSTORE_FILENAME="+authority.File,
		"KAFKA_LISTENER_NAME_SASL__SSL_SSL_CLIENT_AUTH=required")
	c.start()
	drive.Run(t, c.healthCheck())
	wantOnlyAliceIn(t, address, "PLAIN", authority)
}

func TestBitnamisVariablesProtectAListener(t *testing.T) {
	t.Parallel()
	address, internal, controller, mounted := drive.FreeAddr(t), drive.FreeAddr(t), drive.FreeAddr(t), t.TempDir()
	authority := credentials.NewAuthority(t, "authority")
	own := authority.Issue(t, "node", time.Hour)
	drive.Must(t, os.Mkdir(mounted+"/certs", 0o700))
	for name, file := range map[string]string{"keystore.pem": own.File, "keystore.key": own.KeyFile, "truststore.pem": authority.File} {
		credentials.Join(t, mounted+"/certs/kafka."+name, file)
	}
	newContainer(t, ottlaBinary(t), strings.Fields(`KAFKA_CFG_NODE_ID=0 KAFKA_CFG_PROCESS_ROLES=controller,broker
		KAFKA_CFG_LISTENERS=CLIENT://`+address+`,INTERNAL://`+internal+`,CONTROLLER://`+controller+`
		KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=CLIENT:SASL_SSL,INTERNAL:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
		KAFKA_CFG_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=`+controller+` KAFKA_INITIAL_CONTROLLERS=0@`+controller+`:bcdefghijklmnopqrstuvw
		KAFKA_CFG_INTER_BROKER_LISTENER_NAME=INTERNAL KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL=PLAIN
		KAFKA_CLIENT_USERS=bob,alice KAFKA_CLIENT_PASSWORDS=wrong,right KAFKA_INTER_BROKER_PASSWORD=i KAFKA_CONTROLLER_PASSWORD=c
		KAFKA_TLS_TYPE=PEM KAFKA_TLS_CLIENT_CLIENT_AUTH=required KAFKA_CREATE_TOPICS=orders:2:1 KAFKA_MOUNTED_CONF_DIR=`+mounted)...).start()
	wantOnlyAliceIn(t, address, "SCRAM-SHA-512", authority)
}
