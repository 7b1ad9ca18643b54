package conformance

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// nodeID is the id of the one node that all cases share.
const nodeID int32 = 1

// target is the node under test. It is set before the first case runs.
var target struct {
	product               harness.Product
	bootstrap, controller string
	advertised            map[string]versionTable // by listener address
}

// nodeSettings shorten the timers that cases wait for.
func nodeSettings(product harness.Product) map[string]string {
	settings := map[string]string{
		"group.min.session.timeout.ms":             "100",
		"group.consumer.min.session.timeout.ms":    "100",
		"group.consumer.min.heartbeat.interval.ms": "10",
		"log.retention.check.interval.ms":          "500",
		"log.cleaner.backoff.ms":                   "200",
	}
	if product.IsKafka() {
		settings["log.initial.task.delay.ms"] = "0"
		settings["transaction.abort.timed.out.transaction.cleanup.interval.ms"] = "200"
	}
	return settings
}

func TestMain(m *testing.M) {
	flag.StringVar(&target.bootstrap, "bootstrap", "", "client address of a running node")
	flag.StringVar(&target.controller, "controller", "", "controller address of that node")
	// Cases mostly wait for the broker, so the number of cores is too low a default.
	_ = flag.Set("test.parallel", "24")
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	target.product = harness.Selected()
	if target.bootstrap == "" {
		cluster, launchErr := harness.Launch(harness.Options{Settings: nodeSettings(target.product)})
		if launchErr != nil {
			return launchErr
		}
		node := cluster.Node(nodeID)
		defer func() {
			if err != nil {
				showErrors(node.Log())
			}
			err = errors.Join(err, cluster.Close())
		}()
		target.bootstrap, target.controller = node.Addr(), node.ControllerAddr()
	}
	target.advertised = map[string]versionTable{}
	for _, address := range []string{target.bootstrap, target.controller} {
		target.advertised[address], err = askVersions(address)
		if err != nil {
			return fmt.Errorf("ask %q for its API versions: %w", address, err)
		}
	}
	if m.Run() != 0 {
		return errors.New("some cases failed")
	}
	if target.product != harness.Ottla || casesAreFiltered() {
		return nil
	}
	for listener, advertised := range target.advertised {
		err = errors.Join(err, exercised.require(listener, advertised))
	}
	return err
}

// showErrors prints the errors in a node's log. Its end would show only the cases that ran last.
func showErrors(log string) {
	for line := range strings.Lines(log) {
		if strings.Contains(line, "ERROR") {
			fmt.Fprintf(os.Stderr, "node: %.300s\n", strings.TrimSpace(line))
		}
	}
}

func casesAreFiltered() bool {
	for _, name := range []string{"test.run", "test.skip", "test.list"} {
		if flag.Lookup(name).Value.String() != "" {
			return true
		}
	}
	return false
}
