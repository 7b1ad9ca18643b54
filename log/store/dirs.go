package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/magiconair/properties"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
)

const (
	metaFile = "meta.properties"
	lockFile = ".lock"
)

// Dirs is a node's data directories, locked against other brokers. It reads and writes their
// meta.properties, and opens no log.
type Dirs struct {
	fsys   vfs.FS
	nodeID int32
	dirs   []*dataDir
}

type dataDir struct {
	path          string
	id            [16]byte
	clusterID     string // "" until the directory is adopted
	hasPartitions bool   // it holds partitions, or its catalog lists some
	isNew         bool   // it had no meta.properties
	lock          io.Closer
	failure       error // a disk error that OpenDirs met
}

// OpenDirs creates the directories if need be, and locks them. It changes nothing if one belongs to Apache
// Kafka, to another node or to a newer release. A path may be given twice. A disk failure is an error only
// in the first directory: the node can run without any of the others.
func OpenDirs(fsys vfs.FS, paths []string, nodeID int32) (*Dirs, error) {
	d := &Dirs{fsys: fsys, nodeID: nodeID}
	for _, path := range paths {
		if !d.has(path) {
			d.dirs = append(d.dirs, &dataDir{path: filepath.Clean(path)})
		}
	}
	if len(d.dirs) == 0 {
		return nil, errors.New("there is no data directory: set log.dirs")
	}
	// Inspect twice: first so that no lock file is left in a directory that is not ours, and again once
	// nobody else can write.
	for _, step := range []func(*dataDir) error{d.inspect, d.lock, d.inspect} {
		for i, dir := range d.dirs {
			if dir.failure != nil {
				continue
			}
			err := step(dir)
			if i > 0 && isDiskFailure(err) {
				dir.failure = err
			} else if err != nil {
				d.Close()
				return nil, fmt.Errorf("data directory %q: %w", dir.path, err)
			}
		}
	}
	return d, nil
}

func samePath(a, b string) bool {
	absA, errA := filepath.Abs(a)
	absB, errB := filepath.Abs(b)
	return a == b || (errA == nil && errB == nil && absA == absB)
}

func (d *Dirs) has(path string) bool {
	return slices.ContainsFunc(d.dirs, func(dir *dataDir) bool { return samePath(dir.path, path) })
}

