// Package wire carries calls between controllers and brokers.
//
// A request is a version byte, a byte that names the method, and the argument as JSON. A reply is
// a version byte, a zero and the result as JSON, or a version byte, a one and an [Error] as JSON.
// Unknown fields are ignored, so a release may add a field that older ones can do without. Any
// other change takes a new version, which a node may send only once the cluster's format level
// says that every node reads it.
package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

const version = 1

const (
	replyResult = 0
	replyError  = 1
)

// A Kind names a method on the wire.
type Kind byte

// These numbers are part of the format.
const (
	KindRaft Kind = iota + 1
	KindFetch
	KindRegisterBroker
	KindRegisterController
	KindHeartbeat
	KindChangeISR
	KindResign
	KindProducerIDs
	KindAdmin
	KindLeave
	KindBalance
	KindReinstate
)

// An Error is a refusal by the node that was called. It matches Kafka's error of the same code.
type Error struct {
	Code    int16
	Message string
}

// Refuse returns an Error with the code of kind.
func Refuse(kind *kerr.Error, format string, args ...any) error {
	return &Error{Code: kind.Code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return kerr.ErrorForCode(e.Code) }

// Code returns the Kafka error code that err carries.
func Code(err error) int16 {
	var known *kerr.Error
	switch {
	case err == nil:
		return 0
	case errors.As(err, &known):
		return known.Code
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return kerr.RequestTimedOut.Code
	}
	return kerr.UnknownServerError.Code
}

// A Method ties a Kind to the types of its argument and result.
type Method[Request, Reply any] Kind

// Call calls the method on the node at address. If that node refuses, the error is an [Error];
// after any other error the call may or may not have taken effect.
func (m Method[Request, Reply]) Call(
	ctx context.Context, pool *Pool, address string, request Request,
) (reply Reply, err error) {
	frame, err := encode(byte(m), request)
	if err != nil {
		return reply, err
	}
	if frame, err = pool.call(ctx, address, frame); err != nil {
		return reply, err
	}
	err = decodeReply(frame, &reply)
	return reply, err
}

// Handle makes mux answer the method with handler.
func (m Method[Request, Reply]) Handle(
	mux Mux, handler func(context.Context, Request) (Reply, error),
) {
	mux[Kind(m)] = func(ctx context.Context, body []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("malformed peer request of kind %d: %w", m, err)
		}
		reply, err := handler(ctx, request)
		if err != nil {
			return encodeError(err)
		}
		return encode(replyResult, reply)
	}
}

// A Mux holds a node's handlers. It must not change once it serves.
type Mux map[Kind]func(ctx context.Context, body []byte) ([]byte, error)

// Serve answers one request. An error means that it was malformed, and costs the connection.
func (mux Mux) Serve(ctx context.Context, request []byte) ([]byte, error) {
	if len(request) < 2 {
		return nil, errors.New("malformed peer request: it has no header")
	}
	if request[0] != version {
		return encodeError(versionError(request[0]))
	}
	handler, ok := mux[Kind(request[1])]
	if !ok {
		return encodeError(Refuse(kerr.UnsupportedVersion,
			"this node does not know peer requests of kind %d; upgrade it", request[1]))
	}
	return handler(ctx, request[2:])
}

func versionError(got byte) error {
	return Refuse(kerr.UnsupportedVersion,
		"a peer message has version %d where %d is expected; upgrade the older node", got, version)
}

func encode[Body any](tag byte, body Body) ([]byte, error) {
	text, err := json.Marshal(body)
	return append([]byte{version, tag}, text...), err
}

func encodeError(err error) ([]byte, error) {
	return encode(replyError, Error{Code: Code(err), Message: err.Error()})
}

func decodeReply[Reply any](frame []byte, reply *Reply) error {
	switch {
	case len(frame) < 2:
		return errors.New("malformed peer reply: it has no header")
	case frame[0] != version:
		return versionError(frame[0])
	case frame[1] == replyResult:
		return json.Unmarshal(frame[2:], reply)
	}
	var refusal Error
	if err := json.Unmarshal(frame[2:], &refusal); err != nil {
		return fmt.Errorf("malformed peer reply: %w", err)
	}
	return &refusal
}
