package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const otherIdentity = "Authentication failed: Client requested an authorization id that is different from username"

// plain is RFC 4616. It compares digests, so that the time taken says nothing of a password.
type plain map[string][sha256.Size]byte

func newPlain(users map[string]config.Secret) beginFunc {
	digests := plain{}
	for user, password := range users {
		digests[user] = sha256.Sum256([]byte(password))
	}
	return func(*metadata.Image) exchange { return digests }
}

func (p plain) step(token []byte) ([]byte, *proof, error) {
	parts := strings.SplitN(string(token), "\x00", 4)
	if len(parts) != 3 {
		return nil, nil, refuse("Invalid SASL/PLAIN response: expected 3 tokens", "the token is malformed")
	}
	identity, user, given := parts[0], parts[1], sha256.Sum256([]byte(parts[2]))
	want, known := p[user]
	const wrong = "Authentication failed: Invalid username or password"
	switch matches := subtle.ConstantTimeCompare(given[:], want[:]) == 1; {
	case !known: // and not named, since people do type a password in its place
		return nil, nil, refuse(wrong, "no such user")
	case !matches:
		return nil, nil, refuse(wrong, "wrong password for %q", user)
	case identity != "" && identity != user:
		return nil, nil, refuse(otherIdentity, "%q asked to act as another user", user)
	}
	return []byte{}, &proof{user: user}, nil
}
