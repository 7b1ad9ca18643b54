package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// A connectStep is one of the steps that a client takes before a broker serves it. The constants are in
// the order of the steps.
type connectStep int

const (
	stepResolve connectStep = iota
	stepConnect
	stepTLS
	stepProtocol
	stepLogin
	stepIdentify
)

func (s connectStep) String() string {
	return [...]string{"resolve", "connect", "tls", "protocol", "login", "identity"}[s]
}

// A probeFailure says why an address cannot be used, and how to fix that.
type probeFailure struct {
	address      string
	step         connectStep
	problem, fix string
}

func (f *probeFailure) Error() string { return fmt.Sprintf("%s: %s; %s", f.address, f.problem, f.fix) }

func (f *probeFailure) exitCode() int {
	if f.step == stepLogin {
		return exitDenied
	}
	return exitUnreachable
}

// An identity says which broker an address is meant to lead to.
type identity struct {
	cluster string
	node    int32
}

// A probeResult is the result of connecting to an address as a client would.
type probeResult struct {
	address  string
	remote   net.Addr
	metadata *kmsg.MetadataResponse // without topics
	failure  *probeFailure
}

// probe connects to an address, logs in and asks for metadata. If expected is not nil, it also checks that
// this broker is the one that answers.
func (r *resolvedTarget) probe(ctx context.Context, address string, expected *identity) probeResult {
	probed := probeResult{address: address}
	conn, failed, err := r.connectDirect(ctx, address)
	if err == nil {
		defer conn.close()
		probed.remote = conn.socket.RemoteAddr()
		failed, err = probed.inspect(conn, expected)
	}
	if err != nil {
		probed.failure = r.diagnose(ctx, address, failed, err)
	}
	return probed
}

// connectDirect returns a connection that is ready for requests, or the step that failed.
func (r *resolvedTarget) connectDirect(ctx context.Context, address string) (*directConn, connectStep, error) {
	conn, err := dialDirect(ctx, address)
	if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
		return nil, stepResolve, err
	} else if err != nil {
		return nil, stepConnect, err
	}
	reached := stepTLS
	if r.tls != nil {
		host, _, _ := net.SplitHostPort(address)
		err = conn.startTLS(r.tls, host)
	}
	if err == nil {
		reached, err = stepProtocol, conn.fetchVersions()
	}
	if err == nil && r.login != nil {
		reached, err = stepLogin, conn.logIn(ctx, r.login, address)
	}
	if err != nil {
		conn.close()
		return nil, reached, err
	}
	return conn, reached, nil
}

var (
	errControllerListener = errors.New("this is a controller's listener, which serves no clients")
	errOtherCluster       = errors.New("a broker of another cluster answers there")
	errOtherBroker        = errors.New("another broker of the cluster answers there")
)

func (probed *probeResult) inspect(conn *directConn, expected *identity) (failed connectStep, err error) {
	if _, served := conn.versions[kmsg.Metadata.Int16()]; !served {
		return stepProtocol, errControllerListener
	}
	req := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
	probed.metadata, err = protocol.Request[*kmsg.MetadataResponse](conn.Client, req)
	if err != nil {
		return stepProtocol, err
	}
	if expected == nil {
		return 0, nil
	}
	if orEmpty(probed.metadata.ClusterID) != expected.cluster {
		return stepIdentify, errOtherCluster
	}
	const checksIdentity = 5 // KIP-1242
	if conn.versions[kmsg.ApiVersions.Int16()] < checksIdentity {
		return 0, nil
	}
	resp, err := protocol.Request[*kmsg.ApiVersionsResponse](conn.Client, &kmsg.ApiVersionsRequest{
		Version: checksIdentity, ClientSoftwareName: clientID, ClientSoftwareVersion: "1",
		ClusterID: &expected.cluster, NodeID: expected.node,
	})
	if err == nil && resp.ErrorCode == kerr.RebootstrapRequired.Code {
		return stepIdentify, errOtherBroker
	}
	return stepProtocol, err
}

