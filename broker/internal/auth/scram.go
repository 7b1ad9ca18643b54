package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/xdg-go/scram"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

func scramMechanism(name string) metadata.SCRAMMechanism {
	if name == config.ScramSHA256 {
		return metadata.SCRAMSHA256
	}
	return metadata.SCRAMSHA512
}

// scramClient uses the password as it is. Like Kafka and its tools, it does not apply SASLprep.
func scramClient(mechanismName, user string, password config.Secret) (*scram.Client, error) {
	return scram.HashGeneratorFcn(scramMechanism(mechanismName).Hash).NewClientUnprepped(user, string(password), "")
}

// newSCRAM sets up a SCRAM mechanism, and derives the credentials of the users that the settings declare.
func newSCRAM(name string, users map[string]config.Secret) (beginFunc, error) {
	declared := map[string]*metadata.SCRAMCredential{}
	for user, password := range users {
		client, err := scramClient(name, user, password)
		if err != nil {
			return nil, err
		}
		stored, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: rand.Text(), Iters: metadata.MinSCRAMIterations})
		if err != nil {
			return nil, err
		}
		declared[user] = &metadata.SCRAMCredential{
			Iterations: int32(stored.Iters), Salt: stored.Salt, StoredKey: string(stored.StoredKey), ServerKey: string(stored.ServerKey),
		}
	}
	return func(image *metadata.Image) exchange {
		return &scramExchange{name: name, mechanism: scramMechanism(name), declared: declared, image: image}
	}, nil
}

// A scramExchange is the server's side of SCRAM (RFC 5802). The scram library's server cannot be used,
// because it requires the final message to repeat the nonce exactly. librdkafka before 2.6.1 prepends its
// own part of the nonce a second time.
type scramExchange struct {
	name      string
	mechanism metadata.SCRAMMechanism
	declared  map[string]*metadata.SCRAMCredential
	image     *metadata.Image

	// Set by the first step.
	user, header, nonce, transcript string
	credential                      *metadata.SCRAMCredential
}

const saslName = `(?:[^\x00=,]|=2C|=3D)+`

var (
	// The groups are the GS2 header, the authorization id within it, the rest of the message, the user
	// and the nonce.
	clientFirst = regexp.MustCompile(`^([ny],(?:a=(` + saslName + `))?,)(n=(` + saslName + `),r=([!-+\--~]+)(?:,[a-zA-Z]+=[^,]*)*)$`)
	// The groups are the message without its proof, the GS2 header in base64, the nonce and the proof.
	clientFinal = regexp.MustCompile(`^(c=([^,]*),r=([^,]+)(?:,[a-zA-Z]+=[^,]*)*),p=([^,]+)$`)
)

func unescapeName(name string) string {
	return strings.NewReplacer("=2C", ",", "=3D", "=").Replace(name)
}

func invalidCredentials(mechanismName string) string {
	return "Authentication failed during authentication due to invalid credentials with SASL mechanism " + mechanismName
}

// maxSCRAMToken bounds a message. It is far more than any real user name and nonce need.
const maxSCRAMToken = 8 << 10

func (s *scramExchange) step(token []byte) ([]byte, *loginResult, error) {
	if len(token) > maxSCRAMToken {
		return nil, nil, s.refuse("the message is too long")
	}
	if s.credential == nil {
		answer, err := s.first(string(token))
		return answer, nil, err
	}
	answer, err := s.final(string(token))
	if err != nil {
		return nil, nil, err
	}
	result := &loginResult{user: s.user}
	if s.declared[s.user] == nil {
		result.stored = &storedLogin{user: s.user, mechanism: s.mechanism, credential: *s.credential}
	}
	return answer, result, nil
}

func (s *scramExchange) refuse(format string, args ...any) error {
	return refuse(invalidCredentials(s.name), format, args...)
}

func (s *scramExchange) first(message string) ([]byte, error) {
	parts := clientFirst.FindStringSubmatch(message)
	if parts == nil {
		return nil, s.refuse("the first message is malformed, or asks for channel binding")
	}
	s.header = parts[1]
	s.user = unescapeName(parts[4])
	s.nonce = parts[5] + rand.Text()
	s.credential = s.declared[s.user]
	if s.credential == nil {
		if s.image == nil {
			return nil, ErrStaleMetadata
		}
		s.credential = s.image.SCRAMCredential(s.user, s.mechanism)
	}
	switch {
	case s.credential == nil:
		return nil, s.refuse("no such user")
	case parts[2] != "" && unescapeName(parts[2]) != s.user:
		return nil, refuse(otherIdentityMessage, "%q asked to act as another user", s.user)
	}
	answer := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString([]byte(s.credential.Salt)), s.credential.Iterations)
	s.transcript = parts[3] + "," + answer
	return []byte(answer), nil
}

func (s *scramExchange) final(message string) ([]byte, error) {
	parts := clientFinal.FindStringSubmatch(message)
	if parts == nil || !strings.HasSuffix(parts[3], s.nonce) {
		return nil, s.refuse("the final message for %q is malformed, or has another nonce", s.user)
	}
	// "biws" is the header "n,," in base64. kafka-python and others send it whatever header they began
	// with.
	if parts[2] != "biws" && parts[2] != base64.StdEncoding.EncodeToString([]byte(s.header)) {
		return nil, s.refuse("the final message for %q has another header than the first", s.user)
	}
	transcript := s.transcript + "," + parts[1]
	signature := s.mechanism.HMAC([]byte(s.credential.StoredKey), transcript)
	clientKey, err := base64.StdEncoding.DecodeString(parts[4])
	if err != nil || len(clientKey) != len(signature) {
		return nil, s.refuse("the proof for %q is malformed", s.user)
	}
	subtle.XORBytes(clientKey, clientKey, signature)
	if !hmac.Equal(s.mechanism.Sum(clientKey), []byte(s.credential.StoredKey)) {
		return nil, s.refuse("wrong password for %q", s.user)
	}
	return base64.StdEncoding.AppendEncode([]byte("v="), s.mechanism.HMAC([]byte(s.credential.ServerKey), transcript)), nil
}
