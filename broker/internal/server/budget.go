package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A share is a part of the budget. They are kept apart so that filling one starves no other use.
type share int

const (
	requestShare   share = iota
	largeShare           // requests above largeRequest
	buildShare           // what replies are made from
	slowBuildShare       // likewise, if that waits for a coordinator or the controller
	replyShare
	replicationShare
	quorumShare
	shares
)

func (s share) forReplies() bool { return buildShare <= s && s <= replyShare }

const (
	// largeRequest is above what producers send with their default settings.
	largeRequest = 2 << 20

	// While others wait for a share, a connection that holds some of it is closed if its client
	// takes longer than clientPatience over progressStep bytes, or if it has stood still for any
	// other reason, such as a long poll, for parkedPatience.
	progressStep   = 256 << 10
	clientPatience = 2 * time.Second
	parkedPatience = 10 * time.Second
	sweepInterval  = 100 * time.Millisecond
)

var errEvicted = errors.New("it held memory without making progress while other requests waited; " +
	"if this client is healthy, raise ottla.request.memory.bytes")

// A Budget bounds the memory of the requests and replies in flight on all listeners of a node.
//
// Memory is charged as it is needed, so the holders of a full share may all need more to finish.
// To break that tie, one connection at a time may overdraw each share, and it waits for nothing
// until it has paid back. Holders that stand still are closed, so that it always does.
//
// A request goes through the shares in their order: it is read, its reply is built, and that is
// sent. One that has overdrawn an earlier share still waits for a later one, or each in its turn
// would leave a reply behind. That is no deadlock, since a reply waits only for its client.
type Budget struct {
	pools   [shares]pool
	epoch   time.Time // what the clocks count from
	evicted atomic.Int64

	mu       sync.Mutex // guards the fields below, and the queues
	accounts []*account
	sweeping bool
}

// A pool is the state of one share. While nobody waits, it is used without the lock.
type pool struct {
	share     share
	limit     int64
	used      atomic.Int64
	waiting   atomic.Int32 // the length of queue
	overdrawn atomic.Pointer[account]
	queue     []*waiter
}

type waiter struct {
	account *account
	bytes   int64
	rank    int64 // the higher goes first
	granted chan struct{}
}

// NewBudget returns a budget of that many bytes.
func NewBudget(bytes int64) *Budget {
	b := &Budget{epoch: time.Now()}
	sixteenths := [shares]int64{
		requestShare: 6, largeShare: 3, buildShare: 1, slowBuildShare: 1, replyShare: 3,
		replicationShare: 1, quorumShare: 1,
	}
	for s := range shares {
		b.pools[s].share, b.pools[s].limit = s, bytes/16*sixteenths[s]
	}
	return b
}

// Usage is a moment's view of a Budget.
type Usage struct {
	Bytes   int64
	Waiting int64 // connections that wait for memory
	Evicted int64 // connections ever closed to free some
}

// Usage reports how the budget stands.
func (b *Budget) Usage() Usage {
	u := Usage{Evicted: b.evicted.Load()}
	for s := range shares {
		u.Bytes += b.pools[s].used.Load()
		u.Waiting += int64(b.pools[s].waiting.Load())
	}
	return u
}

// tight reports whether memory that merely saves work should be done without.
func (b *Budget) tight(s share) bool {
	p := &b.pools[s]
	return p.used.Load() > p.limit/2 || p.waiting.Load() > 0
}

// exhausted reports whether a charge would have to wait.
func (b *Budget) exhausted(s share) bool {
	p := &b.pools[s]
	return p.used.Load() > p.limit || p.waiting.Load() > 0
}

