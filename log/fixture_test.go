package log

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

var orders = ID{Topic: "orders", TopicID: protocol.TopicID{1}}

const ordersDir = "/data/orders-0"

// A rig is one broker's storage, on a disk in memory, with the log of orders.
type rig struct {
	*Log
	t         testing.TB
	disk      *vfs.Mem
	fs        vfs.FS
	config    *config.Config
	settings  config.Topic
	dirs      *Dirs
	m         *Manager
	openFiles int       // the most from the next start on, if not zero
	reported  chan *Log // by OnOffline
	vanished  []string  // the topics that the last start has logged as such
}

// newRig starts a rig whose segments hold about 1,000 bytes and whose records never expire.
func newRig(t testing.TB, seed uint64, properties ...string) *rig {
	r := &rig{t: t, disk: vfs.NewMem(seed), config: newConfig(t, properties...), reported: make(chan *Log, 64)}
	r.settings = r.config.Topic(nil)
	r.settings.SegmentBytes, r.settings.IndexIntervalBytes, r.settings.RetentionTime = 1000, 150, -1
	r.start()
	t.Cleanup(r.kill)
	return r
}

// withRig runs a test on a fake clock.
func withRig(t *testing.T, test func(t *testing.T, r *rig), properties ...string) {
	testkit.Bubble(t, func(t *testing.T) { test(t, newRig(t, 1, properties...)) })
}

func newConfig(t testing.TB, properties ...string) *config.Config {
	settings := map[string]string{"log.dirs": "/data"}
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		settings[name] = value
	}
	cfg, _, err := config.New(settings)
	must(t, err)
	return cfg
}

func (r *rig) open() (err error) {
	r.fs, r.m = r.disk.Mount(), nil
	if r.dirs, err = OpenDirs(r.fs, r.config.LogDirs, 1); err != nil {
		return err
	}
	r.vanished = nil
	logger := slog.New(vanishedLogs{slog.DiscardHandler, r})
	r.m, err = Open(r.dirs, Options{Config: r.config, openFiles: r.openFiles, Logger: logger, OnOffline: func(l *Log) { r.reported <- l }})
	return err
}

// vanishedLogs is a log handler that fills rig.vanished.
type vanishedLogs struct {
	slog.Handler
	rig *rig
}

func (vanishedLogs) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (h vanishedLogs) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		if a.Key == "topic" && strings.Contains(r.Message, "vanished") {
			h.rig.vanished = append(h.rig.vanished, a.Value.String())
		}
		return true
	})
	return nil
}

func (r *rig) start() {
	r.t.Helper()
	must(r.t, r.open())
	var err error
	r.Log, err = r.m.Create(orders, r.settings)
	must(r.t, err)
}

func (r *rig) stop() {
	r.t.Helper()
	must(r.t, r.m.Close(7))
	must(r.t, r.dirs.Close())
}

func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.start()
}

// starve leaves the logs one descriptor, so that files are closed all the time, synced or not.
func (r *rig) starve() {
	r.openFiles = 1
	r.restart()
}

func (r *rig) kill() {
	r.disk.Inject(nil)
	r.disk.Kill()
	if r.m != nil {
		_ = r.m.Close(-1) // only to end its goroutines
	}
}

func (r *rig) powerCut() {
	r.kill()
	r.disk.PowerCut()
}

func (r *rig) configure(change func(*config.Topic)) {
	change(&r.settings)
	r.Configure(r.settings)
}

