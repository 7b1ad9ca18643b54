// Package logtest is the fixture that the tests of packages log and store share.
package logtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Orders is the log that every rig has.
var Orders = log.ID{Topic: "orders", TopicID: protocol.TopicID{1}}

const OrdersDir = "/data/orders-0"

// A Rig is one broker's storage, on a disk in memory, with the log of Orders.
type Rig struct {
	*log.Log
	T        testing.TB
	Disk     *vfs.Mem
	FS       vfs.FS // as the running store sees the disk
	Config   *config.Config
	Settings config.Topic
	Dirs     *store.Dirs
	Store    *store.Store

	OpenFiles int           // the limit on open files from the next start on, if not zero
	Reported  chan *log.Log // receives the logs that OnOffline is called with
	Vanished  []string      // the topics that the last start has logged as vanished

	level atomic.Int32
}

// NewRig starts a rig whose segments hold about 1,000 bytes and whose records never expire.
func NewRig(t testing.TB, seed uint64, properties ...string) *Rig {
	return NewRigAt(t, format.MaxLevel, seed, properties...)
}

// NewRigAt is NewRig for a cluster at a given format level.
func NewRigAt(t testing.TB, level format.Level, seed uint64, properties ...string) *Rig {
	r := &Rig{T: t, Disk: vfs.NewMem(seed), Config: NewConfig(t, properties...), Reported: make(chan *log.Log, 64)}
	r.Settings = r.Config.Topic(nil)
	r.Settings.SegmentBytes, r.Settings.IndexIntervalBytes, r.Settings.RetentionTime = 1000, 150, -1
	r.Settings.Durable = slices.Contains(properties, OnDisk)
	r.SetLevel(level)
	r.start()
	t.Cleanup(r.Kill)
	return r
}

// WithRig runs a test on a fake clock.
func WithRig(t *testing.T, test func(t *testing.T, r *Rig), properties ...string) {
	testkit.Bubble(t, func(t *testing.T) { test(t, NewRig(t, 1, properties...)) })
}

// SetLevel changes the format level that the store is told.
func (r *Rig) SetLevel(level format.Level) { r.level.Store(int32(level)) }

// Handle is the log as the store holds it.
func (r *Rig) Handle() log.Handle { return log.Handle{Log: r.Log} }

// Append writes a batch that opens no transaction.
func (r *Rig) Append(b record.Batch, leaderEpoch int32) (log.Appended, error) {
	return r.AppendGuarded(b, log.VerificationGuard{}, leaderEpoch)
}

// Now is the time in Unix milliseconds.
func Now() int64 { return time.Now().UnixMilli() }

func NewConfig(t testing.TB, properties ...string) *config.Config {
	settings := map[string]string{"log.dirs": "/data"}
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		settings[name] = value
	}
	cfg, _, err := config.New(settings)
	Must(t, err)
	return cfg
}

func (r *Rig) Open() (err error) {
	r.FS, r.Store = r.Disk.Mount(), nil
	r.Dirs, err = store.OpenDirs(r.FS, r.Config.LogDirs, 1)
	if err != nil {
		return err
	}
	r.Vanished = nil
	r.Store, err = store.Open(r.Dirs, r.Options())
	return err
}

// Options are those with which Open opens the store.
func (r *Rig) Options() store.Options {
	logger := slog.New(vanishedLogs{slog.DiscardHandler, r})
	return store.Options{
		Config: r.Config, Logger: logger, OpenFiles: r.OpenFiles,
		Level: func() format.Level { return format.Level(r.level.Load()) },
		OnOffline: func(l *log.Log) {
			select {
			case r.Reported <- l:
			default:
			}
		},
	}
}

// vanishedLogs is a log handler that fills Rig.Vanished.
type vanishedLogs struct {
	slog.Handler
	rig *Rig
}

func (vanishedLogs) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (h vanishedLogs) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		if a.Key == "topic" && strings.Contains(r.Message, "vanished") {
			h.rig.Vanished = append(h.rig.Vanished, a.Value.String())
		}
		return true
	})
	return nil
}

// Start returns once the work that a start leaves to the background is done, so that no test races with it.
// It needs the fake clock.
func (r *Rig) Start() {
	r.T.Helper()
	r.start()
	synctest.Wait()
}

