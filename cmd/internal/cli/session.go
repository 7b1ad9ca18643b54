package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const clientID = "ottla-cli"

// A clientSession is one command's connection to a cluster. The caller of open must close it, and should
// pass the errors of its requests through explain.
type clientSession struct {
	*resolvedTarget
	cmd    *cobra.Command
	client *kgo.Client
	admin  *kadm.Client
	// lastDialError describes the last failure to connect to an advertised address.
	lastDialError atomic.Pointer[string]
}

// open connects to the cluster. If no seed works, it fails without retrying and says why.
func (a *app) open(cmd *cobra.Command, options ...kgo.Opt) (*clientSession, error) {
	r, err := a.target.resolve(cmd)
	if err != nil {
		return nil, err
	}
	return r.open(cmd, options...)
}

func (r *resolvedTarget) open(cmd *cobra.Command, options ...kgo.Opt) (*clientSession, error) {
	seed, err := r.firstUsableSeed(cmd.Context())
	if err != nil {
		return nil, err
	}
	// Give the client only the seed that works, so that it never waits for a dead one. It learns the other
	// brokers from the metadata.
	usable := *r
	usable.seeds = []string{seed}
	s := &clientSession{resolvedTarget: &usable, cmd: cmd}
	s.client, err = s.newClient(options...)
	if err != nil {
		return nil, err
	}
	s.admin = kadm.NewClient(s.client)
	s.admin.SetTimeoutMillis(int32(min(r.timeout, time.Hour).Milliseconds()))
	return s, nil
}

// firstUsableSeed probes all seeds concurrently, and returns the first that works. If none does, it
// returns the failure of the seed that got furthest. Unlike the client's errors, that names the step that
// failed and the fix.
func (r *resolvedTarget) firstUsableSeed(parent context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(parent, r.timeout)
	defer cancel()
	results := make(chan probeResult, len(r.seeds))
	for _, seed := range r.seeds {
		go func() { results <- r.probe(ctx, seed, nil) }()
	}
	var usable string
	var furthest *probeFailure
	for range r.seeds {
		if probed := <-results; probed.failure == nil && usable == "" {
			usable = probed.address
			cancel()
		} else if probed.failure != nil && (furthest == nil || probed.failure.step > furthest.step) {
			furthest = probed.failure
		}
	}
	switch {
	case usable != "":
		return usable, nil
	case parent.Err() != nil:
		return "", errInterrupted
	}
	return "", &failure{furthest.exitCode(), furthest}
}

func (s *clientSession) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	// An attempt gets only a part of --timeout, so that there is time to try another broker.
	attempt := min(max(s.timeout/3, 100*time.Millisecond), 10*time.Second)
	all := []kgo.Opt{
		kgo.SeedBrokers(s.seeds...), kgo.ClientID(clientID), kgo.WithHooks(s),
		kgo.DialTimeout(attempt), kgo.RequestTimeoutOverhead(attempt), kgo.RetryTimeout(s.timeout),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.DisableClientMetrics(),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*50*time.Millisecond, time.Second) }),
	}
	if s.tls != nil {
		all = append(all, kgo.DialTLSConfig(s.tls))
	}
	if s.login != nil {
		all = append(all, kgo.SASL(s.login))
	}
	return kgo.NewClient(append(all, options...)...)
}

// OnBrokerConnect implements [kgo.HookBrokerConnect].
func (s *clientSession) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil && broker.NodeID >= 0 && !errors.Is(err, context.Canceled) {
		s.lastDialError.Store(new(fmt.Sprintf("broker %d advertises %s, which fails from here (%v): see ottla doctor",
			broker.NodeID, addressOf(broker.Host, broker.Port), err)))
	}
}

func (s *clientSession) close() { s.client.Close() }

// explain gives an error its exit code, and a timeout its likely cause.
func (s *clientSession) explain(err error) error {
	if _, decided := errors.AsType[*failure](err); decided || err == nil {
		return err
	}
	code := exitCodeFor(err)
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch dialError := s.lastDialError.Load(); {
	case code == exitInterrupted:
		return errInterrupted
	case dialError != nil && (code == exitUnreachable || isNetwork):
		return failf(exitUnreachable, "%s", *dialError)
	case errors.Is(err, context.DeadlineExceeded):
		return failf(code, "the cluster did not answer within %v (%w): see ottla cluster health, or raise --timeout",
			s.timeout, err)
	case isNetwork:
		code = exitUnreachable
	}
	return &failure{code, err}
}

// withShortTimeout limits an optional request to a quarter of --timeout, so that it cannot use up the
// command's time.
func (s *clientSession) withShortTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.timeout/4)
}

// warn tells the user of something that does not fail the command.
func warn(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "ottla:", OneLine(fmt.Sprintf(format, args...)))
}

func addressOf(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