// batchOf makes a batch of records written as "key=value", or "key" for a tombstone.
func batchOf(timestamp int64, producer *record.Producer, records ...string) record.Batch {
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

// placed is a batch as a leader would send it.
func placed(offset int64, epoch int32, records ...string) record.Batch {
	b := batchOf(nowMillis(), nil, records...)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

func (r *rig) put(b record.Batch) Appended {
	r.t.Helper()
	appended, err := r.Append(b, max(0, r.LastEpoch()))
	must(r.t, err)
	return appended
}

// commit appends each record as a batch and raises the high watermark.
func (r *rig) commit(records ...string) {
	r.t.Helper()
	for _, text := range records {
		r.put(batchOf(nowMillis(), nil, text))
	}
	r.SetHighWatermark(math.MaxInt64)
}

// fill commits n batches of fillBytes, ten of which make a segment.
func (r *rig) fill(n int) {
	r.t.Helper()
	for range n {
		r.commit(fmt.Sprintf("%04d=%028d", r.Offsets().End, 0))
	}
}

const fillBytes = 100

func bytesOf(t testing.TB, r Range) []byte {
	t.Helper()
	defer r.Release()
	data := make([]byte, r.Length)
	if r.Length > 0 {
		_, err := r.File.ReadAt(data, r.Position)
		must(t, err)
	}
	return data
}

func (r *rig) readBytes(offset int64, maxBytes int, limit Limit) []byte {
	r.t.Helper()
	found, err := r.Read(offset, maxBytes, limit, true)
	must(r.t, err)
	return bytesOf(r.t, found)
}

// batches reads the log as a follower would.
func (r *rig) batches() []record.Batch {
	r.t.Helper()
	var all []record.Batch
	for offset := r.Offsets().Start; offset < r.Offsets().End; {
		data := r.readBytes(offset, math.MaxInt32, ToEnd)
		if len(data) == 0 {
			r.t.Fatalf("nothing to read at %d of %+v", offset, r.Offsets())
		}
		for len(data) > 0 {
			b, rest, err := record.Next(data)
			must(r.t, err)
			must(r.t, b.Verify())
			all, data, offset = append(all, b), rest, b.LastOffset()+1
		}
	}
	return all
}

// records lists the log as "offset:key=value".
func (r *rig) records() string {
	r.t.Helper()
	var all []string
	for _, b := range r.batches() {
		all = append(all, textsOf(r.t, b, 0)...)
	}
	return strings.Join(all, " ")
}

func textsOf(t testing.TB, b record.Batch, from int64) (texts []string) {
	t.Helper()
	must(t, b.Each(func(r record.Record) bool {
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

// bases lists the base offsets of the files with a suffix.
func (r *rig) bases(suffix string) []int64 {
	r.t.Helper()
	entries, err := r.disk.Mount().ReadDir(r.path)
	must(r.t, err)
	var bases []int64
	for _, entry := range entries {
		if base, found, ok := segment.ParseName(entry.Name()); ok && found == suffix {
			bases = append(bases, base)
		}
	}
	return bases
}

// edit rewrites a file in place.
func (r *rig) edit(path string, change func([]byte) []byte) {
	r.t.Helper()
	fsys := r.disk.Mount()
	data, err := vfs.ReadFile(fsys, path)
	must(r.t, err)
	data = change(data)
	file, err := fsys.OpenFile(path, os.O_RDWR)
	must(r.t, err)
	_, err = file.WriteAt(data, 0)
	must(r.t, errors.Join(err, file.Truncate(int64(len(data))), file.Sync(), file.Close()))
}

func flip(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 0x40
		return data
	}
}

func dataFile(base int64) string { return segment.Path(ordersDir, base, segment.LogSuffix) }

// count returns the file operations that work causes, by kind.
func (r *rig) count(work func()) map[vfs.Op]int {
	ops := make(chan vfs.Op, 1<<16)
	r.disk.Inject(func(op vfs.Op, _ string) error {
		ops <- op
		return nil
	})
	work()
	r.disk.Inject(nil)
	counts := map[vfs.Op]int{}
	for len(ops) > 0 {
		counts[<-ops]++
	}
	return counts
}

// failOn makes an operation on the files with a suffix fail.
func (r *rig) failOn(failing vfs.Op, suffix string, err error) {
	r.disk.Inject(func(op vfs.Op, path string) error {
		if op == failing && strings.HasSuffix(path, suffix) {
			return err
		}
		return nil
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

func equalList[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s are %+v, want %+v", what, got, want)
	}
}
