// Package protocol holds the parts of Kafka's wire format that kmsg leaves to a server: request
// and response headers, a Produce decoder that does not allocate, and a Fetch encoder that leaves
// record bytes in their files. [Client] is the other end, for those who cannot use a client library.
//
// This package is exported for the broker's use and may change in any release.
package protocol

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SizeLength is the length of the prefix that gives a frame's size.
const SizeLength = 4

// ProbeSize is the size to which a node pads the ApiVersions request that only asks whether another
// is alive. A TLS listener sees no more of it than that, and then knows not to log it as a mistake.
const ProbeSize = 333

// TLSAlert is how a TLS listener answers plain text. Clients know it, and tell their users.
const TLSAlert = "\x15\x03\x03\x00\x02\x02\x0a"

// ErrMalformed reports bytes that do not follow the layout of their API and version.
var ErrMalformed = errors.New("the message is cut short or malformed")

// A Header opens every request.
type Header struct {
	Key           int16
	Version       int16
	CorrelationID int32
	ClientID      []byte // points into the frame
}

// ParseHeader splits a request frame, without its size, into the header and the rest. In a
// flexible version the rest starts with the header's tags: see [SkipTags].
func ParseHeader(frame []byte) (Header, []byte, error) {
	r := kbin.Reader{Src: frame}
	h := Header{Key: r.Int16(), Version: r.Int16(), CorrelationID: r.Int32()}
	if length := r.Int16(); length > 0 {
		h.ClientID = r.Span(int(length))
	}
	if !r.Ok() {
		return Header{}, nil, ErrMalformed
	}
	return h, r.Src, nil
}

// SkipTags returns what follows the tagged fields at the start of data.
func SkipTags(data []byte) ([]byte, error) {
	r := kbin.Reader{Src: data}
	skipTags(&r)
	if !r.Ok() {
		return nil, ErrMalformed
	}
	return r.Src, nil
}

func skipTags(r *kbin.Reader) {
	for count := r.Uvarint(); count > 0 && r.Ok(); count-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}

// AppendRequestHeader starts a request frame, whose size [SetSize] fills in later.
func AppendRequestHeader(dst []byte, h Header, flexible bool) []byte {
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt16(dst, h.Key)
	dst = kbin.AppendInt16(dst, h.Version)
	dst = kbin.AppendInt32(dst, h.CorrelationID)
	dst = kbin.AppendInt16(dst, int16(len(h.ClientID)))
	dst = append(dst, h.ClientID...)
	if flexible {
		dst = append(dst, 0)
	}
	return dst
}

// AppendResponseHeader starts the frame that answers h, whose size [SetSize] fills in later.
func AppendResponseHeader(dst []byte, h Header, flexible bool) []byte {
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt32(dst, h.CorrelationID)
	if responseHasTags(h.Key, flexible) {
		dst = append(dst, 0)
	}
	return dst
}

// ParseResponse returns the body of a response frame, without its size, that must answer h.
func ParseResponse(frame []byte, h Header, flexible bool) ([]byte, error) {
	r := kbin.Reader{Src: frame}
	correlationID := r.Int32()
	if responseHasTags(h.Key, flexible) {
		skipTags(&r)
	}
	if !r.Ok() || correlationID != h.CorrelationID {
		return nil, ErrMalformed
	}
	return r.Src, nil
}

// An ApiVersions response keeps the old header, since its reader may not know the version yet.
func responseHasTags(key int16, flexible bool) bool {
	return flexible && key != kmsg.ApiVersions.Int16()
}

// SetSize fills in the size of the frame that starts at frame[0] and, with its prefix, is length
// bytes long on the wire.
func SetSize(frame []byte, length int) {
	binary.BigEndian.PutUint32(frame, uint32(length-SizeLength))
}

// Size reads a frame's size prefix. A hostile one may be negative.
func Size(prefix []byte) int {
	return int(int32(binary.BigEndian.Uint32(prefix)))
}
