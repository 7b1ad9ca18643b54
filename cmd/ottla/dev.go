package main

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/config"
)

const (
	maxDevBrokers = 16
	maxDevVoters  = 3
)

// devCluster is what the flags of "ottla dev" ask for.
type devCluster struct {
	brokers                  int
	listen, metrics, dataDir string
	metricsIsDefault         bool
	overrides                []string
}

func newDevCommand() *cobra.Command {
	var cluster devCluster
	var logs logFlags
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster in one process",
		Long: `Run a local cluster in one process, for development.

The brokers take consecutive ports from --listen. The first three are controllers too,
on the ports after those. KAFKA_* variables are not read.`,
		Example: "  ottla dev\n  ottla dev --brokers 5 --listen localhost:19092 --override num.partitions=6",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logger, err := logs.logger(cmd)
			if err != nil {
				return err
			}
			cluster.metricsIsDefault = !cmd.Flag("metrics-listen").Changed
			nodes, err := cluster.nodes(logger)
			if err != nil {
				return err
			}
			return serve(cmd, nodes...)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&cluster.brokers, "brokers", 3, "run `N` brokers")
	flags.StringVar(&cluster.listen, "listen", "localhost:9092", "the first broker's `HOST:PORT`")
	flags.StringVar(&cluster.metrics, "metrics-listen", "localhost:9644",
		"the first broker's `HOST:PORT` for metrics, or off")
	flags.StringVar(&cluster.dataDir, "data-dir", "data-dev", "keep the data in `DIR`/broker-N")
	registerOverrides(cmd, &cluster.overrides)
	logs.register(cmd)
	return cmd
}

func (d *devCluster) nodes(logger *slog.Logger) ([]broker.Options, error) {
	if d.brokers < 1 || d.brokers > maxDevBrokers {
		return nil, fmt.Errorf("--brokers is %d but must be from 1 to %d", d.brokers, maxDevBrokers)
	}
	// The data directory must not be that of a larger cluster, which could wait for ever for its missing
	// voters.
	if _, err := os.Stat(d.directory(d.brokers + 1)); err == nil {
		return nil, fmt.Errorf("%q holds a cluster of more brokers than %d: raise --brokers, "+
			"or choose another --data-dir", d.dataDir, d.brokers)
	}
	voters := min(d.brokers, maxDevVoters)
	addresses, err := consecutive("--listen", d.listen, d.brokers+voters)
	if err != nil {
		return nil, err
	}
	metrics, err := d.metricsAddresses(logger)
	if err != nil {
		return nil, err
	}
	shared, err := config.ParseOverrides(d.overrides)
	if err != nil {
		return nil, err
	}

	var quorum []string
	for i, address := range addresses[d.brokers:] {
		if host, port, _ := net.SplitHostPort(address); host == "" || net.ParseIP(host).IsUnspecified() {
			address = net.JoinHostPort("localhost", port)
		}
		quorum = append(quorum, fmt.Sprintf("%d@%s", i+1, address))
	}
	nodes := make([]broker.Options, d.brokers)
	for i := range nodes {
		own := map[string]string{
			"node.id":                  strconv.Itoa(i + 1),
			"listeners":                "PLAINTEXT://" + addresses[i],
			"log.dirs":                 d.directory(i + 1),
			"controller.quorum.voters": strings.Join(quorum, ","),
			"ottla.metrics.listen":     metrics[i],
		}
		if i < voters {
			own["listeners"] += ",CONTROLLER://" + addresses[d.brokers+i]
		}
		settings := map[string]string{
			"controlled.shutdown.enable":       "false", // all brokers stop together, so none can take over
			"group.initial.rebalance.delay.ms": "0",
		}
		for name := range shared {
			if own[name] != "" || name == "advertised.listeners" || name == "metadata.log.dir" {
				return nil, fmt.Errorf("ottla dev chooses %s for each broker: use --listen, "+
					"--metrics-listen and --data-dir, or run the nodes one by one", name)
			}
		}
		maps.Copy(settings, shared)
		maps.Copy(settings, own)
		nodes[i] = broker.Options{Settings: settings, Logger: logger.With("self", i+1)}
	}
	return nodes, nil
}

func (d *devCluster) directory(id int) string {
	return filepath.Join(d.dataDir, "broker-"+strconv.Itoa(id))
}

func (d *devCluster) metricsAddresses(logger *slog.Logger) ([]string, error) {
	if strings.EqualFold(d.metrics, "off") {
		return slices.Repeat([]string{"off"}, d.brokers), nil
	}
	addresses, err := consecutive("--metrics-listen", d.metrics, d.brokers)
	if err != nil || !d.metricsIsDefault {
		return addresses, err
	}
	// As with a single node, a default port that is busy turns metrics off and does not fail the start.
	for i, address := range addresses {
		if listener, err := net.Listen("tcp", address); err != nil {
			logger.Warn("serving without metrics; choose ports with --metrics-listen",
				"self", i+1, "err", err)
			addresses[i] = "off"
		} else {
			listener.Close()
		}
	}
	return addresses, nil
}

// consecutive returns count addresses on one host, starting at first.
func consecutive(flag, first string, count int) ([]string, error) {
	host, portText, _ := net.SplitHostPort(first)
	port, err := strconv.Atoi(portText)
	if highest := math.MaxUint16 - count + 1; err != nil || port < 1 || port > highest {
		return nil, fmt.Errorf("%s is %q but must be HOST:PORT with a port from 1 to %d",
			flag, first, highest)
	}
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = net.JoinHostPort(host, strconv.Itoa(port+i))
	}
	return addresses, nil
}
