package quorum

import (
	"cmp"
	"slices"
	"sync"
)

// maxKnownNodes bounds what a node remembers about those that call it.
const maxKnownNodes = 4096

// A book chooses among the addresses that a node may have. The settings, the roster and the node
// itself each name one, and any of them may be out of date, so it stays with one until that fails.
type book struct {
	founders []Peer
	seeds    []string

	mu      sync.Mutex
	claimed map[int32]string // what each node last said of itself
	chosen  map[int32]string
}

func newBook(founders []Peer, seeds []string) *book {
	return &book{
		founders: founders, seeds: seeds,
		claimed: map[int32]string{}, chosen: map[int32]string{},
	}
}

func (b *book) candidates(p Peer) []string {
	var configured string
	if i := slices.IndexFunc(b.founders, func(f Peer) bool { return f.NodeID == p.NodeID }); i >= 0 {
		configured = b.founders[i].Address
	}
	return distinct([]string{configured, b.claimed[p.NodeID], p.Address})
}

func (b *book) address(p Peer) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return cmp.Or(b.chosen[p.NodeID], cmp.Or(b.candidates(p)...))
}

func (b *book) failed(p Peer, address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if all := b.candidates(p); len(all) > 0 {
		remember(b.chosen, p.NodeID, all[(slices.Index(all, address)+1)%len(all)])
	}
}

func (b *book) reached(p Peer, address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	remember(b.chosen, p.NodeID, address)
}

func (b *book) heardFrom(p Peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	remember(b.claimed, p.NodeID, p.Address)
}

// everywhere lists each address at which a member other than self might answer.
func (b *book) everywhere(r roster, self Peer) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []string
	for _, p := range slices.Concat(r.voters(), b.founders) {
		if p.NodeID != self.NodeID {
			all = append(all, b.candidates(p)...)
		}
	}
	return slices.DeleteFunc(distinct(append(all, b.seeds...)),
		func(address string) bool { return address == self.Address })
}

func remember[V any](m map[int32]V, nodeID int32, value V) {
	if _, known := m[nodeID]; known || len(m) < maxKnownNodes {
		m[nodeID] = value
	}
}

func distinct(addresses []string) []string {
	var out []string
	for _, a := range addresses {
		if a != "" && !slices.Contains(out, a) {
			out = append(out, a)
		}
	}
	return out
}