func (p *pool) fit(bytes int64) bool {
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

// grantLocked serves the waiters of a share in order, as far as it can.
func (b *Budget) grantLocked(s share) {
	p := &b.pools[s]
	if a := p.overdrawn.Load(); a != nil && (a.held[s].Load() == 0 || p.used.Load() <= p.limit) {
		p.overdrawn.Store(nil)
	}
	for len(p.queue) > 0 {
		w := p.queue[0]
		if !p.fit(w.bytes) {
			if !p.overdrawn.CompareAndSwap(nil, w.account) {
				return
			}
			p.used.Add(w.bytes)
		}
		w.account.held[s].Add(w.bytes)
		p.dequeueLocked(0)
		close(w.granted)
	}
}

// sweep runs for as long as anyone waits.
func (b *Budget) sweep() {
	b.mu.Lock()
	now := time.Since(b.epoch)
	var stuck []*account
	for _, a := range b.accounts {
		if !a.evicted && a.overdue(now) && a.holdsWhatOthersWant() {
			a.evicted = true
			stuck = append(stuck, a)
		}
	}
	b.sweeping = b.Usage().Waiting > 0
	if b.sweeping {
		time.AfterFunc(sweepInterval, b.sweep)
	}
	b.mu.Unlock()
	b.evicted.Add(int64(len(stuck)))
	for _, a := range stuck {
		a.evict(errEvicted)
	}
}

// An account is what one connection holds.
type account struct {
	budget  *Budget
	evict   func(reason error) // ends the connection
	held    [shares]atomic.Int64
	reserve atomic.Int32 // the share that pays for everything, or 0 for a client

	// One for each thing that a connection can be stuck in at the same time.
	reading, writing, parked, answering clock

	index   int          // in budget.accounts; this and the rest are guarded by budget.mu
	waits   [shares]int8 // its reader and its replier may both wait
	evicted bool
}

// A clock holds when the budget's patience with a connection ends, or 0.
type clock struct{ due atomic.Int64 }

func (c *clock) stop() { c.due.Store(0) }

func (a *account) start(c *clock, from time.Time, patience time.Duration) {
	c.due.Store(int64(from.Sub(a.budget.epoch) + patience))
}

func (b *Budget) open(evict func(error)) *account {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := &account{budget: b, evict: evict, index: len(b.accounts)}
	b.accounts = append(b.accounts, a)
	return a
}

// close forgets an account that has given everything back.
func (a *account) close() {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	last := len(b.accounts) - 1
	b.accounts[a.index], b.accounts[last].index = b.accounts[last], a.index
	b.accounts = slices.Delete(b.accounts, last, last+1)
}

// A charge is memory that an account must give back. The zero charge is nothing.
type charge struct {
	share share
	bytes int64
}

// shareFor returns who pays for what a client would take from s.
func (a *account) shareFor(s share) share {
	if reserve := a.reserve.Load(); reserve != 0 {
		return share(reserve)
	}
	return s
}

func (a *account) shareForRequest(bytes int) share {
	if bytes > largeRequest {
		return a.shareFor(largeShare)
	}
	return a.shareFor(requestShare)
}

// try makes the charge if that needs no waiting.
func (a *account) try(c charge) bool {
	p := &a.budget.pools[c.share]
	if p.waiting.Load() > 0 || !p.fit(c.bytes) {
		return false
	}
	a.held[c.share].Add(c.bytes)
	return true
}

// force makes a charge for memory that is already in use.
func (a *account) force(c charge) {
	a.budget.pools[c.share].used.Add(c.bytes)
	a.held[c.share].Add(c.bytes)
}

// wait makes the charge once it is this account's turn. It reports false if ctx ends first.
func (a *account) wait(ctx context.Context, c charge) bool {
	w := a.enqueue(c)
	if w == nil {
		return true
	}
	waiting := &a.reading
	if c.share.forReplies() {
		waiting = &a.answering
	}
	a.start(waiting, time.Now(), parkedPatience)
	defer waiting.stop()
	select {
	case <-w.granted:
		return true
	case <-ctx.Done():
	}
	b, p := a.budget, &a.budget.pools[c.share]
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(p.queue, w)
	if i < 0 {
		return true
	}
	p.dequeueLocked(i)
	b.grantLocked(c.share)
	return false
}

// enqueue returns nil if the account is overdrawn, and so has been charged at once.
func (a *account) enqueue(c charge) *waiter {
	b, p := a.budget, &a.budget.pools[c.share]
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := range shares {
		if b.pools[s].overdrawn.Load() == a && (s == c.share || !c.share.forReplies()) {
			a.force(c)
			return nil
		}
	}
	w := &waiter{account: a, bytes: c.bytes, rank: a.rank(c), granted: make(chan struct{})}
	at := len(p.queue)
	for at > 0 && p.queue[at-1].rank < w.rank {
		at--
	}
	p.queue = slices.Insert(p.queue, at, w)
	a.waits[c.share]++
	p.waiting.Add(1)
	b.grantLocked(c.share)
	if !b.sweeping && len(p.queue) > 0 {
		b.sweeping = true
		time.AfterFunc(sweepInterval, b.sweep)
	}
	return w
}

// rank puts first those who hold most, so that memory goes to finishing frames before starting more.
// Among replies it lets ordinary ones pass large ones.
func (a *account) rank(c charge) int64 {
	switch {
	case !c.share.forReplies():
		return a.held[c.share].Load()
	case c.bytes <= largeRequest:
		return 1
	}
	return 0
}

// give pays c back and clears it.
func (a *account) give(c *charge) {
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
	return slices.ContainsFunc([]*clock{&a.reading, &a.writing, &a.parked, &a.answering}, func(c *clock) bool {
		due := c.due.Load()
		return due != 0 && due <= int64(now)
	})
}

// holdsWhatOthersWant leaves out a share that the account itself waits for: its turn will come.
// It also leaves out building, whose pace is not the client's doing.
func (a *account) holdsWhatOthersWant() bool {
	for s := range shares {
		building := s == buildShare || s == slowBuildShare
		if a.held[s].Load() > 0 && len(a.budget.pools[s].queue) > 0 && a.waits[s] == 0 && !building {
			return true
		}
	}
	return false
}
