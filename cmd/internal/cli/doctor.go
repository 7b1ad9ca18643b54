package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newDoctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that clients here can use the cluster, and say what to change",
		Long: `Check that clients here can use the cluster, and say what to change.

A client asks a bootstrap address for the brokers, and from then on uses the addresses that those
advertise. This tries each of both kinds: the name, the connection, TLS, the login, and whether
the right broker answers. Run it where the client runs, with the client's address and credentials.`,
		Example: `  ottla doctor
  ottla doctor -b kafka.internal:9093 --tls-ca ca.pem --sasl-user alice`,
		Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := a.target.resolve(cmd)
			if err != nil {
				return err
			}
			report, err := r.examine(cmd.Context())
			if cmd.Context().Err() != nil {
				return errInterrupted
			}
			return errors.Join(err, a.format.print(cmd.OutOrStdout(), report))
		},
	}
}

type doctorReport struct {
	Healthy bool           `json:"healthy"`
	Checks  []addressCheck `json:"checks"`
}

type addressCheck struct {
	Address string `json:"address"`
	Broker  *int32 `json:"broker"` // nil for a bootstrap address
	Status  string `json:"status"` // ok, warning or failed
	Step    string `json:"step,omitempty"`
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
}

func checkOf(probed probeResult) addressCheck {
	if f := probed.failure; f != nil {
		return addressCheck{Address: probed.address, Status: "failed", Step: f.step.String(), Problem: f.problem, Fix: f.fix}
	}
	return addressCheck{Address: probed.address, Status: "ok"}
}

// examine probes every bootstrap address, and then every address that the first working one advertises.
func (r *resolvedTarget) examine(ctx context.Context) (doctorReport, error) {
	var report doctorReport
	seeds := r.probeAll(ctx, len(r.seeds), func(i int) (string, *identity) { return r.seeds[i], nil })
	first := slices.IndexFunc(seeds, func(probed probeResult) bool { return probed.failure == nil })
	for _, probed := range seeds {
		if probed.failure == nil && orEmpty(probed.metadata.ClusterID) != orEmpty(seeds[first].metadata.ClusterID) {
			probed.failure = &probeFailure{step: stepIdentify, problem: errOtherCluster.Error(),
				fix: "list only brokers of the same cluster as " + seeds[first].address}
		}
		report.Checks = append(report.Checks, checkOf(probed))
	}
	if first < 0 {
		return report, failf(seeds[0].failure.exitCode(), "no bootstrap address works")
	}

	seed := seeds[first]
	brokers := seed.metadata.Brokers
	slices.SortFunc(brokers, func(a, b kmsg.MetadataResponseBroker) int { return int(a.NodeID - b.NodeID) })
	advertised := r.probeAll(ctx, len(brokers), func(i int) (string, *identity) {
		return addressOf(brokers[i].Host, brokers[i].Port), &identity{orEmpty(seed.metadata.ClusterID), brokers[i].NodeID}
	})
	for i, probed := range advertised {
		report.Checks = append(report.Checks, checkAdvertised(probed, brokers[i], seed, len(brokers)))
	}
	failures := 0
	for _, c := range report.Checks {
		if c.Status == "failed" {
			failures++
		}
	}
	report.Healthy = failures == 0
	if !report.Healthy {
		return report, failf(exitUnhealthy, "%d of %d addresses cannot be used from here", failures, len(report.Checks))
	}
	return report, nil
}

// probeAll probes count addresses concurrently. nth returns each address, and the broker that should
// answer there, or nil if any may.
func (r *resolvedTarget) probeAll(ctx context.Context, count int, nth func(int) (string, *identity)) []probeResult {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	results := make([]probeResult, count)
	var group sync.WaitGroup
	for i := range results {
		address, expected := nth(i)
		group.Go(func() { results[i] = r.probe(ctx, address, expected) })
	}
	group.Wait()
	return results
}

// checkAdvertised turns the probe of an advertised address into a check. Unless TLS or the login failed,
// the fix is for the broker's operator, since no flag of a client can correct an advertised address.
func checkAdvertised(probed probeResult, broker kmsg.MetadataResponseBroker, seed probeResult, brokerCount int) addressCheck {
	c := checkOf(probed)
	c.Broker = &broker.NodeID
	better := "an address that leads from here to that broker alone"
	if brokerCount == 1 {
		better = seed.address + ", which works from here"
	}
	fix := fmt.Sprintf("in advertised.listeners of broker %d, replace %s with %s. If other clients need the old "+
		"address, add a second listener, on another port, for those here", broker.NodeID, probed.address, better)

	seedIP, _ := seed.remote.(*net.TCPAddr)
	isLocal := broker.Host == "localhost" || net.ParseIP(broker.Host).IsLoopback()
	onlyLocal := isLocal && seedIP != nil && !seedIP.IP.IsLoopback()
	const loopback = "a loopback address leads each client to its own machine"
	switch {
	case probed.failure == nil && onlyLocal:
		c.Status, c.Problem, c.Fix = "warning", "it works from here, but "+loopback, fix
	case probed.failure == nil, probed.failure.step == stepTLS, probed.failure.step == stepLogin:
	case onlyLocal:
		c.Problem, c.Fix = c.Problem+": "+loopback, fix
	case probed.failure.step == stepConnect:
		c.Fix = "if the broker runs, open or publish that port, or " + fix
	default:
		c.Fix = fix
	}
	return c
}

func (r doctorReport) render(p *page) {
	t := p.table("ADDRESS", "USED FOR", "STATUS")
	for _, c := range r.Checks {
		use := "bootstrap"
		if c.Broker != nil {
			use = fmt.Sprint("broker ", *c.Broker)
		}
		t.row(c.Address, use, c.Status)
	}
	for _, c := range r.Checks {
		if c.Problem != "" {
			f := p.fields()
			f.row("Address:", c.Address)
			f.row("Problem:", c.Problem)
			f.row("Fix:", c.Fix)
		}
	}
	if r.Healthy {
		p.line("Clients here can reach every broker.")
	}
}
