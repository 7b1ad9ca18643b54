package sim

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// ailments are what is wrong with a machine's disk. They outlast its processes.
type ailments struct {
	slowBy    time.Duration // added to every write and sync
	errorRate float64
	failing   []vfs.Op // the operations that errorRate applies to; all if there are none
	full      bool
}

func (m *machine) ail(change func(*ailments)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.ailments)
}

// fill has another program take all of the disk but some bytes, or with -1 give it back.
func (m *machine) fill(leave int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk.Fill(leave)
	if m.full = leave >= 0; m.full && m.process != nil {
		m.process.starved = true
	}
}

// A storedBatch is a batch, and where in a file it ends.
type storedBatch struct {
	record.Batch
	path string
	end  int
}

// stored returns all that is in a replica's files, below the start of its log too.
func (m *machine) stored(r *replica.Partition) (disk *vfs.Mem, batches []storedBatch) {
	m.world.monitor.peeking.Store(true)
	defer m.world.monitor.peeking.Store(false)
	m.mu.Lock()
	disk = m.disk
	m.mu.Unlock()
	fsys, dir := disk.Mount(), filepath.Join(r.Log().Dir(), r.ID().String())
	files, _ := fsys.ReadDir(dir) // what cannot be read is left out
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if filepath.Ext(path) != ".log" {
			continue
		}
		data, _ := vfs.ReadFile(fsys, path)
		for b, rest, err := record.Next(data); err == nil; b, rest, err = record.Next(rest) {
			batches = append(batches, storedBatch{b, path, len(data) - len(rest)})
		}
	}
	return disk, batches
}

// rot flips a bit at the end of one of a replica's batches, where the checksum covers it.
func (m *machine) rot(r *replica.Partition) {
	if disk, batches := m.stored(r); len(batches) > 0 {
		b := pick(m.world.random(), batches...)
		m.logger.Warn("FAULT", "kind", "bit rot", "file", b.path, "byte", b.end-1, "err", disk.Rot(b.path, int64(b.end-1)))
	}
}

// verify finds what the scrub has yet to, and will take the replica offline for.
func (m *machine) verify(r *replica.Partition) error {
	_, batches := m.stored(r)
	for _, b := range batches {
		if err := b.Verify(); err != nil {
			return fmt.Errorf("%s, before byte %d: %w", b.path, b.end, err)
		}
	}
	return nil
}

// damaged reports whether the running process has met an I/O error.
func (m *machine) damaged() (damaged bool) {
	m.signal(func(p *process) { damaged = p.damaged })
	return damaged
}

// setTrap has one of the process's next disk operations call spring first.
func (m *machine) setTrap(operations int, spring func()) {
	m.signal(func(p *process) { p.trap, p.trapIn = spring, operations })
}

// diskOperation takes the time that a disk would, and may fail. Reads take none, as from the page
// cache, which lets the monitor read a node's logs while everything else stands still.
func (m *machine) diskOperation(p *process, op vfs.Op) error {
	if op == vfs.OpRead || op == vfs.OpOpen || op == vfs.OpStat || op == vfs.OpReadDir {
		if m.world.monitor.peeking.Load() {
			return nil
		}
		return m.misfire(p, op)
	}
	m.mu.Lock()
	delay := m.slowBy
	if op == vfs.OpSync || op == vfs.OpSyncDir {
		delay += m.world.plan.syncTime
	}
	delay = upTo(m.random, delay)
	m.mu.Unlock()
	if delay > 0 {
		sleep(p.ctx, delay)
	}

	m.mu.Lock()
	resumed, trap := p.resumed, p.trap
	if p.trapIn--; p.trapIn != 0 || m.process != p {
		trap = nil
	}
	m.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-p.ctx.Done():
		}
	}
	if p.ctx.Err() != nil {
		return vfs.ErrKilled
	}
	if trap != nil {
		trap()
	}
	return m.misfire(p, op)
}

// misfire decides whether an operation fails. A failed sync loses what it should have written, so
// it happens only where the plan allows a loss.
func (m *machine) misfire(p *process, op vfs.Op) error {
	m.mu.Lock()
	fails := m.errorRate > 0 && m.process == p && (m.failing == nil || slices.Contains(m.failing, op)) &&
		m.random.Float64() < m.errorRate
	m.mu.Unlock()
	if !fails {
		return nil
	}
	if w := m.world; op == vfs.OpSync && !w.plan.flush {
		w.monitor.mu.Lock()
		defer w.monitor.mu.Unlock()
		if !w.monitor.admitLoss(m.id) {
			return nil
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p.damaged = true
	m.logger.Warn("FAULT", "kind", "I/O error", "in", op)
	return syscall.EIO
}

// A slowStore puts the quorum's store on the machine's disk.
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
