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

// A session is one command's connection to a cluster.
type session struct {
	*route
	cmd    *cobra.Command
	client *kgo.Client
	admin  *kadm.Client
	// unreached says why the last attempt to connect to an advertised address failed.
	unreached atomic.Pointer[string]
}

// open connects. If no seed answers it fails at once, with the cause.
func (a *app) open(cmd *cobra.Command, options ...kgo.Opt) (*session, error) {
	r, err := a.target.resolve(cmd)
	if err != nil {
		return nil, err
	}
	return r.open(cmd, options...)
}

func (r *route) open(cmd *cobra.Command, options ...kgo.Opt) (*session, error) {
	seed, err := r.firstUsableSeed(cmd.Context())
	if err != nil {
		return nil, err
	}
	// The client learns of the other brokers from this one, and so never waits on a dead seed.
	usable := *r
	usable.seeds = []string{seed}
	s := &session{route: &usable, cmd: cmd}
	s.client, err = s.newClient(options...)
	if err != nil {
		return nil, err
	}
	s.admin = kadm.NewClient(s.client)
	s.admin.SetTimeoutMillis(int32(min(r.timeout, time.Hour).Milliseconds()))
	return s, nil
}

// firstUsableSeed tries the seeds side by side. Unlike the client's errors, ours name the step
// that failed and its cure.
func (r *route) firstUsableSeed(parent context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(parent, r.timeout)
	defer cancel()
	visits := make(chan visit, len(r.seeds))
	for _, seed := range r.seeds {
		go func() { visits <- r.visit(ctx, seed, nil) }()
	}
	var usable string
	var worst *obstacle
	for range r.seeds {
		if v := <-visits; v.obstacle == nil && usable == "" {
			usable = v.address
			cancel()
		} else if v.obstacle != nil && (worst == nil || v.obstacle.step > worst.step) {
			worst = v.obstacle
		}
	}
	switch {
	case usable != "":
		return usable, nil
	case parent.Err() != nil:
		return "", errInterrupted
	}
	return "", &failure{worst.exitCode(), worst}
}

func (s *session) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	// One silent broker must leave time to ask another.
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
func (s *session) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil && broker.NodeID >= 0 && !errors.Is(err, context.Canceled) {
		s.unreached.Store(new(fmt.Sprintf("broker %d advertises %s, which fails from here (%v): see ottla doctor",
			broker.NodeID, addressOf(broker.Host, broker.Port), err)))
	}
}

func (s *session) close() { s.client.Close() }

// explain gives an error its exit code, and a timeout its likely cause.
func (s *session) explain(err error) error {
	if _, decided := errors.AsType[*failure](err); decided || err == nil {
		return err
	}
	code := codeOf(err)
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch unreached := s.unreached.Load(); {
	case code == exitInterrupted:
		return errInterrupted
	case unreached != nil && (code == exitUnreachable || isNetwork):
		return failf(exitUnreachable, "%s", *unreached)
	case errors.Is(err, context.DeadlineExceeded):
		return failf(code, "the cluster did not answer within %v (%w): see ottla cluster health, or raise --timeout",
			s.timeout, err)
	case isNetwork:
		code = exitUnreachable
	}
	return &failure{code, err}
}

// briefly returns a context for something that the command can do without.
func (s *session) briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.timeout/4)
}

// warn tells the user of something that does not fail the command.
func warn(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "ottla:", OneLine(fmt.Sprintf(format, args...)))
}

func addressOf(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
