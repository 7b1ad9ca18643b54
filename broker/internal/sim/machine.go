package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// restartDelay is how long a supervisor waits before it starts a node that has given up.
const restartDelay = 200 * time.Millisecond

// A machine runs one node, and starts it again whenever it has ended.
type machine struct {
	world  *world
	id     int32
	logger *slog.Logger

	mu         sync.Mutex // guards the fields below and those of the process; never held across a wait
	random     *rand.Rand
	disk       *vfs.Mem
	store      *controller.MemStore
	process    *process      // nil while there is none
	downFor    time.Duration // before the next start
	starts     int
	diskFaults []*diskFault // replaced and never changed in place, so a copy can be read unlocked
	full       bool
}

// A process is one run of a node.
type process struct {
	network *memnet.Process
	ctx     context.Context // ends when it crashes
	cancel  context.CancelFunc
	term    chan struct{} // SIGTERM

	node       *node.Node // nil until it is ready
	terminated bool
	resumed    chan struct{} // nil unless it is paused
	// trap springs on the disk operation that takes trapIn to zero.
	trap     func()
	trapIn   int
	metError bool // so it may give up, or need a restart
	starved  bool // it began on a full disk, so it may fail to start
}

func newMachine(w *world, id int32) *machine {
	m := &machine{world: w, id: id, logger: w.logger.With("node", id)}
	m.random = stream(w.plan.Seed, fmt.Sprint("machine ", id))
	m.replaceDisk()
	return m
}

func (m *machine) replaceDisk() {
	m.disk, m.store = vfs.NewMem(m.random.Uint64()), controller.NewMemStore()
}

// node returns the node if it has become ready and has not ended, even if it is stopping.
func (m *machine) node() (n *node.Node) {
	m.signal(func(p *process) { n = p.node })
	return n
}

// serving is node for one that has not been told to stop.
func (m *machine) serving() (n *node.Node) {
	m.signal(func(p *process) {
		if !p.terminated {
			n = p.node
		}
	})
	return n
}

func (m *machine) replica(p partition) *replica.Partition {
	if n := m.serving(); n != nil {
		return n.Replicas().Find(p.topic.ID, p.index)
	}
	return nil
}

// log returns nil unless the node serves, and has a log of the partition open.
func (m *machine) log(p partition) *log.Log {
	if r := m.replica(p); r != nil {
		return r.Log()
	}
	return nil
}

func (m *machine) isActiveController() bool {
	n := m.node()
	return n != nil && n.IsActiveController()
}

func (m *machine) currentDisk() *vfs.Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk
}

func (m *machine) supervise() {
	for down := time.Duration(0); sleep(m.world.ctx, down); {
		m.run()
		m.mu.Lock()
		down = m.downFor
		m.mu.Unlock()
	}
}

// run is the life of one process.
func (m *machine) run() {
	cfg, warnings, err := config.New(m.world.plan.properties(m.id))
	if err != nil || len(warnings) > 0 {
		m.world.failf("bad-plan: the settings of node %d: %v, %v", m.id, warnings, err)
		return
	}
	p, opts := m.boot()
	opts.Config = cfg
	defer m.end(p, kill)
	n, err := node.Start(p.ctx, opts)
	if err != nil {
		m.gaveUp(p, err)
		return
	}
	m.mu.Lock()
	p.node = n
	m.mu.Unlock()
	select {
	case <-p.ctx.Done():
		m.end(p, kill) // if it is the run that has ended
		n.Abort()
	case <-p.term:
		defer context.AfterFunc(p.ctx, func() { m.end(p, kill) })()
		m.logger.Info("the node has stopped", "err", n.Close())
	case <-n.Done():
		m.gaveUp(p, n.Close())
	}
}

