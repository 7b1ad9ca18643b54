package quorum

import (
	"cmp"
	"slices"
	"sync"
)

// maxKnownNodes bounds what a node remembers about those that call it.
const maxKnownNodes = 4096

// An addressBook chooses the address at which to call a node. There are up to three: from this node's
// settings, from the node's own last call, and from the roster. Any of them may be out of date, so the
// book keeps using one until a call to it fails, and then tries the next.
type addressBook struct {
	founders []Peer
	seeds    []string

	mu         sync.Mutex
	advertised map[int32]string // by node id: the address that the node gave in its last call
	chosen     map[int32]string // by node id: the address to use next
}

func newAddressBook(founders []Peer, seeds []string) *addressBook {
	return &addressBook{
		founders: founders, seeds: seeds,
		advertised: map[int32]string{}, chosen: map[int32]string{},
	}
}

func (b *addressBook) candidates(p Peer) []string {
	var configured string
	if i := slices.IndexFunc(b.founders, func(f Peer) bool { return f.NodeID == p.NodeID }); i >= 0 {
		configured = b.founders[i].Address
	}
	return distinct([]string{configured, b.advertised[p.NodeID], p.Address})
}

func (b *addressBook) address(p Peer) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return cmp.Or(b.chosen[p.NodeID], cmp.Or(b.candidates(p)...))
}

func (b *addressBook) failed(p Peer, address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if all := b.candidates(p); len(all) > 0 {
		remember(b.chosen, p.NodeID, all[(slices.Index(all, address)+1)%len(all)])
	}
}

func (b *addressBook) reached(p Peer, address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	remember(b.chosen, p.NodeID, address)
}

func (b *addressBook) heardFrom(p Peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	remember(b.advertised, p.NodeID, p.Address)
}

// allAddresses lists each address at which a member other than self might answer.
func (b *addressBook) allAddresses(r roster, self Peer) []string {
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

// remember sets m[nodeID], unless that would take m past maxKnownNodes.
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