func (r *Rig) start() {
	r.T.Helper()
	Must(r.T, r.Open())
	var err error
	r.Log, err = r.Store.Create(Orders, r.Settings)
	Must(r.T, err)
}

func (r *Rig) Stop() {
	r.T.Helper()
	Must(r.T, r.Store.Close(7))
	Must(r.T, r.Dirs.Close())
}

func (r *Rig) Restart() {
	r.T.Helper()
	r.Stop()
	r.Start()
}

// Starve restarts with one descriptor for all logs, so that files are closed all the time, synced or not.
func (r *Rig) Starve() {
	r.OpenFiles = 1
	r.Restart()
}

func (r *Rig) Kill() {
	r.Disk.Inject(nil)
	r.Disk.Kill()
	if r.Store != nil {
		_ = r.Store.Close(-1) // only to end its goroutines
	}
}

func (r *Rig) PowerCut() {
	r.Kill()
	r.Disk.PowerCut()
}

func (r *Rig) Reconfigure(change func(*config.Topic)) {
	change(&r.Settings)
	r.Configure(r.Settings)
}

// BatchOf makes a batch of records written as "key=value", or "key" for a tombstone.
func BatchOf(timestamp int64, producer *record.Producer, records ...string) record.Batch {
	builder := record.Builder{Producer: producer}
	for _, text := range records {
		if key, value, ok := strings.Cut(text, "="); ok {
			builder.Add(timestamp, []byte(key), []byte(value))
		} else {
			builder.Add(timestamp, []byte(key), nil)
		}
	}
	return builder.Build()
}

// Placed is a batch as a leader would send it.
func Placed(offset int64, epoch int32, records ...string) record.Batch {
	b := BatchOf(Now(), nil, records...)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

func (r *Rig) Put(b record.Batch) log.Appended {
	r.T.Helper()
	appended, err := r.Append(b, max(0, r.LastEpoch()))
	Must(r.T, err)
	return appended
}

// Commit appends each record as a batch and raises the high watermark.
func (r *Rig) Commit(records ...string) {
	r.T.Helper()
	for _, text := range records {
		r.Put(BatchOf(Now(), nil, text))
	}
	r.SetHighWatermark(math.MaxInt64)
}

// Fill commits n batches of FillBytes, ten of which make a segment.
func (r *Rig) Fill(n int) {
	r.T.Helper()
	for range n {
		r.Commit(fmt.Sprintf("%04d=%028d", r.Offsets().End, 0))
	}
}

const FillBytes = 100

func BytesOf(t testing.TB, r log.Range) []byte {
	t.Helper()
	defer r.Release()
	data := make([]byte, r.Length)
	if r.Length > 0 {
		Must(t, r.ReadAt(data, r.Position))
	}
	return data
}

func (r *Rig) ReadBytes(offset int64, maxBytes int, limit log.Limit) []byte {
	r.T.Helper()
	found, err := r.Read(offset, maxBytes, limit, log.AtLeastOneBatch)
	Must(r.T, err)
	return BytesOf(r.T, found)
}

// Batches reads the log as a follower would.
func (r *Rig) Batches() []record.Batch {
	r.T.Helper()
	var all []record.Batch
	for offset := r.Offsets().Start; offset < r.Offsets().End; {
		data := r.ReadBytes(offset, math.MaxInt32, log.ToEnd)
		if len(data) == 0 {
			r.T.Fatalf("nothing to read at %d of %+v", offset, r.Offsets())
		}
		for len(data) > 0 {
			b, rest, err := record.Next(data)
			Must(r.T, err)
			Must(r.T, b.Verify())
			all, data, offset = append(all, b), rest, b.LastOffset()+1
		}
	}
	return all
}

// Records lists the log as "offset:key=value".
func (r *Rig) Records() string {
	r.T.Helper()
	var all []string
	for _, b := range r.Batches() {
		all = append(all, TextsOf(r.T, b, 0)...)
	}
	return strings.Join(all, " ")
}

func TextsOf(t testing.TB, b record.Batch, from int64) (texts []string) {
	t.Helper()
	Must(t, b.Each(func(r record.Record) bool {
		text := fmt.Sprintf("%d:%s", r.Offset, r.Key)
		if r.Value != nil {
			text += "=" + string(r.Value)
		}
		if r.Offset >= from {
			texts = append(texts, text)
		}
		return true
	}))
	return texts
}

// Bases lists the base offsets of the files with a suffix.
func (r *Rig) Bases(suffix string) []int64 {
	r.T.Helper()
	entries, err := r.Disk.Mount().ReadDir(filepath.Join(r.Dir(), r.ID().String()))
	Must(r.T, err)
	var bases []int64
	for _, entry := range entries {
		if base, found, ok := segment.ParseName(entry.Name()); ok && found == suffix {
			bases = append(bases, base)
		}
	}
	return bases
}

// Edit rewrites a file in place.
func (r *Rig) Edit(path string, change func([]byte) []byte) {
	r.T.Helper()
	fsys := r.Disk.Mount()
	data, err := vfs.ReadFile(fsys, path)
	Must(r.T, err)
	data = change(data)
	file, err := fsys.OpenFile(path, os.O_RDWR)
	Must(r.T, err)
	_, err = file.WriteAt(data, 0)
	Must(r.T, errors.Join(err, file.Truncate(int64(len(data))), file.Sync(), file.Close()))
}

func Flip(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 0x40
		return data
	}
}

