package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const (
	defaultPort = "9092"
	scram256    = "SCRAM-SHA-256"
	scram512    = "SCRAM-SHA-512"
)

func saslMechanisms() []string { return []string{scram256, scram512, "PLAIN", "OAUTHBEARER"} }

// targetFlags say which cluster to talk to, and how.
type targetFlags struct {
	bootstrap string
	timeout   time.Duration

	tls                           bool
	ca, cert, key, serverName     string
	user, mechanism, passwordFile string
	tokenFile                     string
}

func (t *targetFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&t.bootstrap, "bootstrap-server", "b", "localhost:"+defaultPort,
		"brokers to ask first, as `HOST:PORT,...`")
	flags.DurationVar(&t.timeout, "timeout", 15*time.Second, "wait at most `DURATION` for the cluster")
	flags.BoolVar(&t.tls, "tls", false, "use TLS; any other --tls flag implies it")
	flags.StringVar(&t.ca, "tls-ca", "", "trust the PEM certificates in `FILE`, not the system's")
	flags.StringVar(&t.cert, "tls-cert", "", "present the PEM certificate in `FILE`")
	flags.StringVar(&t.key, "tls-key", "", "the certificate's PEM key, if it is in another `FILE`")
	flags.StringVar(&t.serverName, "tls-server-name", "", "expect `NAME` in the brokers' certificates")
	flags.StringVarP(&t.user, "sasl-user", "u", "", "log in as `NAME`")
	flags.StringVar(&t.passwordFile, "sasl-password-file", "",
		"read the password from `FILE`, not from OTTLA_SASL_PASSWORD or the terminal")
	flags.StringVar(&t.tokenFile, "sasl-token-file", "", "log in with the OAuth token in `FILE`")
	flags.StringVar(&t.mechanism, "sasl-mechanism", "",
		"log in by `NAME`: SCRAM-SHA-256 (the default), SCRAM-SHA-512, PLAIN or OAUTHBEARER")
}

// A resolvedTarget is what targetFlags stand for, once the files and secrets that they name have been
// read.
type resolvedTarget struct {
	seeds   []string
	timeout time.Duration
	tls     *tls.Config    // nil for plain text
	login   sasl.Mechanism // nil for none
}

func (t *targetFlags) resolve(cmd *cobra.Command) (*resolvedTarget, error) {
	if t.timeout <= 0 {
		return nil, usagef("--timeout is %v but must be positive", t.timeout)
	}
	r := &resolvedTarget{timeout: t.timeout}
	var err error
	r.seeds, err = parseSeeds(t.bootstrap)
	if err != nil {
		return nil, err
	}
	r.tls, err = t.tlsConfig()
	if err != nil {
		return nil, err
	}
	r.login, err = t.login(cmd)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func parseSeeds(list string) ([]string, error) {
	var seeds []string
	for given := range strings.SplitSeq(list, ",") {
		given = strings.TrimSpace(given)
		host, port, err := net.SplitHostPort(given)
		if err != nil {
			host, port, err = net.SplitHostPort(given + ":" + defaultPort)
		}
		number, _ := strconv.ParseUint(port, 10, 32)
		if err != nil || host == "" || strings.Contains(given, "/") || number < 1 || number > 65535 {
			return nil, usagef("--bootstrap-server has %q, but takes HOST:PORT, or several with commas between", given)
		}
		seeds = append(seeds, net.JoinHostPort(host, port))
	}
	return seeds, nil
}

func (t *targetFlags) tlsConfig() (*tls.Config, error) {
	if !t.tls && t.ca+t.cert+t.key+t.serverName == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: t.serverName}
	if t.ca != "" {
		pem, err := os.ReadFile(t.ca)
		if err != nil {
			return nil, usagef("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("--tls-ca: %q holds no PEM certificate", t.ca)
		}
	}
	if t.cert == "" && t.key != "" {
		return nil, usagef("--tls-key needs --tls-cert")
	}
	if t.cert != "" {
		key := t.key
		if key == "" {
			key = t.cert
		}
		pair, err := tls.LoadX509KeyPair(t.cert, key)
		if err != nil {
			return nil, usagef("--tls-cert and --tls-key must name a PEM certificate and its unencrypted key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (t *targetFlags) login(cmd *cobra.Command) (sasl.Mechanism, error) {
	mechanism := strings.ToUpper(t.mechanism)
	if mechanism == "OAUTHBEARER" || mechanism == "" && t.tokenFile != "" {
		return t.tokenLogin()
	}
	var build func(password string) sasl.Mechanism
	switch mechanism {
	case "", scram256:
		build = func(p string) sasl.Mechanism { return scram.Auth{User: t.user, Pass: p}.AsSha256Mechanism() }
	case scram512:
		build = func(p string) sasl.Mechanism { return scram.Auth{User: t.user, Pass: p}.AsSha512Mechanism() }
	case "PLAIN":
		build = func(p string) sasl.Mechanism { return plain.Auth{User: t.user, Pass: p}.AsMechanism() }
	default:
		return nil, usagef("--sasl-mechanism is %q but must be one of %s", t.mechanism, strings.Join(saslMechanisms(), ", "))
	}
	if t.user == "" {
		if mechanism+t.passwordFile != "" {
			return nil, usagef("logging in needs --sasl-user")
		}
		return nil, nil
	}
	password, err := t.password(cmd)
	if err != nil {
		return nil, err
	}
	return build(password), nil
}

func (t *targetFlags) password(cmd *cobra.Command) (string, error) {
	if t.passwordFile != "" {
		return readSecretFile("--sasl-password-file", t.passwordFile)
	}
	if password := os.Getenv("OTTLA_SASL_PASSWORD"); password != "" {
		return password, nil
	}
	if !isTerminal(cmd.InOrStdin()) {
		return "", usagef("--sasl-user needs a password: give --sasl-password-file, or set OTTLA_SASL_PASSWORD")
	}
	return askSecret(cmd, "Password of "+printable(t.user))
}

// tokenLogin returns an OAUTHBEARER login. It reads the token file again for each login, since tokens are
// renewed. If the file is not a regular one, such as a pipe, it is read only once.
func (t *targetFlags) tokenLogin() (sasl.Mechanism, error) {
	if t.tokenFile == "" {
		return nil, usagef("OAUTHBEARER needs --sasl-token-file")
	}
	first, err := readSecretFile("--sasl-token-file", t.tokenFile)
	if err != nil {
		return nil, err
	}
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		if info, err := os.Stat(t.tokenFile); err != nil || !info.Mode().IsRegular() {
			return oauth.Auth{Token: first}, nil
		}
		token, err := readSecretFile("--sasl-token-file", t.tokenFile)
		return oauth.Auth{Token: token}, err
	}), nil
}
