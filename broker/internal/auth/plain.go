package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const otherIdentityMessage = "Authentication failed: Client requested an authorization id that is different from username"

// plain is the server's side of SASL/PLAIN (RFC 4616). It maps users to digests of their passwords.
// Comparing digests takes a time that reveals nothing about a password.
type plain map[string][sha256.Size]byte

func newPlain(users map[string]config.Secret) beginFunc {
	digests := plain{}
	for user, password := range users {
		digests[user] = sha256.Sum256([]byte(password))
	}
	return func(*metadata.Image) exchange { return digests }
}

func (p plain) step(token []byte) ([]byte, *loginResult, error) {
	parts := strings.SplitN(string(token), "\x00", 4)
	if len(parts) != 3 {
		return nil, nil, refuse("Invalid SASL/PLAIN response: expected 3 tokens", "the token is malformed")
	}
	identity, user, given := parts[0], parts[1], sha256.Sum256([]byte(parts[2]))
	want, known := p[user]
	const wrong = "Authentication failed: Invalid username or password"
	switch matches := subtle.ConstantTimeCompare(given[:], want[:]) == 1; {
	case !known: // the name is not logged, since people sometimes type a password there
		return nil, nil, refuse(wrong, "no such user")
	case !matches:
		return nil, nil, refuse(wrong, "wrong password for %q", user)
	case identity != "" && identity != user:
		return nil, nil, refuse(otherIdentityMessage, "%q asked to act as another user", user)
	}
	return []byte{}, &loginResult{user: user}, nil
}
