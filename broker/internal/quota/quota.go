// Package quota meters what clients use of a node, and says how long they must pause.
//
// A connection looks up its buckets once, and again only when the quotas or its client id change.
// After that a request costs a few atomic operations, and nothing if no quota is set.
package quota

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A Kind is one of the things that are metered for a client.
type Kind int

// The kinds of quota.
const (
	RequestTime Kind = iota // hundredths of a second of work
	Produce                 // bytes of requests
	Fetch                   // bytes of records
	Mutations               // partitions created or deleted
	kinds
)

// String returns the name under which the quota is set.
func (k Kind) String() string {
	return [kinds]string{
		metadata.RequestPercentage, metadata.ProducerByteRate, metadata.ConsumerByteRate, metadata.ControllerMutationRate,
	}[k]
}

const (
	// maxBuckets bounds the memory that clients can take by making up ids. Further clients share
	// one bucket for each kind and rate.
	maxBuckets = 50_000
	// maxNameBytes is how much of a name tells buckets apart.
	maxNameBytes = 512
	// sweepEvery is how often idle buckets are dropped, and crowdedSweepEvery how often while there
	// is no room for more.
	sweepEvery        = 10 * time.Minute
	crowdedSweepEvery = 10 * time.Second
)

// A Manager holds the buckets of one node.
type Manager struct {
	config     *config.Config
	generation atomic.Int64 // rises when buckets are dropped, so that connections look theirs up again
	throttled  [kinds]struct{ replies, nanoseconds atomic.Int64 }

	mu        sync.Mutex
	buckets   map[owner]*Bucket
	lastSweep time.Time
}

// An owner is who shares a bucket. A new rate makes a new bucket, which owes nothing.
type owner struct {
	kind           Kind
	rate           float64
	user, clientID metadata.EntityName
}

// NewManager returns a Manager without buckets.
func NewManager(cfg *config.Config) *Manager {
	return &Manager{config: cfg, buckets: make(map[owner]*Bucket), lastSweep: time.Now()}
}

// Meters are the buckets of one user with one client id. They never change. Nil has no buckets.
type Meters struct {
	manager    *Manager
	quotas     metadata.Quotas
	generation int64
	principal  string
	clientID   string
	buckets    [kinds]*Bucket
}

// Meters returns the buckets for a request, which are last if those still apply.
func (m *Manager) Meters(last *Meters, quotas metadata.Quotas, principal string, clientID []byte) *Meters {
	if quotas.Len() == 0 {
		return nil
	}
	if last != nil && last.quotas == quotas && last.generation == m.generation.Load() &&
		last.principal == principal && last.clientID == string(clientID) {
		return last
	}
	meters := &Meters{manager: m, quotas: quotas, principal: principal, clientID: string(clientID)}
	_, user, _ := strings.Cut(principal, ":")
	owners := ownersOf(quotas, user, meters.clientID)

	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweepLocked(now)
	meters.generation = m.generation.Load()
	for kind, o := range owners {
		if o.rate > 0 {
			meters.buckets[kind] = m.bucketLocked(o, now)
		}
	}
	return meters
}

// ownersOf finds each kind's quota in Kafka's order of precedence. The parts that the entity has
// say who shares it: a default gives each name a bucket of its own.
func ownersOf(quotas metadata.Quotas, user, clientID string) (owners [kinds]owner) {
	actual := func(part metadata.EntityName, name string) metadata.EntityName {
		if !part.Present {
			return part
		}
		return metadata.Named(strings.Clone(name[:min(len(name), maxNameBytes)]))
	}
	for _, u := range [...]metadata.EntityName{metadata.Named(user), metadata.DefaultName(), {}} {
		for _, id := range [...]metadata.EntityName{metadata.Named(clientID), metadata.DefaultName(), {}} {
			values := quotas.Of(metadata.Entity{User: u, ClientID: id})
			for kind := range kinds {
				if rate := values[kind.String()]; rate > 0 && owners[kind].rate == 0 {
					owners[kind] = owner{kind: kind, rate: rate, user: actual(u, user), clientID: actual(id, clientID)}
				}
			}
		}
	}
	return owners
}

