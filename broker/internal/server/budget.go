package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A share is the part of the budget that is set aside for one use. A full share blocks only that use.
type share int

const (
	requestShare      share = iota // requests of up to largeRequest bytes
	largeRequestShare              // larger requests
	buildShare                     // the response structs that replies are encoded from
	slowBuildShare                 // the same, for handlers that wait for a coordinator or the controller
	replyShare                     // encoded replies, until the client has read them
	replicationShare               // connections from other brokers
	quorumShare                    // connections to controller listeners
	numShares
)

func (s share) isForReplies() bool { return buildShare <= s && s <= replyShare }

const (
	// largeRequest is above what producers send with their default settings.
	largeRequest = 2 << 20

	// progressStep is the unit in which a client's progress in sending or reading is timed.
	progressStep = 256 << 10
	// slowClientTimeout is how long a client may take for one progressStep before it can be evicted.
	slowClientTimeout = 2 * time.Second
	// blockedTimeout is how long a connection may wait for anything else, such as a long poll, before it
	// can be evicted.
	blockedTimeout = 10 * time.Second
	// sweepInterval is how often the budget looks for connections to evict, while any connection waits.
	sweepInterval = 100 * time.Millisecond
)

var errEvicted = errors.New("it held memory without making progress while other requests waited; " +
	"if this client is healthy, raise ottla.request.memory.bytes")

// A Budget bounds the memory of the requests and replies in flight on all listeners of a node. Its size
// is ottla.request.memory.bytes. Kafka's queued.max.request.bytes (KIP-72) is similar, but covers only
// requests.
//
// The budget is divided into shares, and each connection has an account. A connection charges memory to a
// share before it allocates it, and waits if the share is full. A request uses the shares in order: it is
// read, its response is built, and the encoded reply is sent.
//
// # Overdrafts
//
// Memory is charged step by step, so a share can be full of half-read requests that all need more to
// finish. To prevent that deadlock, one connection at a time may overdraw each share. Until the overdraft
// ends, that connection does not wait for that share, or for memory to read a request.
//
// It does still wait for the other shares that replies use. If it did not, one connection after another
// could overdraw and leave an unread reply behind, without any bound. This wait cannot deadlock, because
// a finished reply waits only for its client.
//
// # Eviction
//
// A client that stops sending or reading would keep its memory, and perhaps an overdraft, for a long
// time. So while connections wait for a share, the budget closes those that hold some of it and have made
// no progress for slowClientTimeout or blockedTimeout. Nothing is evicted while nobody waits.
type Budget struct {
	pools   [numShares]pool
	origin  time.Time // eviction deadlines count from here
	evicted atomic.Int64

	mu       sync.Mutex // protects the fields below, and the pools' queues
	accounts []*account
	sweeping bool // a call of evictOverdue is scheduled
}

// A pool is the state of one share. While nobody waits for it, it is used without taking Budget.mu.
type pool struct {
	share   share
	limit   int64
	used    atomic.Int64
	waiting atomic.Int32 // the length of queue
	// overdrawn is the one account that may exceed limit, or nil.
	overdrawn atomic.Pointer[account]
	queue     []*waiter
}

// A waiter is a charge in the queue of a pool.
type waiter struct {
	account  *account
	bytes    int64
	priority int64 // the highest is served first
	granted  chan struct{}
}

// NewBudget returns a budget of that many bytes.
func NewBudget(bytes int64) *Budget {
	b := &Budget{origin: time.Now()}
	sixteenths := [numShares]int64{
		requestShare: 6, largeRequestShare: 3, buildShare: 1, slowBuildShare: 1, replyShare: 3,
		replicationShare: 1, quorumShare: 1,
	}
	for s := range numShares {
		b.pools[s].share = s
		b.pools[s].limit = bytes / 16 * sixteenths[s]
	}
	return b
}

// Usage is a snapshot of a Budget, for metrics.
type Usage struct {
	Bytes   int64
	Waiting int64 // connections that wait for memory
	Evicted int64 // connections that were closed to free memory, since the start
}

// Usage returns the totals over all shares.
func (b *Budget) Usage() Usage {
	u := Usage{Evicted: b.evicted.Load()}
	for s := range numShares {
		u.Bytes += b.pools[s].used.Load()
		u.Waiting += int64(b.pools[s].waiting.Load())
	}
	return u
}

// underPressure reports whether the share is more than half full or has waiters. Connections then do
// without the buffers that only make them faster.
func (b *Budget) underPressure(s share) bool {
	p := &b.pools[s]
	return p.used.Load() > p.limit/2 || p.waiting.Load() > 0
}

