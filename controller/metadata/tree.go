package metadata

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/ottla-dev/ottla/protocol"
)

// An owner identifies one call of Apply. No reader has seen the tree nodes and pages that this call
// created, so the call may modify them in place. An entry with many records therefore copies each only
// once. The field gives every owner a distinct address.
type owner struct{ _ byte }

// A treeNode is the root of a persistent treap, which is a search tree by key and also a heap by
// priority. Nil is the empty tree.
//
// A treap's shape depends only on its content, and not on the order of the changes. So two trees with
// nearly the same content line up, and compare can skip every subtree that they share.
type treeNode[V any] struct {
	key         string
	left, right *treeNode[V]
	value       V
	priority    uint64
	owner       *owner
}

// priorityOf derives a topic's priority from its id. Clients do not choose ids, so they cannot unbalance
// a tree by their choice of names.
func priorityOf(topicID protocol.TopicID) uint64 {
	sum := sha256.Sum256(topicID[:])
	return binary.BigEndian.Uint64(sum[:])
}

// priorityOfName derives a priority from the key itself. It is only for keys that administrators choose.
func priorityOfName(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:])
}

func (n *treeNode[V]) above(m *treeNode[V]) bool {
	return n.priority > m.priority || n.priority == m.priority && n.key < m.key
}

// get returns the zero V if key is absent.
func (n *treeNode[V]) get(key string) (value V) {
	for n != nil {
		// strings.Compare would make the caller's key escape to the heap.
		switch {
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

func (n *treeNode[V]) walk(yield func(V) bool) bool {
	return n == nil || n.left.walk(yield) && yield(n.value) && n.right.walk(yield)
}

// walkPrefixes yields the values whose keys are prefixes of name, the longest first. No key may be empty.
//
// It looks at the greatest key that is not above name. Either that is the longest prefix, or the longest
// prefix lies within the part that this key and name have in common.
func (n *treeNode[V]) walkPrefixes(name string, yield func(V) bool) {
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
func (n *treeNode[V]) floor(key string) (found *treeNode[V]) {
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
func (n *treeNode[V]) with(o *owner, left, right *treeNode[V]) *treeNode[V] {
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
func (n *treeNode[V]) put(o *owner, key string, priority uint64, value V) *treeNode[V] {
	return n.insert(o, &treeNode[V]{key: key, priority: priority, value: value, owner: o})
}

func (n *treeNode[V]) insert(o *owner, leaf *treeNode[V]) *treeNode[V] {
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

func (n *treeNode[V]) remove(o *owner, key string) *treeNode[V] {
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
func (n *treeNode[V]) split(o *owner, key string) (before, after *treeNode[V]) {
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
func (n *treeNode[V]) join(o *owner, after *treeNode[V]) *treeNode[V] {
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

// compare visits, in key order, each key whose node the two trees do not share. It passes the key's value
// in both trees, with the zero V where the key is absent. A key must have the same priority in both.
func (n *treeNode[V]) compare(o *owner, m *treeNode[V], visit func(inN, inM V)) {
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
