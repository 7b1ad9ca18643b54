package broker_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// panics is a log handler that keeps the report of a request that ran into a bug.
type panics struct {
	slog.Handler
	report *atomic.Pointer[string]
}

func (panics) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }
func (p panics) WithAttrs([]slog.Attr) slog.Handler             { return p }

func (p panics) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		if text := a.String(); strings.Contains(text, "goroutine ") {
			p.report.Store(&text)
		}
		return true
	})
	return nil
}

// FuzzRequests sends frames to a real broker, which must not panic and must go on serving.
func FuzzRequests(f *testing.F) {
	var report atomic.Pointer[string]
	opts := options(f, nil)
	opts.Logger = slog.New(panics{Handler: slog.DiscardHandler, report: &report})
	b := start(f, opts)
	createTopic(f, connect(f, b.Addr()), "t", nil)

	var served kmsg.ApiVersionsResponse
	conn := dial(f, b.Addr())
	check(f, served.ReadFrom(must(conn.Receive(must(conn.SendPing())))))
	seeds := []kmsg.Request{produceRequest("t", 2), fetchRequest("t")}
	for _, api := range served.ApiKeys {
		for _, version := range []int16{api.MinVersion, api.MaxVersion} {
			req := kmsg.RequestForKey(api.ApiKey)
			req.SetVersion(version)
			seeds = append(seeds, req)
		}
	}
	for _, req := range seeds {
		f.Add(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1)[protocol.SizeLength:])
	}

	f.Fuzz(func(t *testing.T, body []byte) {
		frame := append(make([]byte, protocol.SizeLength), body...)
		protocol.SetSize(frame, len(frame))
		socket := must(net.DialTimeout("tcp", b.Addr(), maxWait)).(*net.TCPConn)
		defer socket.Close()
		check(t, socket.SetDeadline(time.Now().Add(maxWait)))
		must(socket.Write(frame))
		check(t, socket.CloseWrite()) // which ends any wait
		_, _ = io.Copy(io.Discard, socket)
		if text := report.Load(); text != nil {
			t.Fatal(*text)
		}
		check(t, conn.Ping(t.Context()))
	})
}
