package metadata

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"iter"
)

// A SCRAMMechanism is numbered as in Kafka's credential APIs (KIP-554).
type SCRAMMechanism int16

// The mechanisms.
const (
	SCRAMSHA256 SCRAMMechanism = 1
	SCRAMSHA512 SCRAMMechanism = 2
)

// The range of iterations that Kafka allows for a credential.
const (
	MinSCRAMIterations = 4096
	MaxSCRAMIterations = 16384
)

// Valid reports whether m is one of the mechanisms.
func (m SCRAMMechanism) Valid() bool { return m == SCRAMSHA256 || m == SCRAMSHA512 }

// Hash starts the mechanism's hash function.
func (m SCRAMMechanism) Hash() hash.Hash {
	if m == SCRAMSHA256 {
		return sha256.New()
	}
	return sha512.New()
}

// Sum is H of RFC 5802.
func (m SCRAMMechanism) Sum(data []byte) []byte {
	h := m.Hash()
	h.Write(data)
	return h.Sum(nil)
}

// HMAC is HMAC of RFC 5802.
func (m SCRAMMechanism) HMAC(key []byte, message string) []byte {
	h := hmac.New(m.Hash, key)
	h.Write([]byte(message))
	return h.Sum(nil)
}

// A SCRAMCredential is enough to check a password, but not to log in as the user.
type SCRAMCredential struct {
	Iterations                 int32
	Salt, StoredKey, ServerKey string
}

// SetSCRAMCredential replaces a user's credential for one mechanism. A zero Credential deletes it.
type SetSCRAMCredential struct {
	User       string
	Mechanism  SCRAMMechanism
	Credential SCRAMCredential
}

func credentialKey(user string, mechanism SCRAMMechanism) string {
	return user + string([]byte{0, byte(mechanism)})
}

func (r *SetSCRAMCredential) apply(e *edit) error {
	if !r.Mechanism.Valid() {
		return fmt.Errorf("there is no SCRAM mechanism %d", r.Mechanism)
	}
	key := credentialKey(r.User, r.Mechanism)
	if e.credentials.get(key) != nil {
		e.credentials = e.credentials.remove(e.owner, key)
		e.credentialCount--
	}
	if r.Credential != (SCRAMCredential{}) {
		e.credentials = e.credentials.put(e.owner, key, priorityOfName(key), new(*r))
		e.credentialCount++
	}
	return nil
}

// SCRAMCredential returns nil if the user has none for the mechanism, which must be valid.
func (m *Image) SCRAMCredential(user string, mechanism SCRAMMechanism) *SCRAMCredential {
	if r := m.credentials.get(credentialKey(user, mechanism)); r != nil {
		return &r.Credential
	}
	return nil
}

// SCRAMCredentials yields every credential, by user and then by mechanism.
func (m *Image) SCRAMCredentials() iter.Seq[*SetSCRAMCredential] {
	return func(yield func(*SetSCRAMCredential) bool) { m.credentials.walk(yield) }
}

// SCRAMCredentialCount counts the credentials of all users.
func (m *Image) SCRAMCredentialCount() int { return m.credentialCount }
