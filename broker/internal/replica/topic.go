package replica

import (
	"iter"
	"sync/atomic"

	"github.com/ottla-dev/ottla/protocol/record"
)

// A localTopic is the replicas that a broker has of one topic, and what they share. Only Apply
// changes it. Finding a replica takes no lock.
type localTopic struct {
	replicas atomic.Pointer[[]atomic.Pointer[Partition]] // by partition
	count    int
	settings *Settings // the latest that any of its replicas was given

	_       [64]byte // every core writes the counters, so they must not share a cache line with the fields above
	traffic Traffic
}

func newLocalTopic(name string) *localTopic {
	t := &localTopic{traffic: Traffic{Topic: name}}
	t.replicas.Store(new([]atomic.Pointer[Partition]))
	return t
}

func (t *localTopic) find(partition int32) *Partition {
	if replicas := *t.replicas.Load(); partition >= 0 && int(partition) < len(replicas) {
		return replicas[partition].Load()
	}
	return nil
}

func (t *localTopic) all() iter.Seq[*Partition] {
	return func(yield func(*Partition) bool) {
		replicas := *t.replicas.Load()
		for i := range replicas {
			if p := replicas[i].Load(); p != nil && !yield(p) {
				return
			}
		}
	}
}

func (t *localTopic) add(p *Partition) {
	replicas, index := *t.replicas.Load(), int(p.id.Partition)
	if index >= len(replicas) {
		grown := make([]atomic.Pointer[Partition], max(index+1, 2*len(replicas)))
		for i := range replicas {
			grown[i].Store(replicas[i].Load())
		}
		t.replicas.Store(&grown)
		replicas = grown
	}
	replicas[index].Store(p)
	t.count++
}

func (t *localTopic) remove(p *Partition) {
	(*t.replicas.Load())[p.id.Partition].Store(nil)
	t.count--
}

// share returns a pointer to settings, and the same one as last time if they are equal. A request for many
// partitions of the topic then finds them in the processor's cache.
func (t *localTopic) share(settings Settings) *Settings {
	if t.settings == nil || *t.settings != settings {
		t.settings = new(settings)
	}
	return t.settings
}

// Traffic counts what clients have done with a topic on this broker.
type Traffic struct {
	Topic                         string
	BytesIn, BytesOut, MessagesIn atomic.Int64
	Produces, FailedProduces      atomic.Int64
	Fetches, FailedFetches        atomic.Int64
	Producers                     RecentProducers
}

// CountIn counts a batch that was stored.
func (t *Traffic) CountIn(batch record.Batch) {
	t.BytesIn.Add(int64(len(batch)))
	t.MessagesIn.Add(int64(batch.Count()))
}

// A Tally collects the counts of one produce request, and adds them to a topic's Traffic in one step.
// Updating the shared counters for every batch would make the cores wait for each other. The zero value is
// ready for one goroutine to use.
type Tally struct {
	traffic                   *Traffic
	produces, bytes, messages int64
}

// CountProduce counts a batch that was sent to a topic.
func (t *Tally) CountProduce(traffic *Traffic) {
	t.switchTo(traffic)
	t.produces++
}

// CountIn counts a batch that was stored.
func (t *Tally) CountIn(traffic *Traffic, batch record.Batch) {
	t.switchTo(traffic)
	t.bytes += int64(len(batch))
	t.messages += int64(batch.Count())
}

// End adds the collected counts to their topic's Traffic.
func (t *Tally) End() { t.switchTo(nil) }

func (t *Tally) switchTo(next *Traffic) {
	if t.traffic == next {
		return
	}
	if t.traffic != nil {
		t.traffic.Produces.Add(t.produces)
		t.traffic.BytesIn.Add(t.bytes)
		t.traffic.MessagesIn.Add(t.messages)
	}
	*t = Tally{traffic: next}
}
