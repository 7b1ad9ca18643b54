package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	perfRecords, perfRecordSize = 3_000_000, 100

	producingRate, producingCPU = "producing", "CPU, producing"
	consumingRate, consumingCPU = "consuming", "CPU, consuming"
)

// perfTestWorkloads returns those in which Kafka's own tools set the pace.
func perfTestWorkloads() []workload {
	figures := func(rate, producing, consuming float64) []figure {
		return []figure{
			{name: producingRate, unit: "records/s", higher: true, target: rate},
			{name: producingCPU, unit: "ns/record", target: producing},
			{name: consumingRate, unit: "records/s", higher: true, target: rate},
			{name: consumingCPU, unit: "ns/record", target: consuming},
		}
	}
	return []workload{{
		name: "perf", title: "Kafka's perf tests", figures: figures(1, 1.5, 1.1), settings: promptDeletes(),
		prepare: func(c *contender) func() sample {
			return perfTools{c, []string{"--bootstrap-server", c.cluster.Bootstrap()}}.round
		},
	}, {
		name: "perf-tls", title: "Kafka's perf tests, TLS", figures: figures(0, 0, 0), ownCluster: true,
		prepare: func(c *contender) func() sample { return perfTools{c, startWithTLS(c)}.round },
	}}
}

// startWithTLS starts a broker with a further listener, and returns a tool's arguments for that.
func startWithTLS(c *contender) []string {
	port, err := harness.ReservePort()
	drive.Must(c.b, err)
	c.b.Cleanup(port.Release)
	authority := credentials.NewAuthority(c.b, "authority")
	c.lay(harness.Options{Settings: promptDeletes()})
	node := c.cluster.Node(1)
	node.Configure(map[string]string{
		"listeners":                      fmt.Sprintf("PLAINTEXT://%s,CONTROLLER://%s,SSL://%s", node.Addr(), node.ControllerAddr(), port.Addr()),
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
		"ssl.keystore.type":              "PEM",
		"ssl.keystore.location":          authority.Issue(c.b, "broker", time.Hour).Keystore,
	})
	c.launch()

	// Left to themselves, the two brokers would pick different ciphers.
	settings := filepath.Join(c.b.TempDir(), "client.properties")
	drive.Must(c.b, os.WriteFile(settings, fmt.Appendf(nil, `security.protocol=SSL
ssl.cipher.suites=TLS_AES_128_GCM_SHA256
ssl.truststore.type=PEM
ssl.truststore.location=%s
`, authority.File), 0o600))
	return []string{"--bootstrap-server", port.Addr(), "--command-config", settings}
}

// perfTools runs kafka-producer-perf-test and kafka-consumer-perf-test with their defaults.
type perfTools struct {
	*contender
	connection []string // the arguments that lead to the broker
}

// round fills a new topic and reads it.
func (t perfTools) round() sample {
	topic, s := t.newTopic(16, nil), sample{}
	t.warmMemory(perfRecords * perfRecordSize * 3 / 2)
	s[producingRate], s[producingCPU] = t.run(topic, `([\d.]+) records/sec.*99\.9th`,
		"producer-perf-test", "--throughput", "-1", "--record-size", strconv.Itoa(perfRecordSize))
	if stored := t.own.Written(topic); stored != perfRecords {
		t.b.Fatalf("%s stored %d of %d records", t.product, stored, perfRecords)
	}
	// The columns from the count of records to fetch.nMsg.sec, which leaves the group's join out.
	s[consumingRate], s[consumingCPU] = t.run(topic,
		fmt.Sprintf(`, %d, [\d.]+, \d+, \d+, [\d.]+, ([\d.]+)`, perfRecords), "consumer-perf-test", "--group", topic)
	t.removeTopic(topic)
	return s
}

// run returns the rate that the tool prints in its summary, and the broker's CPU time for a record.
func (t perfTools) run(topic, summary string, args ...string) (rate, cpu float64) {
	args = append(append(args, "--topic", topic, "--num-records", strconv.Itoa(perfRecords)), t.connection...)
	tool := harness.KafkaCommand(t.b.Context(), harness.Kafka44, args...)
	tool.Env = append(tool.Env, "KAFKA_TOOL_JVM=") // the full compiler, not a quick start
	var output string
	_, spent := t.measure(func() { output = drive.Run(t.b, tool) })
	found := regexp.MustCompile(summary).FindStringSubmatch(output)
	if found == nil {
		t.b.Fatalf("%s did not get through its records:\n%s", strings.Join(args, " "), output)
	}
	rate, err := strconv.ParseFloat(found[1], 64)
	drive.Must(t.b, err)
	return rate, float64(spent) / perfRecords
}
