package vfs

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// ErrKilled is the error of an FS from [Mem.Mount], and of its files, once their process has died.
var ErrKilled = errors.New("the simulated process was killed")

// Op names an operation for [Mem.Inject].
type Op string

// The operations of a [Mem]. Closing a file or a lock cannot be made to fail.
const (
	OpOpen       Op = "open"   // OpenFile without os.O_CREATE
	OpCreate     Op = "create" // OpenFile with os.O_CREATE
	OpMkdir      Op = "mkdir"
	OpRemove     Op = "remove" // Remove and RemoveAll
	OpRename     Op = "rename" // the path is the old name
	OpReadDir    Op = "readdir"
	OpStat       Op = "stat" // Stat, Usage and File.Size
	OpSyncDir    Op = "syncdir"
	OpLock       Op = "lock"
	OpRead       Op = "read"
	OpWrite      Op = "write"
	OpTruncate   Op = "truncate"
	OpAllocate   Op = "allocate"
	OpSync       Op = "sync"
	OpSyncVolume Op = "syncvolume"
)

// blockSize is the unit in which unsynced data survives a power cut or is lost.
const blockSize = 4096

// Mem is one machine's disk and page cache, in memory. It loses as much as POSIX allows: syncing a file
// does not sync its name, and any subset of what was not synced may survive a power cut. Relative paths
// start at the root.
//
// A test calls Mount for each simulated process, and ends that process with Kill or PowerCut.
type Mem struct {
	mu        sync.Mutex // protects everything reachable from here; never held while inject runs
	random    *rand.Rand
	root      *inode
	unsynced  []change // changes to directories, oldest first
	locks     map[*inode]bool
	process   int // the number of the running process
	openFiles int
	capacity  int64
	filled    bool  // see Fill
	share     int64 // the bytes that the files may take while filled is set
	inject    func(Op, string) error
}

// NewMem returns an empty disk. The seed decides what power cuts and failed writes leave.
func NewMem(seed uint64) *Mem {
	return &Mem{
		random:   rand.New(rand.NewPCG(seed, 0)),
		root:     newDir(),
		locks:    map[*inode]bool{},
		capacity: 1 << 40,
	}
}

// Mount returns the file system for the running process. It works until Kill or PowerCut.
func (m *Mem) Mount() FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &processFS{mem: m, process: m.process}
}

// Kill is kill -9: earlier mounts and their files fail with [ErrKilled], and locks are freed. The page
// cache survives, and what was unsynced stays so.
func (m *Mem) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
}

func (m *Mem) kill() {
	m.process++
	m.openFiles = 0
	clear(m.locks)
}

// PowerCut is Kill, and also loses a seeded choice of unsynced blocks and directory changes.
func (m *Mem) PowerCut() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
	survives := m.survivalCoin()
	lost := map[entry]bool{}
	for _, c := range m.unsynced {
		// A change cannot reach the disk without the earlier ones to the same names.
		if c.touches(lost) || !survives() {
			c.mark(lost)
		} else {
			c.persist()
		}
	}
	m.unsynced = nil
	m.reload(m.root)
}

// Inject makes every later operation call fault first, and fail with its error if there is one. The
// function may sleep, or call Kill or PowerCut; nil removes it. A file's path is the one that it was opened
// with.
//
// A failed write stores a seeded prefix of its bytes. A failed sync behaves as on Linux: the unsynced
// blocks stay readable, but no later sync will write them.
func (m *Mem) Inject(fault func(op Op, path string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inject = fault
}

// SetCapacity sets the size of the volume for [FS.Usage]. Writes observe only [Mem.Fill].
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// OpenFiles counts the files that the running process has open.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.openFiles
}

// survivalCoin returns a function that decides at random whether one unsynced block or change survives. It
// often chooses to lose everything or nothing, which a fair coin would hardly ever do.
func (m *Mem) survivalCoin() func() bool {
	chance := [...]float64{0, 0, 0.5, 0.9, 1}[m.random.IntN(5)]
	return func() bool { return m.random.Float64() < chance }
}

// reload replaces the cached state of a tree with what reached the disk.
func (m *Mem) reload(n *inode) {
	if !n.isDir() {
		m.reloadFile(n)
		return
	}
	n.entries = maps.Clone(n.syncedEntries)
	for _, name := range n.names() {
		m.reload(n.entries[name])
	}
}

func (m *Mem) reloadFile(n *inode) {
	if len(n.dirty) > 0 {
		survives := m.survivalCoin()
		size := len(n.synced)
		if survives() {
			size = len(n.data)
		} else if size < len(n.data) && survives() {
			size += m.random.IntN(len(n.data) - size)
		}
		n.synced = resized(n.synced, size)
		for _, block := range slices.Sorted(maps.Keys(n.dirty)) {
			if survives() {
				n.persistBlock(block)
			}
		}
		clear(n.dirty)
	}
	n.data = slices.Clone(n.synced)
}

