package protocol

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAHeaderFromFranzGoIsRead(t *testing.T) {
	req := kmsg.NewPtrMetadataRequest()
	req.Version = 12
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("me")).AppendRequest(nil, req, 7)

	h, rest, err := ParseHeader(frame[SizeLength:])
	if err != nil || h.Key != 3 || h.Version != 12 || h.CorrelationID != 7 || string(h.ClientID) != "me" {
		t.Fatalf("got %+v, %v", h, err)
	}
	if body, err := SkipTags(rest); err != nil || !bytes.Equal(body, req.AppendTo(nil)) {
		t.Fatalf("the body is %x, %v", body, err)
	}
	ours := req.AppendTo(AppendRequestHeader(nil, h, Flexible))
	SetSize(ours, len(ours))
	if !bytes.Equal(ours, frame) {
		t.Fatalf("we frame it as %x, franz-go as %x", ours, frame)
	}
}

func TestOnlyApiVersionsKeepsTheOldResponseHeader(t *testing.T) {
	for key, want := range map[kmsg.Key]int{kmsg.ApiVersions: 8, kmsg.Metadata: 9} {
		if got := AppendResponseHeader(nil, Header{Key: key.Int16()}, Flexible); len(got) != want {
			t.Errorf("%s: a header of %d bytes, want %d", key.Name(), len(got), want)
		}
	}
}

func TestAResponseToAnotherRequestIsRefused(t *testing.T) {
	frame := append(AppendResponseHeader(nil, Header{CorrelationID: 1}, Flexible), 42)[SizeLength:]
	if body, err := ParseResponse(frame, Header{CorrelationID: 1}, Flexible); err != nil || !bytes.Equal(body, []byte{42}) {
		t.Fatalf("got %x, %v", body, err)
	}
	if _, err := ParseResponse(frame, Header{CorrelationID: 2}, Flexible); !errors.Is(err, ErrMalformed) {
		t.Fatalf("got %v", err)
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add(AppendRequestHeader(nil, Header{Key: 3, ClientID: []byte("me")}, Flexible)[SizeLength:])
	f.Add([]byte{0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0f}) // 2^32-1 tags
	f.Fuzz(func(t *testing.T, frame []byte) {
		h, rest, err := ParseHeader(frame)
		if err == nil && len(rest) != len(frame)-10-len(h.ClientID) {
			t.Fatalf("%d bytes follow a header with a client id of %d in %d", len(rest), len(h.ClientID), len(frame))
		}
		if body, err := SkipTags(rest); err == nil && (len(body) >= len(rest) || !bytes.HasSuffix(rest, body)) {
			t.Fatalf("%x does not follow tags in %x", body, rest)
		}
		if body, err := ParseResponse(frame, Header{}, Flexible); err == nil && !bytes.HasSuffix(frame, body) {
			t.Fatalf("%x is not the end of %x", body, frame)
		}
	})
}
