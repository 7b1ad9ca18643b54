package store

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/ottla-dev/ottla/log"
)

// A partitionName is the name of a partition's directory. Only one topic id can have it at a time.
type partitionName struct {
	topic     string
	partition int32
}

func nameOf(id log.ID) partitionName { return partitionName{id.Topic, id.Partition} }

// A registry knows which logs exist, and decides in which directory a new one is created. It does no I/O,
// and takes no lock of a log.
//
// A name has a log or a reservation, and never both. Either counts towards the load of one directory.
// Whoever creates, deletes or replaces the log of a name must hold lockName, which covers the name's whole
// [Family].
type registry struct {
	dirs []*directory

	mu        sync.Mutex
	logs      map[partitionName]log.Handle
	names     map[identity]partitionName // of the logs
	reserved  map[partitionName]reservation
	preferred map[partitionName]*directory // by AlterReplicaLogDirs, for logs that are yet to be made
	load      map[*directory]int
	locked    map[Family]bool
	unlocked  sync.Cond
	closed    bool
}

// A reservation is the directory that was chosen for a log that does not exist yet.
type reservation struct {
	id       log.ID
	dir      *directory
	creating bool
}

func (r *registry) init(dirs []*directory) {
	r.dirs, r.unlocked.L = dirs, &r.mu
	r.logs, r.reserved = map[partitionName]log.Handle{}, map[partitionName]reservation{}
	r.preferred, r.locked = map[partitionName]*directory{}, map[Family]bool{}
	r.load, r.names = map[*directory]int{}, map[identity]partitionName{}
}

func (r *registry) get(id log.ID) (log.Handle, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h, ok := r.logs[nameOf(id)]; ok && h.ID() == id {
		return h, true
	}
	return log.Handle{}, false
}

// named returns the log that has a name, or the zero Handle.
func (r *registry) named(name partitionName) log.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs[name]
}

func (r *registry) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.logs)
}

// all returns the logs in no order.
func (r *registry) all() []log.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(make([]log.Handle, 0, len(r.logs)), maps.Values(r.logs))
}

// put adds a log in place of its reservation, or of its predecessor in the same directory.
func (r *registry) put(h log.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.putLocked(h)
}

// putIfAbsent is put, unless the name has a log or is about to.
func (r *registry) putIfAbsent(h log.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := nameOf(h.ID())
	if _, exists := r.logs[name]; !exists && !r.reserved[name].creating {
		r.putLocked(h)
	}
}

func (r *registry) putLocked(h log.Handle) {
	name := nameOf(h.ID())
	r.releaseLocked(name)
	delete(r.preferred, name)
	if _, replaced := r.logs[name]; !replaced {
		r.load[dirAt(r.dirs, h.Dir())]++
	}
	r.logs[name], r.names[identityOf(h.ID())] = h, name
}

// remove forgets a closed log.
func (r *registry) remove(h log.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(h)
}

func (r *registry) removeLocked(h log.Handle) {
	delete(r.logs, nameOf(h.ID()))
	delete(r.names, identityOf(h.ID()))
	r.load[dirAt(r.dirs, h.Dir())]--
}

func (r *registry) countMove(from, to *directory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load[from]--
	r.load[to]++
}

// lockName waits for exclusive use of a name's family, and returns the log that has the name, if any.
// Unless it fails, the caller must call unlockName.
func (r *registry) lockName(name partitionName) (log.Handle, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.locked[name.family()] && !r.closed {
		r.unlocked.Wait()
	}
	if r.closed {
		return log.Handle{}, log.ErrClosed
	}
	r.locked[name.family()] = true
	return r.logs[name], nil
}

func (r *registry) unlockName(name partitionName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.locked, name.family())
	r.unlocked.Broadcast()
}

// enter makes Close wait for the caller's work in a directory. Unless it fails, the caller must call
// d.work.Done.
func (r *registry) enter(d *directory) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return log.ErrClosed
	}
	d.work.Add(1)
	return nil
}

// close makes all later calls of lockName and enter fail. It returns false if the registry was already
// closed.
func (r *registry) close() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.closed
	r.closed = true
	r.unlocked.Broadcast()
	return first
}

func (r *registry) dirFor(id log.ID) *directory {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.findLocked(id); h.Log != nil {
		return dirAt(r.dirs, h.Dir())
	}
	if h, ok := r.logs[nameOf(id)]; ok { // an earlier topic's log has the name, and must leave first
		return dirAt(r.dirs, h.Dir())
	}
	return r.reserveLocked(id)
}

// getOrPrefer returns a log. If it does not exist yet, it records d as the directory to create it in.
func (r *registry) getOrPrefer(id log.ID, d *directory) (log.Handle, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h, ok := r.logs[nameOf(id)]; ok && h.ID() == id {
		return h, true
	}
	r.preferred[nameOf(id)] = d
	return log.Handle{}, false
}

// beginCreate returns the directory for a new log, which stays the answer until endCreate.
func (r *registry) beginCreate(id log.ID) *directory {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := r.reserveLocked(id)
	r.reserved[nameOf(id)] = reservation{id: id, dir: d, creating: true}
	return d
}

// endCreate follows beginCreate. If the log could not be created, its reservation stays, but may change
// directory again.
func (r *registry) endCreate(id log.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held, ok := r.reserved[nameOf(id)]; ok {
		held.creating = false
		r.reserved[nameOf(id)] = held
	}
}

// reserveLocked returns the directory that is reserved for a log. It chooses one if there is no
// reservation, or if the reserved directory is unhealthy and a better one exists.
func (r *registry) reserveLocked(id log.ID) *directory {
	name := nameOf(id)
	held, reserved := r.reserved[name]
	if reserved && (held.creating || held.dir.health() == DirHealthy) {
		held.id = id
		r.reserved[name] = held
		return held.dir
	}
	best := r.chooseLocked(id)
	if reserved && held.dir.health() <= best.health() {
		best = held.dir
	}
	// While the renaming of an earlier log of this name is not durable, stay in its directory. Otherwise a
	// power cut could leave the name in two directories.
	for _, d := range r.dirs {
		if d.Err() == nil && d.leftovers.isVacating(name) {
			best = d
		}
	}
	r.releaseLocked(name)
	r.reserved[name] = reservation{id: id, dir: best}
	r.load[best]++
	return best
}

// chooseLocked picks the directory with the fewest logs, among those that work and have room.
func (r *registry) chooseLocked(id log.ID) *directory {
	if d := r.preferred[nameOf(id)]; d != nil && d.health() == DirHealthy {
		return d
	}
	// A partial copy stays beside the old copy, so that the two do not depend on different disks.
	for _, d := range r.dirs {
		if d.placementPenalty() == 0 && len(d.leftovers.oldCopiesOf(id)) > 0 {
			return d
		}
	}
	return slices.MinFunc(r.dirs, func(a, b *directory) int {
		return cmp.Or(cmp.Compare(a.placementPenalty(), b.placementPenalty()), cmp.Compare(r.load[a], r.load[b]))
	})
}

// release gives up the reservation for a log, if there is one.
func (r *registry) release(id log.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reserved[nameOf(id)].id == id {
		r.releaseLocked(nameOf(id))
	}
}

func (r *registry) releaseLocked(name partitionName) {
	if held, ok := r.reserved[name]; ok {
		r.load[held.dir]--
		delete(r.reserved, name)
	}
}
