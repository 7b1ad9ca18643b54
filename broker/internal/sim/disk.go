package sim

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// A diskFault is a slow, hung or failing disk. It outlasts the machine's processes.
type diskFault struct {
	Fault
	ended chan struct{}
}

func (f *diskFault) affects(op vfs.Op, path string) bool {
	return f.Operations.include(op) && (f.Dir == "" || path == f.Dir || strings.HasPrefix(path, f.Dir+"/"))
}

// startDiskFault begins a fault of the disk, and returns the function that ends it. If the node met an I/O
// error, that function also restarts it, since only a restart brings its replicas back.
func (m *machine) startDiskFault(f Fault) (end func()) {
	fault := &diskFault{f, make(chan struct{})}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.diskFaults = append(m.diskFaults, fault)
	return func() {
		m.mu.Lock()
		m.diskFaults = slices.DeleteFunc(slices.Clone(m.diskFaults), func(other *diskFault) bool { return other == fault })
		m.mu.Unlock()
		close(fault.ended)
		switch {
		case f.Kind != failingDisk || !m.metError():
		case f.Restart == sigterm:
			m.terminate(f.For / 2)
		default:
			m.crash(kill, f.For/2)
		}
	}
}

// fill simulates another program that fills the disk, except for leave bytes. A leave of -1 frees the
// space.
func (m *machine) fill(leave int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk.Fill(leave)
	m.full = leave >= 0
	if m.full && m.process != nil {
		m.process.metFullDisk = true
	}
}

// metError reports whether the running process has met an I/O error.
func (m *machine) metError() (met bool) {
	m.withProcess(func(p *process) { met = p.metError })
	return met
}

// setDiskHook makes the running process call hook before one of its coming changes to the disk: the next
// if operations is 1, and so on.
func (m *machine) setDiskHook(operations int, hook func()) {
	m.withProcess(func(p *process) { p.diskHook, p.diskHookIn = hook, operations })
}

// direct turns a path into one that meets no fault and takes no time, for the simulation's own use.
// A node's paths are all absolute, and a relative path names the same file.
func direct(path string) string { return strings.TrimPrefix(path, "/") }

// diskOperation is called before each file operation of a process. It takes the time that a disk would,
// and returns the error to inject, if any. On a healthy disk reads take no time, as if from the page
// cache. The monitor's reads never take time or fail, because the nodes must stand still meanwhile.
func (m *machine) diskOperation(p *process, op vfs.Op, path string) error {
	if !filepath.IsAbs(path) || isRead(op) && m.world.monitor.peeking.Load() {
		return nil
	}
	m.awaitDisk(p, op, path)
	if !isRead(op) {
		m.beforeChange(p)
	}
	if p.ctx.Err() != nil {
		return vfs.ErrKilled
	}
	return m.maybeFail(p, op, path)
}

func (m *machine) awaitDisk(p *process, op vfs.Op, path string) {
	var longest time.Duration
	if syncs.include(op) {
		longest = m.world.plan.SyncTime
	}
	m.mu.Lock()
	faults := m.diskFaults
	m.mu.Unlock()
	for _, f := range faults {
		switch {
		case !f.affects(op, path):
		case f.Kind == slowDisk:
			m.countByOperation(op, slowReads, slowWrites)
			longest += f.By
		case f.Kind == hungDisk:
			m.countByOperation(op, hungReads, hungWrites)
			select {
			case <-f.ended:
			case <-p.ctx.Done():
			}
		}
	}
	if longest > 0 {
		m.mu.Lock()
		delay := upTo(m.random, longest)
		m.mu.Unlock()
		sleep(p.ctx, delay)
	}
}

func (m *machine) countByOperation(op vfs.Op, read, write event) {
	if isRead(op) {
		m.world.count(read)
	} else {
		m.world.count(write)
	}
}

// beforeChange waits while the process is paused, and calls its disk hook if this operation is the one.
func (m *machine) beforeChange(p *process) {
	m.mu.Lock()
	resumed, hook := p.resumed, p.diskHook
	p.diskHookIn--
	if p.diskHookIn != 0 || m.process != p {
		hook = nil
	}
	m.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-p.ctx.Done():
		}
	}
	if hook != nil && p.ctx.Err() == nil {
		hook()
	}
}

// maybeFail decides whether an operation fails with EIO. A failed sync loses the data that it should have
// written. Where that counts as a loss, the sync fails only if admitLoss allows it.
func (m *machine) maybeFail(p *process, op vfs.Op, path string) error {
	var cause *diskFault
	m.mu.Lock()
	for _, f := range m.diskFaults {
		if f.Kind == failingDisk && m.process == p && f.affects(op, path) && m.random.Float64() < f.Rate {
			cause = f
		}
	}
	m.mu.Unlock()
	if cause == nil {
		return nil
	}
	w := m.world
	if op == vfs.OpSync && !w.plan.survivesPowerCuts() {
		w.monitor.mu.Lock()
		defer w.monitor.mu.Unlock()
		admitted := w.monitor.admitLoss(m.id, unsyncedLost)
		if !admitted {
			return nil
		}
	}
	w.count(ioErrors)
	if cause.Dir != "" && cause.Dir != w.plan.MetadataDir {
		w.count(ioErrorsInOneDir)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p.metError = true
	m.logger.Warn("FAULT", "what", "I/O error", "in", op, "path", path)
	return syscall.EIO
}

// A slowStore makes the syncs of the controller's store subject to the delays and faults of the machine's
// disk.
type slowStore struct {
	controller.Store
	beforeSync func() error
}

func (s slowStore) Sync() error {
	if err := s.beforeSync(); err != nil {
		return err
	}
	return s.Store.Sync()
}