func (m *Manager) bucketLocked(o owner, now time.Time) *Bucket {
	if m.buckets[o] == nil && len(m.buckets) >= maxBuckets {
		o = owner{kind: o.kind, rate: o.rate}
	}
	if m.buckets[o] == nil {
		burst := m.config.QuotaBurst
		if o.kind == Mutations {
			burst = m.config.MutationWindow * time.Duration(m.config.MutationWindows)
		}
		m.buckets[o] = NewBucket(o.rate, burst, now)
	}
	return m.buckets[o]
}

// sweepLocked drops the buckets that have been full for a while.
func (m *Manager) sweepLocked(now time.Time) {
	idle := sweepEvery
	if len(m.buckets) >= maxBuckets {
		idle = crowdedSweepEvery
	}
	if now.Sub(m.lastSweep) < idle {
		return
	}
	m.lastSweep = now
	before := len(m.buckets)
	maps.DeleteFunc(m.buckets, func(_ owner, b *Bucket) bool { return b.full(now.Add(-idle)) })
	if len(m.buckets) < before {
		m.generation.Add(1)
	}
}

// Bucket returns nil if the client has no quota of that kind.
func (m *Meters) Bucket(kind Kind) *Bucket {
	if m == nil {
		return nil
	}
	return m.buckets[kind]
}

// Worked charges the request time since start, unless that is zero.
func (m *Meters) Worked(start time.Time) {
	if b := m.Bucket(RequestTime); b != nil && !start.IsZero() {
		now := time.Now()
		b.Take(100*now.Sub(start).Seconds(), now)
	}
}

// Throttle returns the pause that a reply calls for: the debt of one kind or that of request time,
// whichever is longer, in whole milliseconds.
func (m *Meters) Throttle(kind Kind) time.Duration {
	if m.Bucket(kind) == nil && m.Bucket(RequestTime) == nil {
		return 0
	}
	now := time.Now()
	// As in Kafka, one slow request must not stop a client for longer than a window.
	pause := min(m.buckets[RequestTime].Debt(now), m.manager.config.QuotaBurst)
	if debt := m.buckets[kind].Debt(now); kind != RequestTime && debt >= pause {
		pause = debt
	} else {
		kind = RequestTime
	}
	pause = pause.Round(time.Millisecond)
	if pause > 0 {
		m.buckets[kind].delayed.Add(int64(pause))
		m.manager.throttled[kind].replies.Add(1)
		m.manager.throttled[kind].nanoseconds.Add(int64(pause))
	}
	return pause
}

// Throttling is what one quota has cost clients.
type Throttling struct {
	Kind           Kind
	User, ClientID string // empty where the quota is not divided by it, and in totals
	Replies        int64  // only in totals
	Time           time.Duration
}

// Totals returns the throttling of each kind since the start.
func (m *Manager) Totals() (totals []Throttling) {
	for kind := range kinds {
		t := &m.throttled[kind]
		totals = append(totals, Throttling{Kind: kind, Replies: t.replies.Load(), Time: time.Duration(t.nanoseconds.Load())})
	}
	return totals
}

// MostThrottled returns up to count of the clients that have paused longest. Names are valid UTF-8.
func (m *Manager) MostThrottled(count int) []Throttling {
	sums := make(map[Throttling]time.Duration)
	m.mu.Lock()
	for o, b := range m.buckets {
		if delayed := b.delayed.Load(); delayed > 0 {
			user, clientID := strings.ToValidUTF8(o.user.Name, "?"), strings.ToValidUTF8(o.clientID.Name, "?")
			sums[Throttling{Kind: o.kind, User: user, ClientID: clientID}] += time.Duration(delayed)
		}
	}
	m.mu.Unlock()
	var all []Throttling
	for t, sum := range sums {
		t.Time = sum
		all = append(all, t)
	}
	slices.SortFunc(all, func(a, b Throttling) int { return cmp.Compare(b.Time, a.Time) })
	return all[:min(len(all), count)]
}