func (d *Dirs) inspect(dir *dataDir) error {
	entries, err := d.fsys.ReadDir(dir.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	hasMeta, hasCatalog := false, false
	for _, entry := range entries {
		_, isPartition := d.partitionIn(dir.path, entry)
		dir.hasPartitions = dir.hasPartitions || isPartition
		hasCatalog = hasCatalog || entry.Name() == catalog.File
		hasMeta = hasMeta || entry.Name() == metaFile
	}
	if !hasCatalog && (hasMeta || dir.hasPartitions) {
		return fmt.Errorf("it has no %s, so its data is Apache Kafka's or another program's: "+
			"give Ottla an empty directory", catalog.File)
	}
	c, _, err := catalog.Read(d.fsys, dir.path)
	if err != nil && !vfs.IsLost(err) {
		return err
	}
	dir.hasPartitions = dir.hasPartitions || len(c.Logs) > 0
	dir.isNew = !hasMeta
	if !hasMeta {
		rand.Read(dir.id[:])
		dir.id[0] &= 0x7f // keeps its text from starting with a dash, which looks like a flag
		return nil
	}
	return d.readMeta(dir)
}

// partitionIn parses the topic name and partition from an entry of a data directory. It returns false if
// the entry is not a partition's directory.
func (d *Dirs) partitionIn(dir string, entry fs.DirEntry) (log.ID, bool) {
	name := entry.Name()
	dash := strings.LastIndexByte(name, '-')
	if dash <= 0 || entry.Type().IsRegular() {
		return log.ID{}, false
	}
	partition, err := strconv.ParseUint(name[dash+1:], 10, 31)
	id := log.ID{Topic: name[:dash], Partition: int32(partition)}
	return id, err == nil && id.String() == name && !d.has(filepath.Join(dir, name))
}

func (d *Dirs) readMeta(dir *dataDir) error {
	text, err := vfs.ReadFile(d.fsys, filepath.Join(dir.path, metaFile))
	if err != nil {
		return err
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	meta, err := loader.LoadBytes(text)
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", metaFile, err)
	}
	id, idOK := protocol.ParseUUID(meta.GetString("directory.id", ""))
	nodeID, clusterID := meta.GetString("node.id", ""), meta.GetString("cluster.id", "")
	switch other := d.ClusterID(); {
	case meta.GetString("version", "") != "1" || !idOK || nodeID == "" || clusterID == "":
		return fmt.Errorf("%s is damaged: it needs version=1, cluster.id, node.id and directory.id", metaFile)
	case nodeID != strconv.Itoa(int(d.nodeID)):
		return fmt.Errorf("it belongs to node %q, but node.id is %d: correct the setting or use another directory",
			nodeID, d.nodeID)
	case other != "" && other != clusterID:
		return fmt.Errorf("it belongs to cluster %q, but another of the directories to %q: remove one from log.dirs",
			clusterID, other)
	}
	dir.id, dir.clusterID = id, clusterID
	return nil
}

func (d *Dirs) lock(dir *dataDir) (err error) {
	if err := makeDurableDir(d.fsys, dir.path); err != nil {
		return err
	}
	dir.lock, err = d.fsys.Lock(filepath.Join(dir.path, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%w: stop it, or use another directory", err)
	}
	return err
}

// makeDurableDir is MkdirAll with a sync for each name that it makes.
func makeDurableDir(fsys vfs.FS, path string) error {
	parent := filepath.Dir(path)
	if _, err := fsys.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDurableDir(fsys, parent); err != nil {
		return err
	}
	if err := fsys.MkdirAll(path); err != nil {
		return err
	}
	return fsys.SyncDir(parent)
}

// ClusterID is the cluster that the directories belong to, or "" if they are new.
func (d *Dirs) ClusterID() string {
	for _, dir := range d.dirs {
		if dir.clusterID != "" {
			return dir.clusterID
		}
	}
	return ""
}

// Adopt durably ties the directories to a cluster, unless they belong to another. It must not
// overlap with [Open].
func (d *Dirs) Adopt(clusterID string) error {
	if own := d.ClusterID(); own != "" && own != clusterID {
		return fmt.Errorf("data directory %q belongs to cluster %q, not to %q: "+
			"check the quorum's address, or use an empty directory", d.dirs[0].path, own, clusterID)
	}
	if clusterID == "" {
		return errors.New("the cluster id is empty")
	}
	for _, dir := range d.dirs {
		if dir.clusterID != "" || dir.failure != nil {
			continue
		}
		if err := d.writeMeta(dir, clusterID); err != nil {
			return fmt.Errorf("data directory %q: %w", dir.path, err)
		}
		dir.clusterID = clusterID
	}
	return nil
}

func (d *Dirs) writeMeta(dir *dataDir, clusterID string) error {
	// The catalog marks the directory as ours, so it comes first.
	_, err := d.fsys.Stat(filepath.Join(dir.path, catalog.File))
	if errors.Is(err, fs.ErrNotExist) {
		err = catalog.Catalog{CleanEpoch: catalog.Unclean}.Write(d.fsys, dir.path, format.MinLevel)
	}
	if err != nil {
		return err
	}
	meta := properties.NewProperties()
	meta.DisableExpansion, meta.WriteSeparator = true, "="
	meta.MustSet("cluster.id", clusterID)
	meta.MustSet("directory.id", protocol.FormatUUID(dir.id))
	meta.MustSet("node.id", strconv.Itoa(int(d.nodeID)))
	meta.MustSet("version", "1")
	var text strings.Builder
	if _, err := meta.Write(&text, properties.UTF8); err != nil {
		return err
	}
	return vfs.Replace(d.fsys, filepath.Join(dir.path, metaFile), []byte(text.String()))
}

// IDs returns each working directory's random id. A disk that was wiped gets a new one.
func (d *Dirs) IDs() [][16]byte { return d.idsExcept(func(string) bool { return false }) }

// idsExcept is IDs without the directories for whose path skip returns true.
func (d *Dirs) idsExcept(skip func(path string) bool) [][16]byte {
	var ids [][16]byte
	for _, dir := range d.dirs {
		if dir.failure == nil && !skip(dir.path) {
			ids = append(ids, dir.id)
		}
	}
	return ids
}

// HasPartitions reports whether any directory held a partition when it was opened, or knew of one
// in another.
func (d *Dirs) HasPartitions() bool {
	return slices.ContainsFunc(d.dirs, func(dir *dataDir) bool { return dir.hasPartitions })
}

// partlyNew reports whether some directories are new and others are not, as after a disk was replaced or
// left unmounted.
func (d *Dirs) partlyNew() bool {
	return slices.ContainsFunc(d.dirs, func(dir *dataDir) bool { return dir.isNew }) &&
		slices.ContainsFunc(d.dirs, func(dir *dataDir) bool { return !dir.isNew })
}

// Close releases the locks.
func (d *Dirs) Close() error {
	var errs []error
	for _, dir := range d.dirs {
		if dir.lock != nil {
			errs = append(errs, dir.lock.Close())
			dir.lock = nil
		}
	}
	return errors.Join(errs...)
}
