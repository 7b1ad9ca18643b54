package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/errcode"
)

// errNotServing closes the connection of a request that the node can no longer serve.
var errNotServing = errors.New("the node is stopping, or its metadata is stale")

// code returns the Kafka error code for err, or 0 if err is nil.
func (c *call) code(err error) int16 {
	if err == nil {
		return 0
	}
	return errcode.Of(err, c.Logger).Code
}

// translateStorageError replaces KAFKA_STORAGE_ERROR by NOT_LEADER_OR_FOLLOWER for a request version that
// predates it. Both make the client refresh its metadata and retry.
func translateStorageError(code int16, knowsStorageError bool) int16 {
	if code == kerr.KafkaStorageError.Code && !knowsStorageError {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