// exhausted reports whether a charge would have to wait.
func (b *Budget) exhausted(s share) bool {
	p := &b.pools[s]
	return p.used.Load() > p.limit || p.waiting.Load() > 0
}

// tryAdd adds bytes to used if they fit within the limit, and reports whether they did.
func (p *pool) tryAdd(bytes int64) bool {
	for used := p.used.Load(); used+bytes <= p.limit; used = p.used.Load() {
		if p.used.CompareAndSwap(used, used+bytes) {
			return true
		}
	}
	return false
}

func (p *pool) dequeueLocked(i int) {
	p.queue[i].account.waits[p.share]--
	p.queue = slices.Delete(p.queue, i, i+1)
	p.waiting.Add(-1)
}

// grantLocked ends the share's overdraft if it can, and then serves the waiters in order. The first
// waiter that does not fit gets the overdraft if that is free. Otherwise it and all behind it keep
// waiting.
func (b *Budget) grantLocked(s share) {
	p := &b.pools[s]
	if a := p.overdrawn.Load(); a != nil && (a.held[s].Load() == 0 || p.used.Load() <= p.limit) {
		p.overdrawn.Store(nil)
	}
	for len(p.queue) > 0 {
		w := p.queue[0]
		if !p.tryAdd(w.bytes) {
			mayOverdraw := p.overdrawn.CompareAndSwap(nil, w.account)
			if !mayOverdraw {
				return
			}
			p.used.Add(w.bytes)
		}
		w.account.held[s].Add(w.bytes)
		p.dequeueLocked(0)
		close(w.granted)
	}
}

// evictOverdue closes the connections that are past a deadline and hold memory that others wait for. It
// schedules itself again for as long as anyone waits.
func (b *Budget) evictOverdue() {
	b.mu.Lock()
	now := time.Since(b.origin)
	var stuck []*account
	for _, a := range b.accounts {
		if !a.evicted && a.overdue(now) && a.blocksOthers() {
			a.evicted = true
			stuck = append(stuck, a)
		}
	}
	b.sweeping = b.Usage().Waiting > 0
	if b.sweeping {
		time.AfterFunc(sweepInterval, b.evictOverdue)
	}
	b.mu.Unlock()
	b.evicted.Add(int64(len(stuck)))
	for _, a := range stuck {
		a.evict(errEvicted)
	}
}

// An account tracks the memory that one connection has charged.
type account struct {
	budget *Budget
	evict  func(reason error) // ends the connection
	held   [numShares]atomic.Int64
	// reservedShare is replicationShare or quorumShare for a connection from another node, and 0 for a
	// client's. See shareFor.
	reservedShare atomic.Int32

	// A connection can wait for several things at once, so each kind of wait has its own deadline.
	reading     evictionDeadline // the reader waits: for bytes, for memory, for earlier replies, or muted
	writing     evictionDeadline // a write waits for the client to read
	delayed     evictionDeadline // a DelayedReply is running
	replyMemory evictionDeadline // a reply waits for memory

	// The fields below are protected by budget.mu.
	index   int             // in budget.accounts
	waits   [numShares]int8 // its waiters in each queue; the reader and the replier may both have one
	evicted bool
}

// An evictionDeadline is the time from which a waiting connection may be evicted, in nanoseconds since
// Budget.origin. It is 0 while the connection does not wait.
type evictionDeadline struct{ due atomic.Int64 }

func (d *evictionDeadline) clear() { d.due.Store(0) }

func (a *account) setDeadline(d *evictionDeadline, from time.Time, timeout time.Duration) {
	d.due.Store(int64(from.Sub(a.budget.origin) + timeout))
}

func (b *Budget) openAccount(evict func(error)) *account {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := &account{budget: b, evict: evict, index: len(b.accounts)}
	b.accounts = append(b.accounts, a)
	return a
}

// close removes the account from the budget. The caller must have released all of its charges.
func (a *account) close() {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	last := len(b.accounts) - 1
	moved := b.accounts[last]
	moved.index = a.index
	b.accounts[a.index] = moved
	b.accounts = slices.Delete(b.accounts, last, last+1)
}

// A charge is an amount of memory in one share. The zero charge is valid, and releasing it does nothing.
type charge struct {
	share share
	bytes int64
}

