package log_test

import (
	"encoding/binary"
	"errors"
	"strconv"
	"testing"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// onDisk returns a log on the real file system.
func onDisk(t testing.TB, properties ...string) *Log {
	cfg := NewConfig(t, append(properties, "log.dirs="+t.TempDir())...)
	dirs, err := store.OpenDirs(vfs.OS(), cfg.LogDirs, 1)
	Must(t, err)
	m, err := store.Open(dirs, store.Options{Config: cfg})
	Must(t, err)
	t.Cleanup(func() { Must(t, errors.Join(m.Delete(Orders), m.Close(1), dirs.Close())) })
	l, err := m.Create(Orders, cfg.Topic(nil))
	Must(t, err)
	return l
}

// hotPaths returns an idempotent append, and a read of the batch that many offsets from the end.
func hotPaths(t testing.TB, l *Log, valueBytes int) (appendOne func(), read func(behind int64)) {
	b := BatchOf(Now(), &record.Producer{ID: 1}, "k="+string(make([]byte, valueBytes)))
	var sequence uint32
	appendOne = func() {
		const sequenceAt = 53 // the log does not verify a batch that was admitted
		binary.BigEndian.PutUint32(b[sequenceAt:], sequence)
		sequence++
		appended, err := l.AppendGuarded(b, VerificationGuard{}, 0)
		if err != nil || appended.Duplicate {
			t.Fatal(appended, err)
		}
		l.SetHighWatermark(appended.LastOffset + 1)
	}
	return appendOne, func(behind int64) {
		found, err := l.Read(l.Offsets().End-behind, 1<<20, ToHighWatermark, AtLeastOneBatch)
		if err != nil || found.Length == 0 || !found.Intact() {
			t.Fatal(found, err)
		}
		found.Release()
	}
}

func TestAppendsAndReadsDoNotAllocate(t *testing.T) {
	l := onDisk(t)
	appendOne, read := hotPaths(t, l, 1000)
	Equal(t, "allocations in an append", testing.AllocsPerRun(2000, appendOne), 0)
	Equal(t, "allocations in a read at the tail", testing.AllocsPerRun(100, func() { read(1) }), 0)
	Must(t, Handle{Log: l}.Checkpoint())
	Equal(t, "allocations in a read through the index", testing.AllocsPerRun(500, func() { read(1500) }), 0)
}

// verifiedRead returns a read of 1 MiB that is verified every time, from the page cache.
func verifiedRead(t testing.TB, valueBytes int) func() {
	l := onDisk(t, "ottla.log.verify.after.ms=0")
	for b := BatchOf(Now(), nil, "k="+string(make([]byte, valueBytes))); l.Size() < 2<<20; {
		_, err := l.AppendGuarded(b, VerificationGuard{}, 0)
		Must(t, err)
	}
	return func() {
		found, err := l.Read(0, 1<<20, ToEnd, AtLeastOneBatch)
		Must(t, err)
		found.Release()
	}
}

func TestVerifyingAReadDoesNotAllocate(t *testing.T) {
	Equal(t, "allocations", testing.AllocsPerRun(50, verifiedRead(t, 1000)), 0)
}

func BenchmarkVerifiedRead(b *testing.B) {
	for _, size := range []int{100, 16 << 10, 500 << 10} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			read := verifiedRead(b, size)
			b.SetBytes(1 << 20)
			for b.Loop() {
				read()
			}
		})
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{100, 16 << 10} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			appendOne, _ := hotPaths(b, onDisk(b), size)
			b.SetBytes(int64(size))
			for b.Loop() {
				appendOne()
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	l := onDisk(b)
	appendOne, read := hotPaths(b, l, 1000)
	for range 20_000 {
		appendOne()
	}
	Must(b, Handle{Log: l}.Checkpoint())
	for name, behind := range map[string]int64{"tail": 1, "index": 15_000} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				read(behind)
			}
		})
	}
}
