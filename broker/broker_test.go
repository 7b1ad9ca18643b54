package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker"
)

func Example() {
	dir, err := os.MkdirTemp("", "ottla")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()
	b, err := broker.Start(ctx, broker.Options{Settings: map[string]string{
		"listeners":            "PLAINTEXT://127.0.0.1:0",
		"log.dirs":             dir,
		"ottla.metrics.listen": "off",
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	record, err := client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).First()
	fmt.Println(record.Offset, err)
	// Output: 0 <nil>
}

func TestRecordsSurviveACloseAndAStart(t *testing.T) {
	opts := options(t, nil)
	first := start(t, opts)
	produce(t, connect(t, first.Addr(), kgo.AllowAutoTopicCreation()), "t", "a", "b")
	check(t, first.Close())
	<-first.Done()

	second := start(t, opts)
	produce(t, connect(t, second.Addr()), "t", "c")
	if got := consume(t, second.Addr(), "t", 3); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Fatalf("got %q", got)
	}
}

func TestEachListenerAdvertisesItsOwnAddress(t *testing.T) {
	outside := occupy(t)
	outside.Close()
	b := start(t, options(t, map[string]string{
		"listeners":                      "INSIDE://127.0.0.1:0,OUTSIDE://" + outside.Addr().String(),
		"advertised.listeners":           "INSIDE://127.0.0.1:0,OUTSIDE://kafka.example:1234",
		"listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
		"inter.broker.listener.name":     "INSIDE",
	}))
	for address, want := range map[string]string{b.Addr(): b.Addr(), outside.Addr().String(): "kafka.example:1234"} {
		conn := dial(t, address)
		var resp kmsg.MetadataResponse
		check(t, resp.ReadFrom(must(conn.Receive(must(conn.Send(kmsg.NewPtrMetadataRequest()))))))
		if got := net.JoinHostPort(resp.Brokers[0].Host, fmt.Sprint(resp.Brokers[0].Port)); got != want {
			t.Errorf("%s advertises %s, want %s", address, got, want)
		}
	}
}

func TestAFailedStartNamesTheCauseAndHoldsNothing(t *testing.T) {
	busy, dir := occupy(t), filepath.Join(t.TempDir(), "data")
	for setting, value := range map[string]string{
		"listeners": "PLAINTEXT://" + busy.Addr().String(), "ottla.metrics.listen": busy.Addr().String(),
		"num.partitions": "many",
	} {
		_, err := broker.Start(within(t), options(t, map[string]string{"log.dirs": dir, setting: value}))
		if err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("%s=%s gave %v", setting, value, err)
		}
	}
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the data directory was touched: %v", err)
	}

	opts := options(t, map[string]string{"log.dirs": dir})
	start(t, opts)
	if _, err := broker.Start(within(t), opts); err == nil || !strings.Contains(err.Error(), dir) {
		t.Fatalf("a second broker on the directory gave %v", err)
	}
}

func TestAClientListenerDoesNotCarryControllerCalls(t *testing.T) {
	if _, err := dial(t, start(t, options(t, nil)).Addr()).Call(within(t), []byte{1}); err == nil {
		t.Fatal("the call was answered")
	}
}