// shareFor returns the account's reserved share if it has one, and s otherwise.
func (a *account) shareFor(s share) share {
	if reserved := a.reservedShare.Load(); reserved != 0 {
		return share(reserved)
	}
	return s
}

func (a *account) shareForRequest(bytes int) share {
	if bytes > largeRequest {
		return a.shareFor(largeRequestShare)
	}
	return a.shareFor(requestShare)
}

// tryAcquire makes the charge if it fits and nobody is waiting for the share. It never waits.
func (a *account) tryAcquire(c charge) bool {
	p := &a.budget.pools[c.share]
	if p.waiting.Load() > 0 {
		return false
	}
	if !p.tryAdd(c.bytes) {
		return false
	}
	a.held[c.share].Add(c.bytes)
	return true
}

// forceAcquire makes the charge even if it exceeds the share. It is for memory that is already allocated,
// and for an overdraft.
func (a *account) forceAcquire(c charge) {
	a.budget.pools[c.share].used.Add(c.bytes)
	a.held[c.share].Add(c.bytes)
}

// acquire waits in the share's queue until the charge is made. It reports false if ctx ends first, and
// nothing is charged then.
func (a *account) acquire(ctx context.Context, c charge) bool {
	w := a.enqueue(c)
	if w == nil {
		return true
	}
	deadline := &a.reading
	if c.share.isForReplies() {
		deadline = &a.replyMemory
	}
	a.setDeadline(deadline, time.Now(), blockedTimeout)
	defer deadline.clear()
	select {
	case <-w.granted:
		return true
	case <-ctx.Done():
	}
	b, p := a.budget, &a.budget.pools[c.share]
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(p.queue, w)
	if i < 0 { // granted just as ctx ended
		return true
	}
	p.dequeueLocked(i)
	b.grantLocked(c.share)
	return false
}

// enqueue adds the charge to its share's queue. If the account has an overdraft that covers the charge
// (see [Budget]), enqueue makes the charge at once and returns nil.
func (a *account) enqueue(c charge) *waiter {
	b, p := a.budget, &a.budget.pools[c.share]
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := range numShares {
		if b.pools[s].overdrawn.Load() == a && (s == c.share || !c.share.isForReplies()) {
			a.forceAcquire(c)
			return nil
		}
	}
	w := &waiter{account: a, bytes: c.bytes, priority: a.priority(c), granted: make(chan struct{})}
	at := len(p.queue)
	for at > 0 && p.queue[at-1].priority < w.priority {
		at--
	}
	p.queue = slices.Insert(p.queue, at, w)
	a.waits[c.share]++
	p.waiting.Add(1)
	b.grantLocked(c.share)
	if !b.sweeping && len(p.queue) > 0 {
		b.sweeping = true
		time.AfterFunc(sweepInterval, b.evictOverdue)
	}
	return w
}

// priority orders a share's queue. Among requests, the connection that already holds the most goes first,
// so that frames are finished before new ones are started. Among replies, ordinary ones go before large
// ones.
func (a *account) priority(c charge) int64 {
	switch {
	case !c.share.isForReplies():
		return a.held[c.share].Load()
	case c.bytes <= largeRequest:
		return 1
	}
	return 0
}

// release returns the memory of c to its share, and zeroes c so that a second release does nothing.
func (a *account) release(c *charge) {
	if c.bytes == 0 {
		return
	}
	b, p := a.budget, &a.budget.pools[c.share]
	a.held[c.share].Add(-c.bytes)
	p.used.Add(-c.bytes)
	if p.waiting.Load() > 0 || p.overdrawn.Load() != nil {
		b.mu.Lock()
		b.grantLocked(c.share)
		b.mu.Unlock()
	}
	*c = charge{}
}

func (a *account) overdue(now time.Duration) bool {
	deadlines := []*evictionDeadline{&a.reading, &a.writing, &a.delayed, &a.replyMemory}
	return slices.ContainsFunc(deadlines, func(d *evictionDeadline) bool {
		due := d.due.Load()
		return due != 0 && due <= int64(now)
	})
}

// blocksOthers reports whether the account holds memory of a share that other connections wait for. A
// share that the account itself waits for does not count, since it will be served in order. Neither do
// the build shares, since the client has no influence on how long building takes. The caller must hold
// budget.mu.
func (a *account) blocksOthers() bool {
	for s := range numShares {
		building := s == buildShare || s == slowBuildShare
		if a.held[s].Load() > 0 && len(a.budget.pools[s].queue) > 0 && a.waits[s] == 0 && !building {
			return true
		}
	}
	return false
}