// link applies a change to the cached directories.
func (m *Mem) link(c ...binding) {
	for _, b := range c {
		b.set(b.dir.entries)
		b.dir.modified = time.Now()
	}
	m.unsynced = append(m.unsynced, c)
}

// syncDir persists the changes to dir, and those that its renames depend on.
func (m *Mem) syncDir(dir *inode) {
	needed := map[entry]bool{}
	var chosen, rest []change
	for _, c := range slices.Backward(m.unsynced) {
		if c.touches(needed) || slices.ContainsFunc(c, func(b binding) bool { return b.dir == dir }) {
			c.mark(needed)
			chosen = append(chosen, c)
		} else {
			rest = append(rest, c)
		}
	}
	for _, c := range slices.Backward(chosen) {
		c.persist()
	}
	slices.Reverse(rest)
	m.unsynced = rest
}

// syncTree persists a file, or a directory with all below it.
func (m *Mem) syncTree(n *inode) {
	if !n.isDir() {
		n.sync()
		return
	}
	m.syncDir(n)
	for _, child := range n.entries {
		m.syncTree(child)
	}
}

// An entry is a name in a directory.
type entry struct {
	dir  *inode
	name string
}

// A binding points an entry at an inode, or removes it if that is nil.
type binding struct {
	entry
	target *inode
}

func (b binding) set(entries map[string]*inode) {
	if b.target == nil {
		delete(entries, b.name)
	} else {
		entries[b.name] = b.target
	}
}

// A change is the bindings of one operation. They reach the disk together or not at all.
type change []binding

func (c change) persist() {
	for _, b := range c {
		b.set(b.dir.syncedEntries)
	}
}

func (c change) touches(set map[entry]bool) bool {
	return slices.ContainsFunc(c, func(b binding) bool { return set[b.entry] })
}

func (c change) mark(set map[entry]bool) {
	for _, b := range c {
		set[b.entry] = true
	}
}

// An inode is a file or a directory, both as cached and as on disk.
type inode struct {
	modified time.Time

	entries, syncedEntries map[string]*inode // nil for a file

	data, synced []byte
	dirty        map[int]bool // by block number
	allocated    int64        // the space that it owns, if that is more than data takes
}

func newDir() *inode {
	return &inode{
		modified:      time.Now(),
		entries:       map[string]*inode{},
		syncedEntries: map[string]*inode{},
	}
}

func newFile() *inode { return &inode{modified: time.Now(), dirty: map[int]bool{}} }

func (n *inode) isDir() bool     { return n.entries != nil }
func (n *inode) names() []string { return slices.Sorted(maps.Keys(n.entries)) }

func (n *inode) usedBytes() int64 {
	used := max(int64(len(n.data)), n.allocated)
	for _, child := range n.entries {
		used += child.usedBytes()
	}
	return used
}

func (n *inode) write(p []byte, position int) {
	if len(p) == 0 {
		return
	}
	if end := position + len(p); end > len(n.data) {
		n.truncate(end)
	}
	copy(n.data[position:], p)
	n.touch(position, position+len(p))
}

func (n *inode) truncate(size int) {
	if size <= len(n.data) {
		n.allocated = 0
	}
	n.touch(min(size, len(n.data)), max(size, len(n.data)))
	n.data = resized(n.data, size)
}

func (n *inode) touch(from, to int) {
	for block := from / blockSize; from < to && block*blockSize < to; block++ {
		n.dirty[block] = true
	}
	n.modified = time.Now()
}

func (n *inode) sync() {
	n.synced = resized(n.synced, len(n.data))
	for block := range n.dirty {
		n.persistBlock(block)
	}
	clear(n.dirty)
}

func (n *inode) persistBlock(block int) {
	from, to := block*blockSize, min((block+1)*blockSize, len(n.data), len(n.synced))
	if from < to {
		copy(n.synced[from:to], n.data[from:to])
	}
}

// resized cuts data, or extends it with zeros.
func resized(data []byte, size int) []byte {
	if size <= len(data) {
		return data[:size]
	}
	return append(data, make([]byte, size-len(data))...)
}

func (n *inode) info(name string) fs.FileInfo {
	return memInfo{name: name, size: int64(len(n.data)), dir: n.isDir(), modified: n.modified}
}

type memInfo struct {
	name     string
	size     int64
	dir      bool
	modified time.Time
}

func (i memInfo) Name() string       { return i.name }
func (i memInfo) Size() int64        { return i.size }
func (i memInfo) ModTime() time.Time { return i.modified }
func (i memInfo) IsDir() bool        { return i.dir }
func (i memInfo) Sys() any           { return nil }

func (i memInfo) Mode() fs.FileMode {
	if i.dir {
		return fs.ModeDir | dirMode
	}
	return fileMode
}
