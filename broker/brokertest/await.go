package brokertest

import (
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// awaitInSync waits until every node that is running and connected serves, and has its replicas in sync.
// Without a majority of the controllers that cannot happen, so it returns at once. The call that restores
// the majority waits instead.
func (c *Cluster) awaitInSync() {
	c.t.Helper()
	var voters int
	var present []*Node
	for _, n := range c.nodes {
		if n.run != nil && !n.cable.isCut() {
			present = append(present, n)
			if n.votes() {
				voters++
			}
		}
	}
	if 2*voters <= min(len(c.nodes), maxVoters) {
		return
	}
	c.poll("start the nodes", func() bool {
		c.t.Helper()
		for _, n := range present {
			if n.run.hasStarted() && n.run.err != nil {
				err := n.run.err
				n.run = nil
				c.check(fmt.Sprintf("start node %d", n.id), err)
			}
		}
		return len(c.serving()) == len(present)
	})
	c.await("bring the nodes in sync", func(image *metadata.Image) bool {
		return !slices.ContainsFunc(present, func(n *Node) bool { return !c.inSync(image, n.id) })
	})
}

// inSync reports whether a broker has caught up wherever there is a leader to catch up with.
func (c *Cluster) inSync(image *metadata.Image, id int32) bool {
	for topic := range image.Topics() {
		for _, p := range topic.Partitions() {
			if c.serves(p.Leader) && slices.Contains(p.Replicas, id) && !slices.Contains(p.ISR, id) {
				return false
			}
		}
	}
	return image.Broker(id).Active()
}

// await waits until all serving nodes have applied the same metadata image, and done is true for it.
func (c *Cluster) await(what string, done func(*metadata.Image) bool) {
	c.t.Helper()
	c.poll(what, func() bool {
		var agreed *metadata.Image
		for _, n := range c.serving() {
			image := n.run.node.BrokerImage()
			if agreed != nil && image.Index() != agreed.Index() {
				return false
			}
			agreed = image
		}
		return agreed != nil && done(agreed)
	})
}

func (c *Cluster) poll(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(maxWait); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("brokertest: %s: not done after %v; are enough nodes running and connected?",
				what, maxWait)
		}
	}
}

// serving returns the nodes that have started and are connected.
func (c *Cluster) serving() []*Node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *Node) bool { return !c.serves(n.id) })
}

func (c *Cluster) serves(id int32) bool {
	if id < 1 || int(id) > len(c.nodes) {
		return false
	}
	n := c.nodes[id-1]
	return n.run != nil && n.run.hasStarted() && n.run.err == nil && !n.cable.isCut()
}
