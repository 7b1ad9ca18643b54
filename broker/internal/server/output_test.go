package server

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"testing"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// logOf returns a log with one batch of each size, and the batches as stored.
func logOf(t *testing.T, fsys vfs.FS, sizes ...int) (*log.Log, [][]byte) {
	dir := t.TempDir()
	cfg, _, _ := config.New(map[string]string{"log.dirs": dir})
	dirs := must(store.OpenDirs(fsys, cfg.LogDirs, cfg.NodeID))
	if err := dirs.Adopt("cluster"); err != nil {
		t.Fatal(err)
	}
	logs := must(store.Open(dirs, store.Options{Config: cfg, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { _ = errors.Join(logs.Close(-1), dirs.Close()) })
	l := must(logs.Create(log.ID{Topic: "t", TopicID: protocol.TopicID{1}}, cfg.Topic(nil)))
	var batches [][]byte
	for _, size := range sizes {
		value := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(value)
		var builder record.Builder
		builder.Add(1, nil, value)
		batch := builder.Build()
		must(l.AppendGuarded(batch, log.VerificationGuard{}, 0))
		batches = append(batches, batch)
	}
	return l, batches
}

// connected returns an Output on a loopback socket, and a function that closes it and returns what
// the other end received.
func connected(t *testing.T) (*Output, func() []byte) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	theirs := must(net.Dial("tcp", listener.Addr().String()))
	ours := must(listener.Accept())
	t.Cleanup(func() { theirs.Close(); ours.Close() })
	received := make(chan []byte, 1)
	go func() { data, _ := io.ReadAll(theirs); received <- data }()
	out := &newConn(New(listener, testOptions(nil)), ours).out
	return out, func() []byte { ours.Close(); return <-received }
}

func TestRecordsArriveInPlaceWhetherCopiedOrSentFromTheFile(t *testing.T) {
	for name, fsys := range map[string]vfs.FS{"real files": vfs.OS(), "files in memory": vfs.NewMem(1).Mount()} {
		t.Run(name, func(t *testing.T) {
			l, batches := logOf(t, fsys, 10, 8<<20, 20<<10, 40<<10)
			out, received := connected(t)
			frame := out.Begin(protocol.Header{CorrelationID: 1}, protocol.NotFlexible)
			body, want := out.Bytes(), []byte{0, 0, 0, 0, 0, 0, 0, 1}
			for offset, batch := range batches {
				body = out.AppendRecords(append(body, '|'), must(l.Read(int64(offset), 1, log.ToEnd, log.AtLeastOneBatch)))
				want = append(append(want, '|'), batch...)
			}
			if err := errors.Join(out.End(frame, body), out.Flush()); err != nil {
				t.Fatal(err)
			}
			protocol.SetSize(want, len(want))
			if !bytes.Equal(received(), want) {
				t.Fatal("the reply differs from the batches")
			}
			direct := 0
			if name == "real files" && runtime.GOOS == "linux" {
				direct = len(batches[1]) + len(batches[3])
			}
			if got := out.sink.server.SendfileBytes(); got != int64(direct) {
				t.Fatalf("sendfile carried %d bytes, want %d", got, direct)
			}
		})
	}
}

func TestAReplyWhoseRecordsWereTruncatedIsNeverCompleted(t *testing.T) {
	for _, size := range []int{100, 100 << 10} {
		l, batches := logOf(t, vfs.OS(), size)
		records := must(l.Read(0, 1, log.ToEnd, log.AtLeastOneBatch))
		if err := l.Truncate(0); err != nil {
			t.Fatal(err)
		}
		must(l.AppendGuarded(batches[0], log.VerificationGuard{}, 1))
		out, received := connected(t)
		frame := out.Begin(protocol.Header{}, protocol.NotFlexible)
		_ = out.End(frame, append(out.AppendRecords(out.Bytes(), records), "tags"...))
		if err := out.Flush(); !errors.Is(err, errTruncated) || bytes.HasSuffix(received(), []byte("tags")) {
			t.Fatalf("%d bytes: the reply was sent, with %v", size, err)
		}
	}
}