func (m *machine) boot() (*process, node.Options) {
	m.logger.Info("the process starts")
	p := &process{network: m.world.network.Start(ip(m.id)), term: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(m.world.ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.process, p.starved = p, m.full
	m.starts++
	plan := m.world.plan
	m.disk.Inject(func(op vfs.Op, path string) error { return m.diskOperation(p, op, path) })
	store := slowStore{m.store, func() error {
		return m.diskOperation(p, vfs.OpSync, controller.StorePath(plan.MetadataDir))
	}}
	return p, node.Options{
		Logger:        slog.New(whileAlive{changeTap{m.logger.Handler(), m.world}, p.ctx}),
		FS:            m.disk.Mount(),
		Network:       p.network,
		OpenStore:     func(string) (controller.Store, error) { return store, nil },
		SnapshotEvery: plan.SnapshotEvery,
		FoundingLevel: plan.Level,
		Random:        random.Seeded(plan.Seed).Fork(fmt.Sprint("start ", m.starts, " of node ", m.id)),
	}
}

func (m *machine) gaveUp(p *process, err error) {
	m.mu.Lock()
	excused := p.metError || p.starved && p.node == nil || m.process != p
	m.downFor = max(m.downFor, restartDelay)
	m.mu.Unlock()
	m.logger.Info("the node has given up", "err", err)
	if !excused {
		m.world.failf("stopped: node %d gave up: %v", m.id, err)
	}
}

// end cuts a process off from the world. Whatever its goroutines do afterwards has no effect.
func (m *machine) end(p *process, how kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process == p {
		m.cut(how)
	}
}

func (m *machine) cut(how kind) {
	m.world.impair(0) // its silence has begun by the time that the controller notices
	p := m.process
	m.process = nil
	// The network goes first, so that nobody hears of the failures that the rest causes.
	switch {
	case p != nil && how == kill:
		p.network.Kill()
	case p != nil:
		p.network.PowerOff()
	}
	m.store.PowerCut() // it has no page cache
	switch how {
	case kill:
		m.disk.Kill()
	case powerCut:
		m.disk.PowerCut()
	case wipe:
		m.disk.Kill()
		m.replaceDisk()
	}
	if p != nil {
		p.cancel()
	}
}

// crash ends the process, if there is one, and keeps the next from starting for a while. It is
// only a kill if the loss of data that it may cause is more than the plan allows.
func (m *machine) crash(how kind, downFor time.Duration) {
	w := m.world
	w.monitor.mu.Lock()
	defer w.monitor.mu.Unlock()
	if how == wipe && !w.monitor.admitLoss(m.id, diskLost) ||
		how == powerCut && !w.plan.survivesPowerCuts() && !w.monitor.admitLoss(m.id, unsyncedLost) {
		how = kill
	}
	m.logger.Warn("the process crashes", "how", how)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.downFor = downFor
	m.cut(how)
}

// replaceDir is crash for a machine that comes back with one log directory empty.
func (m *machine) replaceDir(dir string, downFor time.Duration) {
	w := m.world
	w.monitor.mu.Lock()
	defer w.monitor.mu.Unlock()
	admitted := w.monitor.admitLoss(m.id, diskLost)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.downFor = downFor
	m.cut(kill)
	if !admitted {
		m.logger.Warn("the process crashes", "how", kill)
		return
	}
	fsys := m.disk.Mount()
	if err := errors.Join(fsys.RemoveAll(direct(dir)), fsys.SyncDir(".")); err != nil {
		w.failf("bad-plan: node %d cannot be given a new disk: %v", m.id, err)
	}
	m.logger.Warn("the process crashes", "how", wipe, "dir", dir)
	w.count(dirsWiped)
}

// signal acts on the running process, if there is one.
func (m *machine) signal(change func(*process)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil {
		change(m.process)
	}
}

func (m *machine) terminate(downFor time.Duration) {
	m.signal(func(p *process) {
		m.downFor = downFor
		if !p.terminated {
			p.terminated = true
			close(p.term)
		}
	})
}

// pause stops the process's network and disk. Its timers run on, but to no outward effect.
func (m *machine) pause() {
	m.signal(func(p *process) {
		if p.resumed == nil {
			p.resumed = make(chan struct{})
			p.network.Pause()
		}
	})
}

func (m *machine) resume() {
	m.signal(func(p *process) {
		if p.resumed != nil {
			close(p.resumed)
			p.resumed = nil
			p.network.Resume()
		}
	})
}

// whileAlive drops what the goroutines of a crashed process log on their way out.
type whileAlive struct {
	slog.Handler
	process context.Context
}

func (h whileAlive) Enabled(ctx context.Context, level slog.Level) bool {
	return h.process.Err() == nil && h.Handler.Enabled(ctx, level)
}

func (h whileAlive) WithAttrs(attrs []slog.Attr) slog.Handler {
	return whileAlive{h.Handler.WithAttrs(attrs), h.process}
}
