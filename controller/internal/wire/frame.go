// Package wire carries Ottla's own calls between nodes: Raft messages, metadata fetches, and the brokers'
// calls to the active controller. Kafka uses public APIs for these, such as Vote, BrokerHeartbeat and
// AlterPartition. Ottla's calls all travel inside one private API key.
//
// A [Method] names a call and its types. The sender uses [Method.Call] with a [Pool] of connections, and
// the receiver registers a handler in a [Mux]. A call may be delivered more than once, so every handler
// must tolerate repeats. [Pool.Probe] tests whether a node is alive.
//
// # Format
//
// A request is a version byte, a byte that names the method, and the argument. A reply is a version byte,
// and then either a zero and the result, or a one and an error.
//
// A node sends requests in the version of the cluster's format level, and answers each request in the
// version in which it came. So two nodes still understand each other while only one of them knows that
// the level has risen.
//
// # Adding a field
//
// Arguments and results are structs, written as JSON objects. Those that carry Raft's bytes are protobuf
// from version 2 on. Both encodings skip unknown fields and leave missing ones zero. So to add a field,
// add it to the struct, and let its zero value mean the old behaviour. If a receiver that skips the field
// would act wrongly, set it only at a format level at which every node knows it. Never rename a field or
// change its type.
package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/refusal"
)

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
	KindAlterPartition
	KindResign
	KindProducerIDs
	KindAdmin
	KindLeave
	KindBalance
	KindReinstate
	KindUndelete
	KindPurge
	KindConfirmRemovals
	KindShutDown
)

// A refusalBody is a [refusal.Error] on the wire.
type refusalBody struct {
	Code    int16
	Message string
}

// A Method ties a Kind to the types of its argument and result.
type Method[Request, Reply any] Kind

// Call calls the method on the node at address. If that node refuses, the error is a [refusal.Error];
// after any other error the call may or may not have taken effect.
func (m Method[Request, Reply]) Call(
	ctx context.Context, pool *Pool, address string, request Request,
) (reply Reply, err error) {
	v := pool.version()
	frame, err := m.send(ctx, pool, address, v, request)
	if err == nil && v > version1 && len(frame) > 0 && version(frame[0]) == version1 {
		// The node answered in version 1, so its release is too old for the cluster's level. Raft's
		// messages must still reach it: when it applies the entry that raised the level, it stops and
		// says why.
		frame, err = m.send(ctx, pool, address, version1, request)
	}
	if err != nil {
		return reply, err
	}
	err = decodeReply(frame, &reply)
	return reply, err
}

func (m Method[Request, Reply]) send(
	ctx context.Context, pool *Pool, address string, v version, request Request,
) ([]byte, error) {
	frame, err := encode(v, byte(m), &request)
	if err != nil {
		return nil, err
	}
	return pool.call(ctx, address, frame)
}

// Handle makes mux answer the method with handler.
func (m Method[Request, Reply]) Handle(
	mux Mux, handler func(context.Context, Request) (Reply, error),
) {
	mux[Kind(m)] = func(ctx context.Context, v version, body []byte) ([]byte, error) {
		var request Request
		if err := decode(v, body, &request); err != nil {
			return nil, fmt.Errorf("malformed peer request of kind %d: %w", m, err)
		}
		reply, err := handler(ctx, request)
		if err != nil {
			return encodeError(v, err)
		}
		return encode(v, replyResult, &reply)
	}
}

// A Mux holds a node's handlers. It must not change once it serves.
type Mux map[Kind]func(ctx context.Context, v version, body []byte) ([]byte, error)

// Serve answers one request. An error means that the request was malformed, and the caller should close
// the connection.
func (mux Mux) Serve(ctx context.Context, request []byte) ([]byte, error) {
	if len(request) < headerBytes {
		return nil, errors.New("malformed peer request: it has no header")
	}
	v := version(request[0])
	if err := v.check(); err != nil {
		return encodeError(version1, err)
	}
	handler, ok := mux[Kind(request[1])]
	if !ok {
		return encodeError(v, refusal.New(kerr.UnsupportedVersion,
			"this node does not know peer requests of kind %d; upgrade it", request[1]))
	}
	return handler(ctx, v, request[headerBytes:])
}

func encodeError(v version, err error) ([]byte, error) {
	return encode(v, replyError, &refusalBody{Code: refusal.Code(err), Message: err.Error()})
}

func decodeReply[Reply any](frame []byte, reply *Reply) error {
	if len(frame) < headerBytes {
		return errors.New("malformed peer reply: it has no header")
	}
	v, body := version(frame[0]), frame[headerBytes:]
	if err := v.check(); err != nil {
		return err
	}
	if frame[1] == replyResult {
		return decode(v, body, reply)
	}
	var refused refusalBody
	if err := decode(v, body, &refused); err != nil {
		return fmt.Errorf("malformed peer reply: %w", err)
	}
	return refusal.New(cmp.Or(kerr.TypedErrorForCode(refused.Code), kerr.UnknownServerError),
		"%s", refused.Message)
}
