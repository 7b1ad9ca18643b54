// Package protocol holds the parts of Kafka's wire format that franz-go's kmsg package lacks, or that are
// too slow there for a broker. All other requests and responses are encoded by kmsg. Record batches are
// in package record.
//
// The broker uses it for each request in this order:
//
//  1. [Size] and [ParseHeader] read the frame's size and the request header (header.go).
//  2. [Layout.Count] checks a long body against the limits, before anything is allocated for it
//     (layout.go).
//  3. [Produce.Decode] decodes a Produce request without allocating (produce.go).
//  4. [AppendResponseHeader] starts the response, and [AppendFetchResponse] encodes that of a Fetch,
//     whose records can stay in their files (fetch.go).
//
// [Client] is a minimal client for one connection, which nodes and the command line use where a client
// library does not fit. keys.go lists Ottla's private APIs, whose request and reply types are in this
// package too.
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

// ProbeSize is the frame size of a probe, which is an ApiVersions request that only tests whether a node
// is alive. Probes are sent in plain text, even to a TLS listener. That recognises one by its size, and
// does not log it as a misconfigured client.
const ProbeSize = 333

// TLSAlert is the fatal TLS alert with which a TLS listener answers plain text. Clients recognise it, and
// tell their users.
const TLSAlert = "\x15\x03\x03\x00\x02\x02\x0a"

// Values for the flexible parameter of the functions that write and read headers. A flexible version
// of an API has compact lengths and tagged fields, in its header too (KIP-482).
const (
	Flexible    = true
	NotFlexible = false
)

// ErrMalformed reports bytes that do not follow the layout of their API and version.
var ErrMalformed = errors.New("the message is cut short or malformed")

// A Header is the header of a request.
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
	length := r.Int16()
	if length > 0 {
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

// ParseResponse takes a response frame without its size prefix, and returns its body. It fails unless the
// frame has h's correlation id.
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

// responseHasTags reports whether a response header has tagged fields. That of ApiVersions never does,
// since the client may not know yet which versions the broker serves.
func responseHasTags(key int16, flexible bool) bool {
	return flexible && key != kmsg.ApiVersions.Int16()
}

// SetSize fills in the size of the frame that starts at frame[0] and, with its prefix, is length
// bytes long on the wire.
func SetSize(frame []byte, length int) {
	binary.BigEndian.PutUint32(frame, uint32(length-SizeLength))
}

// Size reads a frame's size prefix. The caller must check the result, which may be negative.
func Size(prefix []byte) int {
	return int(int32(binary.BigEndian.Uint32(prefix)))
}
