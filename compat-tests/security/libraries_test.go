package security

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	xdg "github.com/xdg-go/scram"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

func driver(command func() *exec.Cmd) client {
	return func(t *testing.T, attempts []attempt) map[string]string {
		input, err := json.Marshal(attempts)
		drive.Must(t, err)
		cmd, outcomes := command(), map[string]string{}
		cmd.Stdin = bytes.NewReader(input)
		for line := range strings.Lines(drive.Run(t, cmd)) {
			name, outcome, _ := strings.Cut(strings.TrimSpace(line), "\t")
			outcomes[name] = outcome
		}
		return outcomes
	}
}

func kcat(_ context.Context, a attempt) error {
	settings := []string{"security.protocol=SSL", "ssl.ca.location=" + a.Authority, fmt.Sprint("message.timeout.ms=", a.Patience)}
	if a.own != nil {
		settings = append(settings, "ssl.certificate.location="+a.own.File, "ssl.key.location="+a.own.KeyFile)
	}
	if a.Mechanism != "" {
		settings = append(settings, "security.protocol=SASL_SSL", "sasl.mechanism="+a.Mechanism, "sasl.username="+a.User, "sasl.password="+a.Secret)
	}
	if a.Mechanism == "OAUTHBEARER" {
		settings = append(settings, "enable.sasl.oauthbearer.unsecure.jwt=true", "sasl.oauthbearer.config=principal="+a.User)
	}
	args := []string{"-P", "-b", a.Address, "-t", a.Topic}
	for _, setting := range settings {
		args = append(args, "-X", setting)
	}
	cmd := drive.Pinned("kcat", args...)
	cmd.Stdin = strings.NewReader(a.Name + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %q", err, output)
	}
	return nil
}

func franz(ctx context.Context, a attempt) error {
	options := []kgo.Opt{kgo.SeedBrokers(a.Address), kgo.DialTLSConfig(credentials.ClientTLS(a.own, a.authority))}
	if mechanism := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: a.User, Pass: a.Secret}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: a.User, Pass: a.Secret}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: a.User, Pass: a.Secret}.AsSha512Mechanism(),
		"OAUTHBEARER":   oauth.Auth{Token: a.Secret}.AsMechanism(),
	}[a.Mechanism]; mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	return client.ProduceSync(ctx, &kgo.Record{Topic: a.Topic, Value: []byte(a.Name)}).FirstErr()
}

func saramaClient(_ context.Context, a attempt) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Metadata.Retry.Max = true, 0
	config.Net.TLS.Enable, config.Net.TLS.Config = true, credentials.ClientTLS(a.own, a.authority)
	login := &config.Net.SASL
	login.Enable, login.Mechanism, login.User, login.Password = a.Mechanism != "", sarama.SASLMechanism(a.Mechanism), a.User, a.Secret
	login.TokenProvider = saramaToken(a.Secret)
	login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		return &saramaSCRAM{hash: map[string]xdg.HashGeneratorFcn{"SCRAM-SHA-256": xdg.SHA256, "SCRAM-SHA-512": xdg.SHA512}[a.Mechanism]}
	}
	if a.Name == "SCRAM-SHA-256" { // as releases before 1.39 did
		login.Version, config.ApiVersionsRequest = sarama.SASLHandshakeV0, false
	}
	producer, err := sarama.NewSyncProducer([]string{a.Address}, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: a.Topic, Value: sarama.StringEncoder(a.Name)})
	return err
}

type saramaToken string

func (s saramaToken) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: string(s)}, nil
}

// saramaSCRAM supplies the mechanism, which sarama leaves to its users.
type saramaSCRAM struct {
	*xdg.ClientConversation
	hash xdg.HashGeneratorFcn
}

func (s *saramaSCRAM) Begin(user, password, identity string) error {
	client, err := s.hash.NewClient(user, password, identity)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}