func DataFile(base int64) string { return segment.Path(OrdersDir, base, segment.LogSuffix) }

// Count returns the file operations that work causes, by kind.
func (r *Rig) Count(work func()) map[vfs.Op]int {
	ops := make(chan vfs.Op, 1<<16)
	r.Disk.Inject(func(op vfs.Op, _ string) error {
		ops <- op
		return nil
	})
	work()
	r.Disk.Inject(nil)
	counts := map[vfs.Op]int{}
	for len(ops) > 0 {
		counts[<-ops]++
	}
	return counts
}

// FailOn makes an operation on the files with a suffix fail.
func (r *Rig) FailOn(failing vfs.Op, suffix string, err error) {
	r.Disk.Inject(func(op vfs.Op, path string) error {
		if op == failing && strings.HasSuffix(path, suffix) {
			return err
		}
		return nil
	})
}

func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func WantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

func EqualList[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s are %+v, want %+v", what, got, want)
	}
}

func CutTo(size int) func([]byte) []byte { return func(data []byte) []byte { return data[:size] } }

func (r *Rig) Remove(path string) { Must(r.T, r.Disk.Mount().RemoveAll(path)) }

func (r *Rig) Names(dir string) []string {
	entries, err := r.Disk.Mount().ReadDir(dir)
	Must(r.T, err)
	var names []string
	for _, entry := range entries {
		if entry.Name() != store.SpareFile { // it holds no data
			names = append(names, entry.Name())
		}
	}
	return names
}

// OnDisk is the property that makes a rig use the journal. Without it, a test decides what is synced.
const OnDisk = "ottla.durability=disk"

// SmallJournal is the property that gives the journal files of two blocks.
const SmallJournal = "ottla.log.journal.bytes=131072"

const TwoDirs = "log.dirs=/data,/second"

func (r *Rig) Create(topic string) *log.Log {
	r.T.Helper()
	l, err := r.Store.Create(log.ID{Topic: topic, TopicID: protocol.TopicID{9, topic[0]}}, r.Settings)
	Must(r.T, err)
	return l
}

func AppendTo(l *log.Log) error {
	_, err := l.AppendGuarded(BatchOf(Now(), nil, "a=1"), log.VerificationGuard{}, 0)
	return errors.Join(err, l.Sync(l.Offsets().End))
}

// Interrupt calls fault in place of the nth file operation of work, and reports whether there
// was one.
func (r *Rig) Interrupt(n int, fault func() error, work func()) bool {
	var count atomic.Int64
	r.Disk.Inject(func(vfs.Op, string) error {
		if count.Add(1) == int64(n) {
			return fault()
		}
		return nil
	})
	work()
	r.Disk.Inject(nil)
	return count.Load() >= int64(n)
}

func (r *Rig) File(path string) []byte {
	data, err := vfs.ReadFile(r.Disk.Mount(), path)
	Must(r.T, err)
	return data
}
