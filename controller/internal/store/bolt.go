package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// The snapshot has its own bucket. bbolt rewrites a whole leaf page when any key in it changes, so a
// snapshot in the same bucket as the vote would be written again with every entry.
const (
	logBucket      = "raft"
	snapshotBucket = "snapshot"
)

type bolt struct {
	db     *bbolt.DB
	staged []Update

	allocated int64 // disk space is known to be allocated to the file up to this size
}

// Open opens the bbolt file at path, creating it and its directory if need be.
func Open(path string) (Store, error) {
	var db *bbolt.DB
	err := catchPanic(func() error {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = create(path)
		} else if err == nil && info.Size() == 0 {
			// bbolt would treat an empty file as a new one, and the node would forget its vote.
			err = fmt.Errorf("%w: the file is empty", ErrDamaged)
		}
		if err == nil {
			db, err = openDB(path)
		}
		return err
	})
	switch {
	case err == nil:
		return &bolt{db: db}, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		err = errors.New("another process is using it; stop that process first")
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil, wrapError("open", path, err)
}

func wrapError(action, path string, err error) error {
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%s %s: %w; if a majority of the other voters is running, remove the file "+
			"and this node will rejoin; otherwise copy every broker's log.dirs before you restore it from a backup, "+
			"since brokers delete the topics that the backup lacks", action, path, err)
	}
	return fmt.Errorf("%s %s: %w", action, path, err)
}

func openDB(path string) (*bbolt.DB, error) {
	return bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 100 * time.Millisecond})
}

// create builds the file under a temporary name and then renames it, because bbolt cannot open a file
// whose first write was torn.
func create(path string) error {
	dir, partial := filepath.Dir(path), path+".new"
	if err := errors.Join(os.MkdirAll(dir, 0o750), os.RemoveAll(partial)); err != nil {
		return err
	}
	db, err := openDB(partial)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return errors.Join(vfs.OS().SyncDir(dir), vfs.OS().SyncDir(filepath.Dir(dir)))
}

// catchPanic runs f, and returns ErrDamaged if it panics or causes a memory fault. That is how bbolt
// reacts to a damaged page.
func catchPanic(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return f()
}

func (b *bolt) Load() (state State, err error) {
	err = catchPanic(func() error {
		return b.db.View(func(tx *bbolt.Tx) error {
			state, err = read(boltTable{tx})
			return err
		})
	})
	if err != nil {
		return State{}, wrapError("read", b.db.Path(), err)
	}
	return state, nil
}

func (b *bolt) Write(u Update) { b.staged = stage(b.staged, u) }

func (b *bolt) Sync() error {
	staged := b.staged
	b.staged = nil
	before, _ := b.extent()
	err := catchPanic(func() error {
		return b.db.Update(func(tx *bbolt.Tx) error { return write(boltTable{tx}, staged) })
	})
	if err == nil {
		// Top up the headroom. If that fails because the disk is full, later writes use what is left of
		// it.
		_ = b.Reserve(0)
		return nil
	}
	// The write can be retried only if the transaction id is unchanged. If the id has advanced, the
	// transaction failed in its final fsync, and a failed fsync must never be retried.
	if after, _ := b.extent(); after == before && isFull(err) {
		b.staged = slices.DeleteFunc(staged, func(u Update) bool { return u.Optional })
		err = fmt.Errorf("%w: %w", ErrFull, err)
	}
	return wrapError("write", b.db.Path(), err)
}

func (b *bolt) Close() error { return b.db.Close() }

type boltTable struct{ tx *bbolt.Tx }

func (t boltTable) bucketOf(key []byte) (*bbolt.Bucket, error) {
	if key[0] == keySnapshot {
		return t.tx.CreateBucketIfNotExists([]byte(snapshotBucket))
	}
	return t.tx.CreateBucketIfNotExists([]byte(logBucket))
}

func (t boltTable) put(key, value []byte) error {
	values, err := t.bucketOf(key)
	if err != nil {
		return err
	}
	return values.Put(key, value)
}

func (t boltTable) each(visit func(key, value []byte) error) error {
	return t.tx.ForEach(func(name []byte, values *bbolt.Bucket) error {
		if string(name) != logBucket && string(name) != snapshotBucket {
			return fmt.Errorf("%w: unknown bucket %q", ErrDamaged, name)
		}
		return values.ForEach(visit)
	})
}

func (t boltTable) drop(first, last []byte) error {
	values, err := t.bucketOf(first)
	if err != nil {
		return err
	}
	// Deleting under a cursor makes it skip keys.
	var keys [][]byte
	c := values.Cursor()
	for key, _ := c.Seek(first); key != nil && bytes.Compare(key, last) <= 0; key, _ = c.Next() {
		keys = append(keys, bytes.Clone(key))
	}
	for _, key := range keys {
		if err := values.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
