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

// restartDelay is how long a machine waits before it restarts a node that has stopped with an error.
const restartDelay = 200 * time.Millisecond

// A machine runs one node, and starts it again whenever it has ended. Its disk and its controller's store
// outlast the processes. A goroutine that needs both the monitor's mutex and the machine's takes the
// monitor's first.
type machine struct {
	world  *world
	id     int32
	logger *slog.Logger

	mu         sync.Mutex // protects the fields below and those of the process; never held across a wait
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
	// diskHook is called before the change to the disk that takes diskHookIn to zero.
	diskHook    func()
	diskHookIn  int
	metError    bool // it met an I/O error, so it may stop with an error or need a restart
	metFullDisk bool // its disk has been full, so it may fail to start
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
	m.withProcess(func(p *process) { n = p.node })
	return n
}

// serving is like node, but returns nil once the node has been told to stop.
func (m *machine) serving() (n *node.Node) {
	m.withProcess(func(p *process) {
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

// run starts one process, and returns when that has ended.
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
		m.noteFatalError(p, err)
		return
	}
	m.mu.Lock()
	p.node = n
	m.mu.Unlock()
	select {
	case <-p.ctx.Done():
		m.end(p, kill) // needed if the whole run has ended; a crash has done it already
		n.Abort()
	case <-p.term:
		defer context.AfterFunc(p.ctx, func() { m.end(p, kill) })()
		m.logger.Info("the node has stopped", "err", n.Close())
	case <-n.Done():
		m.noteFatalError(p, n.Close())
	}
}

func (m *machine) boot() (*process, node.Options) {
	m.logger.Info("the process starts")
	p := &process{network: m.world.network.Start(ip(m.id)), term: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(m.world.ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.process = p
	p.metFullDisk = m.full
	m.starts++
	plan := m.world.plan
	m.disk.Inject(func(op vfs.Op, path string) error { return m.diskOperation(p, op, path) })
	store := slowStore{m.store, func() error {
		return m.diskOperation(p, vfs.OpSync, controller.StorePath(plan.MetadataDir))
	}}
	return p, node.Options{
		Logger:        slog.New(whileAlive{logTap{m.logger.Handler(), m.world}, p.ctx}),
		FS:            m.disk.Mount(),
		Network:       p.network,
		OpenStore:     func(string) (controller.Store, error) { return store, nil },
		SnapshotEvery: plan.SnapshotEvery,
		FoundingLevel: plan.Level,
		Random:        random.Seeded(plan.Seed).Fork(fmt.Sprint("start ", m.starts, " of node ", m.id)),
	}
}

// noteFatalError handles a node that has stopped by itself, or failed to start. That fails the run, unless
// an injected fault explains it.
func (m *machine) noteFatalError(p *process, err error) {
	m.mu.Lock()
	explained := p.metError || p.metFullDisk && p.node == nil || m.process != p
	m.downFor = max(m.downFor, restartDelay)
	m.mu.Unlock()
	m.logger.Info("the node has given up", "err", err)
	if !explained {
		m.world.failf("stopped: node %d gave up: %v", m.id, err)
	}
}

// end calls endLocked if p is still the machine's process.
func (m *machine) end(p *process, how kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process == p {
		m.endLocked(how)
	}
}

// endLocked disconnects the running process, if there is one, from the network and the disk. Whatever its
// goroutines do afterwards has no effect. how is kill, powerCut or wipe.
func (m *machine) endLocked(how kind) {
	// The node's peers lose contact with it before the controller notices, which may make a leader resign.
	m.world.noteDisruption(0)
	p := m.process
	m.process = nil
	// The network goes first, so that no peer hears of the errors that the loss of the disk causes.
	switch {
	case p != nil && how == kill:
		p.network.Kill()
	case p != nil:
		p.network.PowerOff()
	}
	m.store.PowerCut() // the store has no page cache, so even a kill loses what is not synced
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

// crash ends the process, if there is one, and delays the next start by downFor. If admitLoss refuses the
// loss of data that a wipe or a power cut may cause, the crash becomes a kill.
func (m *machine) crash(how kind, downFor time.Duration) {
	w := m.world
	w.monitor.mu.Lock()
	defer w.monitor.mu.Unlock()
	admitted := true
	switch {
	case how == wipe:
		admitted = w.monitor.admitLoss(m.id, diskLost)
	case how == powerCut && !w.plan.survivesPowerCuts():
		admitted = w.monitor.admitLoss(m.id, unsyncedLost)
	}
	if !admitted {
		how = kill
	}
	m.logger.Warn("the process crashes", "how", how)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.downFor = downFor
	m.endLocked(how)
}

// replaceDir kills the process and, if admitLoss allows it, empties one log directory.
func (m *machine) replaceDir(dir string, downFor time.Duration) {
	w := m.world
	w.monitor.mu.Lock()
	defer w.monitor.mu.Unlock()
	admitted := w.monitor.admitLoss(m.id, diskLost)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.downFor = downFor
	m.endLocked(kill)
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

// withProcess calls f with the running process, if there is one, while it holds mu.
func (m *machine) withProcess(f func(*process)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil {
		f(m.process)
	}
}

func (m *machine) terminate(downFor time.Duration) {
	m.withProcess(func(p *process) {
		m.downFor = downFor
		if !p.terminated {
			p.terminated = true
			close(p.term)
		}
	})
}

// pause stops the process's network and its changes to the disk. Its timers run on, but nothing that they
// cause is visible outside.
func (m *machine) pause() {
	m.withProcess(func(p *process) {
		if p.resumed == nil {
			p.resumed = make(chan struct{})
			p.network.Pause()
		}
	})
}

func (m *machine) resume() {
	m.withProcess(func(p *process) {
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