// diagnose finds out why a step failed, if need be by connecting again in other ways.
func (r *resolvedTarget) diagnose(ctx context.Context, address string, failed connectStep, err error) *probeFailure {
	found := func(at connectStep, problem, fix string) *probeFailure {
		return &probeFailure{address, at, problem, fix}
	}
	invalid, isInvalid := errors.AsType[*tls.CertificateVerificationError](err)
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case failed == stepResolve:
		return found(failed, "the name does not resolve from here", "check its spelling")
	case errors.Is(err, syscall.ECONNREFUSED):
		return found(failed, "the connection is refused", "start the broker, or give its address with --bootstrap-server")
	case failed == stepConnect && ctx.Err() != nil:
		return found(failed, "connecting timed out", "check the address, and any firewall on the way")
	case failed == stepConnect:
		return found(failed, err.Error(), "check the address, and the route to it")
	case ctx.Err() != nil:
		return found(stepProtocol, "it accepts the connection and does not answer",
			"check that a broker listens there, and that it is not stalled")
	case isInvalid:
		problem, fix := certificateProblem(invalid.Err)
		return found(stepTLS, problem, fix)
	case r.tls != nil && strings.Contains(err.Error(), "remote error: tls:"): // its type is not exported
		return found(stepTLS, "the broker ends the TLS handshake ("+err.Error()+")",
			"give --tls-cert and --tls-key, from an authority that it trusts")
	case failed == stepTLS && (isNotTLS || answersPlainText(ctx, address)):
		return found(failed, "the listener does not use TLS", "leave out the --tls flags, or use the port that does")
	case errors.Is(err, errControllerListener):
		return found(failed, err.Error(), "use the port of a listener for clients")
	case failed == stepIdentify:
		return found(failed, err.Error(), "give each broker an address of its own")
	case failed == stepLogin && exitCodeFor(err) == exitDenied:
		problem, fix := loginProblem(err)
		return found(failed, problem, fix)
	case failed == stepLogin && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)):
		return found(stepProtocol, "it closes the connection in the middle of the login", "it may be stopping: see its log")
	case failed == stepLogin:
		return found(failed, "the login failed: "+err.Error(), "check the --sasl flags, and the broker's log")
	case r.tls == nil && (errors.Is(err, protocol.ErrSpeaksTLS) || answersTLS(ctx, address)):
		return found(stepTLS, "the listener uses TLS", "add --tls, or --tls-ca for a private authority")
	case errors.Is(err, protocol.ErrNotKafka):
		return found(failed, err.Error(), "check the port")
	}
	if reply, _ := r.askDisks(ctx, address); reply.Stale != "" {
		return found(stepProtocol, reply.Stale, "fix that, and meanwhile give another broker with --bootstrap-server")
	}
	if offered := r.mechanismsAt(ctx, address); len(offered) > 0 {
		return found(stepLogin, "the listener needs a login, by "+strings.Join(offered, " or "),
			"add --sasl-user and --sasl-mechanism")
	}
	return found(stepProtocol, "it closes the connection ("+err.Error()+")",
		"if it is a broker, it may be starting, waiting for a quorum, behind the metadata or out of connections: see its log")
}

func certificateProblem(err error) (problem, fix string) {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "its certificate is from an authority that is not trusted here", "give the authority's certificate with --tls-ca"
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return err.Error(), "use a name that the certificate has, or add this one to it"
	}
	return err.Error(), "renew the broker's certificate, and check this machine's clock"
}

func loginProblem(err error) (problem, fix string) {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code.Code {
	case kerr.IllegalSaslState.Code:
		return "the listener takes no login", "leave out the --sasl flags, or use the port that does"
	case kerr.UnsupportedSaslMechanism.Code:
		return code.Description, "choose with --sasl-mechanism"
	}
	return "the login is refused (" + code.Description + ")", "check the user, the password and --sasl-mechanism"
}

func answersPlainText(ctx context.Context, address string) bool {
	conn, _, err := new(resolvedTarget).connectDirect(ctx, address)
	if err == nil {
		conn.close()
	}
	return err == nil
}

// answersTLS reports whether a TLS server is there, trusted or not.
func answersTLS(ctx context.Context, address string) bool {
	conn, err := dialDirect(ctx, address)
	if err != nil {
		return false
	}
	defer conn.close()
	host, _, _ := net.SplitHostPort(address)
	err = conn.startTLS(&tls.Config{}, host)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return err == nil || untrusted
}

// mechanismsAt returns the SASL mechanisms that a listener takes, if we have none to offer.
func (r *resolvedTarget) mechanismsAt(ctx context.Context, address string) []string {
	if r.login != nil {
		return nil
	}
	conn, _, err := r.connectDirect(ctx, address)
	if err != nil {
		return nil
	}
	defer conn.close()
	offered, _ := conn.Handshake("") // which every listener refuses
	return offered
}
