package wire

import (
	"encoding"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// A version is the first byte of a frame, and says how its body is encoded.
type version byte

const (
	// version1 is used at format level 1. Every body is JSON.
	version1 version = 1
	// version2 is used at format level 2. A [Protobuf] body is protobuf, and any other is a JSON object.
	version2 version = 2
)

// headerBytes is the size of the version byte and the byte that names the method or the outcome.
const headerBytes = 2

// A Protobuf is a body that is sent as protobuf from version 2 on. It is for bodies that hold much binary
// data, which JSON would make a third larger.
type Protobuf interface {
	encoding.BinaryAppender
	encoding.BinaryUnmarshaler
}

// A Bare is a body that version 1 sends as one of its fields alone, without a JSON object around it.
type Bare interface {
	// BareField returns a pointer to that field.
	BareField() any
}

// RaiseLevel tells the pool of a format level that the cluster has committed.
func (p *Pool) RaiseLevel(level format.Level) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.level = max(p.level, level)
}

// version returns the version in which to send requests.
func (p *Pool) version() version {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.level < format.Level2 {
		return version1
	}
	return version2
}

func (v version) check() error {
	if v == version1 || v == version2 {
		return nil
	}
	return refusal.New(kerr.UnsupportedVersion,
		"a peer message has version %d, and this release reads %d to %d; upgrade the older node",
		v, version1, version2)
}

func encode[Body any](v version, tag byte, body *Body) ([]byte, error) {
	header := []byte{byte(v), tag}
	if message, ok := any(body).(Protobuf); ok && v >= version2 {
		return message.AppendBinary(header)
	}
	text, err := json.Marshal(jsonValue(v, body))
	return append(header, text...), err
}

func decode[Body any](v version, data []byte, body *Body) error {
	if message, ok := any(body).(Protobuf); ok && v >= version2 {
		return message.UnmarshalBinary(data)
	}
	return json.Unmarshal(data, jsonValue(v, body))
}

func jsonValue[Body any](v version, body *Body) any {
	if bare, ok := any(body).(Bare); ok && v == version1 {
		return bare.BareField()
	}
	return body
}
