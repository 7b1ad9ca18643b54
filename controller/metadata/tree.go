package metadata

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/ottla-dev/ottla/protocol"
)

// An owner stands for one call of Apply. What that call made, no reader has seen yet,
// so it may change it in place: an entry of many records copies each node only once.
// The field gives every owner an address of its own.
type owner struct{ _ byte }

// A node is the root of a persistent treap, a search tree by key that is also a heap
// by priority. Nil is the empty tree.
//
// A treap's shape depends only on what it holds, not on the order of the changes. So two
// trees with nearly the same content line up, and compare can skip all that they share.
type node[V any] struct {
	key         string
	left, right *node[V]
	value       V
	priority    uint64
	owner       *owner
}

// priorityOf derives a topic's priority from its id, which no client chooses, so no
// choice of names can unbalance a tree.
func priorityOf(topicID protocol.TopicID) uint64 {
	sum := sha256.Sum256(topicID[:])
	return binary.BigEndian.Uint64(sum[:])
}

// priorityOfName is for keys that only administrators choose.
func priorityOfName(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:])
}

func (n *node[V]) above(m *node[V]) bool {
	return n.priority > m.priority || n.priority == m.priority && n.key < m.key
}

// get returns the zero V if key is absent.
func (n *node[V]) get(key string) (value V) {
	for n != nil {
		switch { // not strings.Compare, which would move the caller's key to the heap
		case key == n.key:
			return n.value
		case key < n.key:
			n = n.left
		default:
			n = n.right
		}
	}
	return value
}

func (n *node[V]) walk(yield func(V) bool) bool {
	return n == nil || n.left.walk(yield) && yield(n.value) && n.right.walk(yield)
}

// walkPrefixes yields the values whose keys, none of them empty, start name. The longest such key
// is the greatest key up to name, or else is shared between the two.
func (n *node[V]) walkPrefixes(name string, yield func(V) bool) {
	for name != "" {
		found := n.floor(name)
		switch {
		case found == nil:
			return
		case !strings.HasPrefix(name, found.key):
			shared := 0
			for name[shared] == found.key[shared] {
				shared++
			}
			name = name[:shared]
		case yield(found.value):
			name = name[:len(found.key)-1]
		default:
			return
		}
	}
}

// floor returns the node with the greatest key that is not above key, or nil.
func (n *node[V]) floor(key string) (found *node[V]) {
	for n != nil {
		if n.key > key {
			n = n.left
		} else {
			found, n = n, n.right
		}
	}
	return found
}

// with returns n with the given children, copying it unless it belongs to o.
func (n *node[V]) with(o *owner, left, right *node[V]) *node[V] {
	if left == n.left && right == n.right {
		return n
	}
	if n.owner != o {
		n = new(*n)
		n.owner = o
	}
	n.left, n.right = left, right
	return n
}

// put sets a key's value. A key that is present must keep its priority.
func (n *node[V]) put(o *owner, key string, priority uint64, value V) *node[V] {
	return n.insert(o, &node[V]{key: key, priority: priority, value: value, owner: o})
}

func (n *node[V]) insert(o *owner, leaf *node[V]) *node[V] {
	switch {
	case n == nil:
		return leaf
	case leaf.key == n.key:
		return leaf.with(o, n.left, n.right)
	case leaf.above(n):
		left, right := n.split(o, leaf.key)
		return leaf.with(o, left, right)
	case leaf.key < n.key:
		return n.with(o, n.left.insert(o, leaf), n.right)
	default:
		return n.with(o, n.left, n.right.insert(o, leaf))
	}
}

func (n *node[V]) remove(o *owner, key string) *node[V] {
	switch {
	case n == nil:
		return nil
	case key == n.key:
		return n.left.join(o, n.right)
	case key < n.key:
		return n.with(o, n.left.remove(o, key), n.right)
	default:
		return n.with(o, n.left, n.right.remove(o, key))
	}
}

// split divides the tree at a key that it does not hold.
func (n *node[V]) split(o *owner, key string) (before, after *node[V]) {
	switch {
	case n == nil:
		return nil, nil
	case key < n.key:
		before, after = n.left.split(o, key)
		return before, n.with(o, after, n.right)
	default:
		before, after = n.right.split(o, key)
		return n.with(o, n.left, before), after
	}
}

// join appends a tree whose keys are all greater.
func (n *node[V]) join(o *owner, after *node[V]) *node[V] {
	switch {
	case n == nil:
		return after
	case after == nil:
		return n
	case n.above(after):
		return n.with(o, n.left, n.right.join(o, after))
	default:
		return after.with(o, n.join(o, after.left), after.right)
	}
}

// compare visits, in key order, the values of each key whose node the trees do not
// share; the zero V stands for an absent key. A key must have one priority in both.
func (n *node[V]) compare(o *owner, m *node[V], visit func(inN, inM V)) {
	var absent V
	switch {
	case n == m:
	case n != nil && m != nil && n.key == m.key:
		n.left.compare(o, m.left, visit)
		visit(n.value, m.value)
		n.right.compare(o, m.right, visit)
	case m == nil || n != nil && n.above(m): // if m held n's key, it would be m's root
		before, after := m.split(o, n.key)
		n.left.compare(o, before, visit)
		visit(n.value, absent)
		n.right.compare(o, after, visit)
	default:
		before, after := n.split(o, m.key)
		before.compare(o, m.left, visit)
		visit(absent, m.value)
		after.compare(o, m.right, visit)
	}
}
