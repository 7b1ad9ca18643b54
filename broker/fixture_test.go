package broker_test

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/internal/testkit"
)

// maxWait bounds every wait. Nothing takes this long unless it is broken.
const maxWait = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), maxWait)
	t.Cleanup(cancel)
	return ctx
}

// options are those of a single node on free ports, with the given settings on top.
func options(t testing.TB, settings map[string]string) broker.Options {
	all := map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(), "ottla.metrics.listen": "127.0.0.1:0",
	}
	maps.Copy(all, settings)
	return broker.Options{Settings: all, Logger: slog.New(slog.DiscardHandler)}
}

func start(t testing.TB, opts broker.Options) *broker.Broker {
	t.Helper()
	b, err := broker.Start(within(t), opts)
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return b
}

func startLogging(t testing.TB, settings map[string]string) (*broker.Broker, *testkit.LogBuffer) {
	opts, log := options(t, settings), new(testkit.LogBuffer)
	opts.Logger = slog.New(slog.NewTextHandler(log, nil))
	return start(t, opts), log
}

func wantAll(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.5000s", part, text)
		}
	}
}

func connect(t testing.TB, address string, opts ...kgo.Opt) *kgo.Client {
	client := must(kgo.NewClient(append(opts, kgo.SeedBrokers(address))...))
	t.Cleanup(client.Close)
	return client
}

// dial opens a connection for requests of the test's own making.
func dial(t testing.TB, address string) *peer.Conn {
	conn := must(peer.Dialer{Connect: node.TCP{}.Dial}.Dial(within(t), address))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func createTopic(t testing.TB, client *kgo.Client, topic string, settings map[string]*string) {
	t.Helper()
	_, err := kadm.NewClient(client).CreateTopic(within(t), 1, -1, settings, topic)
	check(t, err)
}

func produce(t testing.TB, client *kgo.Client, topic string, values ...string) {
	t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
	}
	check(t, client.ProduceSync(within(t), records...).FirstErr())
}

// consume reads count values from the start of topic.
func consume(t testing.TB, address, topic string, count int) (values []string) {
	t.Helper()
	client, ctx := connect(t, address, kgo.ConsumeTopics(topic)), within(t)
	defer client.Close()
	for len(values) < count {
		fetches := client.PollFetches(ctx)
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func get(t testing.TB, address, path string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: maxWait}
	resp, err := client.Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

// occupy binds a loopback port until the test ends, or until the listener is closed. The port lies
// below those that the kernel hands out, so no other test takes it once it is closed.
func occupy(t testing.TB) net.Listener {
	t.Helper()
	for range 100 {
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(16000+rand.IntN(4000))); err == nil {
			t.Cleanup(func() { listener.Close() })
			return listener
		}
	}
	t.Fatal("no free port")
	return nil
}
