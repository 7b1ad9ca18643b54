package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestSeedsGetTheDefaultPortOrAreRefused(t *testing.T) {
	seeds, err := parseSeeds("a, b:1,[::1],[::1]:2")
	if got := strings.Join(seeds, " "); err != nil || got != "a:9092 b:1 [::1]:9092 [::1]:2" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"a,", ":9092", "a:", "a:x", "a:65536", "PLAINTEXT://a:1", "http://a", "::1"} {
		if _, err := parseSeeds(bad); ExitCode(err) != exitUsage {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

// These cases need names and machines that a test does not have, so nothing here connects.
func TestAdviceForNamesThatOnlyWorkOnTheBrokersSide(t *testing.T) {
	seed := probeResult{address: "kafka.example:9092", remote: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}}
	unresolved := new(resolvedTarget).diagnose(t.Context(), "kafka:9092", stepResolve, errors.New("no such host"))
	refused := &probeFailure{step: stepConnect, problem: "refused"}
	for _, c := range []struct {
		host            string
		found           *probeFailure
		status, problem string
	}{
		{"kafka", unresolved, "failed", "does not resolve"},
		{"localhost", refused, "failed", "its own machine"},
		{"127.0.0.1", nil, "warning", "its own machine"},
	} {
		got := checkAdvertised(probeResult{address: c.host + ":9092", failure: c.found},
			kmsg.MetadataResponseBroker{NodeID: 1, Host: c.host}, seed, 1)
		if got.Status != c.status || !strings.Contains(got.Problem, c.problem) ||
			!strings.Contains(got.Fix, "replace "+c.host+":9092 with kafka.example:9092") {
			t.Errorf("%s: %+v", c.host, got)
		}
	}
}

func FuzzArgumentsAndInput(f *testing.F) {
	for _, seed := range []string{"end", "-3", "7d", "106752d", "1h2m", "2026-03-01T09:30", "a:0,1", "[::1]:2,b", `{"value":null}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		now := time.Unix(1<<30, 0)
		if p, err := parseOffsetSpec(given, now); err == nil && (p.offset < 0 || strings.HasSuffix(given, "d") && p.time.After(now)) {
			t.Errorf("the position is %+v", p)
		}
		if topic, _, err := parseTopicPartitions(given); err == nil && topic == "" {
			t.Error("the topic is empty")
		}
		seeds, _ := parseSeeds(given)
		for _, seed := range seeds {
			if _, _, err := net.SplitHostPort(seed); err != nil {
				t.Error(err)
			}
		}
		if _, err := decodeRecord([]byte(given)); err == nil && !json.Valid([]byte(given)) {
			t.Error("took what is not JSON")
		}
	})
}

func FuzzOutputIsPrintableAndJSONLosesNothing(f *testing.F) {
	f.Add([]byte("é\x00\x7f\u009b\u202e\U000e0001\ufffd"), []byte("\xff\n"))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		line, err := encodeRecord(&kgo.Record{Key: key, Value: value, Headers: []kgo.RecordHeader{{Key: string(value), Value: key}}})
		if err != nil {
			t.Fatal(err)
		}
		for _, shown := range []string{string(line[:len(line)-1]), printable(string(key)), printable(string(value))} {
			if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%q is not printable", shown)
			}
		}
		r, err := decodeRecord(line)
		if err != nil || !bytes.Equal(r.Key, key) || !bytes.Equal(r.Value, value) || r.Headers[0].Key != string(value) {
			t.Errorf("%s came back as %+v, %v", line, r, err)
		}
	})
}
