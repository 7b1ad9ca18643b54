// Package quota meters what clients use of a node, and says how long they must pause. It is the
// counterpart of Kafka's ClientQuotaManager, with the same quotas and the same order of precedence. It
// meters with token buckets ([Bucket]), where Kafka mostly uses sampled windows. [Connections] limits new
// connections.
//
// For each request, package api (in throttle.go) does the following:
//
//  1. It calls [Manager.Meters] for the buckets of the request's user and client id.
//  2. It charges them with [Bucket.Take] and [Meters.ChargeRequestTime].
//  3. It calls [Meters.Throttle] for the reply's throttle time, and mutes the connection for that long.
//
// A connection keeps its Meters, and looks its buckets up again only when the quotas or its client id
// change, or when idle buckets have been dropped. A request therefore costs a few atomic operations, and
// nothing if no quota is set.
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
	RequestTime Kind = iota // hundredths of a second, so that the rate is a percentage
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
	// maxNameBytes is how much of a user name or client id goes into a bucket's key.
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
	buckets   map[bucketKey]*Bucket
	lastSweep time.Time
}

// A bucketKey identifies the clients that share a bucket. It includes the rate, so changing a quota gives
// its clients a new, full bucket.
type bucketKey struct {
	kind           Kind
	rate           float64
	user, clientID metadata.EntityName
}

// NewManager returns a Manager without buckets.
func NewManager(cfg *config.Config) *Manager {
	return &Manager{config: cfg, buckets: make(map[bucketKey]*Bucket), lastSweep: time.Now()}
}

// Meters are the buckets, one for each kind of quota, that apply to one user with one client id. The set
// never changes. A nil *Meters is valid, and has no buckets.
type Meters struct {
	manager    *Manager
	quotas     metadata.Quotas
	generation int64
	principal  string
	clientID   string
	buckets    [kinds]*Bucket
}

// Meters returns the buckets for a request, or nil if no quota is set at all. last is the result for the
// connection's previous request, and is returned again if it still applies.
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
	keys := bucketKeysOf(quotas, user, meters.clientID)

	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweepLocked(now)
	meters.generation = m.generation.Load()
	for kind, key := range keys {
		if key.rate > 0 {
			meters.buckets[kind] = m.bucketLocked(key, now)
		}
	}
	return meters
}

// bucketKeysOf finds the quota of each kind, in Kafka's order of precedence. A kind without a quota has
// rate 0.
//
// The entity on which the quota is set decides who shares the bucket. A quota on a user is shared by all
// of that user's client ids, for example. A quota on the default user or client id gives each name a
// bucket of its own.
func bucketKeysOf(quotas metadata.Quotas, user, clientID string) (keys [kinds]bucketKey) {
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
				if rate := values[kind.String()]; rate > 0 && keys[kind].rate == 0 {
					keys[kind] = bucketKey{kind: kind, rate: rate, user: actual(u, user), clientID: actual(id, clientID)}
				}
			}
		}
	}
	return keys
}

func (m *Manager) bucketLocked(key bucketKey, now time.Time) *Bucket {
	if m.buckets[key] == nil && len(m.buckets) >= maxBuckets {
		key = bucketKey{kind: key.kind, rate: key.rate}
	}
	if m.buckets[key] == nil {
		burst := m.config.QuotaBurst
		if key.kind == Mutations {
			burst = m.config.MutationWindow * time.Duration(m.config.MutationWindows)
		}
		m.buckets[key] = NewBucket(key.rate, burst, now)
	}
	return m.buckets[key]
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
	maps.DeleteFunc(m.buckets, func(_ bucketKey, b *Bucket) bool { return b.full(now.Add(-idle)) })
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

// ChargeRequestTime charges the time since start to the request quota. It does nothing if start is zero.
func (m *Meters) ChargeRequestTime(start time.Time) {
	if b := m.Bucket(RequestTime); b != nil && !start.IsZero() {
		now := time.Now()
		b.Take(100*now.Sub(start).Seconds(), now)
	}
}

// Throttle returns the throttle time for a reply, in whole milliseconds, and counts it in the metrics. It
// is the debt of the given kind or that of request time, whichever is longer.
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

// Throttling is how long one quota has made clients pause, for metrics.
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
	for key, b := range m.buckets {
		if delayed := b.delayed.Load(); delayed > 0 {
			user, clientID := strings.ToValidUTF8(key.user.Name, "?"), strings.ToValidUTF8(key.clientID.Name, "?")
			sums[Throttling{Kind: key.kind, User: user, ClientID: clientID}] += time.Duration(delayed)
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
