package sim

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// drawDurability gives most runs ottla.durability=disk, with a journal that is often so small that it
// fills.
func (d *drawer) drawDurability() {
	d.Settings[durabilitySetting] = pick(d.random, "disk", "disk", "disk", "disk", "memory")
	d.Settings["ottla.log.journal.bytes"] = pick(d.random, "131072", "1048576", "8388608")
	if !d.onDisk() {
		return
	}
	d.Transactions = !d.Reckless
	if oneIn(d.random, 2) {
		d.drawBlackout()
	}
	if d.Brokers > 1 && oneIn(d.random, 5) {
		d.now = d.upTo(stormTime)
		d.add(Fault{Kind: journalRot, Node: d.anyBroker(), For: d.span(), Batch: float64(d.random.IntN(100)) / 100})
	}
}

// drawBlackout cuts the power of all nodes, mostly while one replica is slow to sync what the others
// have acknowledged. The replication factor may be lowered just before, and another replica's disk may be
// lost with the power.
func (d *drawer) drawBlackout() {
	tp := topicPartition{ordersTopic, d.random.Int32N(2)}
	d.now = d.upTo(stormTime - 2*time.Second)
	if !oneIn(d.random, 4) {
		d.add(Fault{Kind: hungDisk, Node: d.anyReplica(), Partition: tp, Operations: syncs, For: time.Second})
	}
	d.now += d.upTo(400 * time.Millisecond)
	if d.Brokers > 2 && oneIn(d.random, 4) {
		d.add(Fault{Kind: reassignment, Partition: tp, Replicas: d.someBrokers(2)})
	}
	d.now += d.upTo(400 * time.Millisecond)
	if d.Brokers > 1 && oneIn(d.random, 2) {
		d.wipeLogs(Fault{Node: d.anyReplica(), Partition: tp, For: d.span()})
	}
	for id := range d.nodes() {
		d.add(Fault{Kind: powerCut, Node: nodeTarget(id + 1), For: d.span()})
	}
}

// rotJournal flips a bit in each file of a node's journals, and cuts its power.
func (s *storm) rotJournal(rf resolvedFault) {
	m := rf.machine
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	s.monitor.gatherImages()
	for p := range partitions(s.monitor.newest) {
		if slices.Equal(p.Replicas, []int32{m.id}) {
			return // damage to an only copy needs ottla log repair, which no simulated operator runs
		}
	}
	admitted := s.monitor.admitLoss(m.id, unsyncedLost)
	if !admitted {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.downFor = rf.For
	m.endLocked(powerCut)
	for _, dir := range s.plan.LogDirs {
		files, _ := m.disk.Mount().ReadDir(direct(dir)) // it may not be there yet
		for _, file := range files {
			path := direct(filepath.Join(dir, file.Name()))
			if !strings.HasPrefix(file.Name(), "ottla.journal.") {
				continue
			}
			data, _ := vfs.ReadFile(m.disk.Mount(), path)
			used := len(strings.TrimRight(string(data), "\x00"))
			block := int64(rf.Batch*float64(used)) / vfs.BlockSize * vfs.BlockSize
			if m.disk.Rot(path, block+40) == nil {
				s.count(journalsDamaged)
			}
		}
	}
}
