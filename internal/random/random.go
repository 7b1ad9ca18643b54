// Package random is where a node gets its ids and its jitter, so that a simulation can fix them.
// Secrets, such as nonces and salts, never come from here.
package random

import (
	cryptorand "crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"sync"

	"github.com/google/uuid"
)

// A Source is a stream of random values. It is safe for concurrent use. A nil *Source is valid, and
// reads from the operating system. A real node uses that, and a simulation uses [Seeded].
type Source struct {
	seed [32]byte

	mu     sync.Mutex
	stream *rand.ChaCha8
}

// Seeded returns a Source whose values depend on seed alone.
func Seeded(seed uint64) *Source {
	return newSource(sha256.Sum256(binary.BigEndian.AppendUint64(nil, seed)))
}

func newSource(seed [32]byte) *Source { return &Source{seed: seed, stream: rand.NewChaCha8(seed)} }

// Fork returns a new stream that depends only on s's seed and on name, not on what has been drawn from
// s. Give each component its own fork, so that the order in which goroutines run does not change what
// any of them draws.
func (s *Source) Fork(name string) *Source {
	if s == nil {
		return nil
	}
	return newSource(sha256.Sum256(append(s.seed[:len(s.seed):len(s.seed)], name...)))
}

// Read fills p, and never fails.
func (s *Source) Read(p []byte) (int, error) {
	if s == nil {
		return cryptorand.Read(p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream.Read(p)
}

// Uint64 makes a Source a [rand.Source], so rand.New(s) gives numbers of any other kind.
func (s *Source) Uint64() uint64 {
	var b [8]byte
	_, _ = s.Read(b[:]) // never fails
	return binary.BigEndian.Uint64(b[:])
}

// UUID returns a version 4 UUID.
func (s *Source) UUID() uuid.UUID {
	id, _ := uuid.NewRandomFromReader(s) // Read never fails
	return id
}
