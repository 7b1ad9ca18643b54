package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/errcode"
)

// errNotServing closes the connection of a request that the node can no longer serve.
var errNotServing = errors.New("the node is stopping, or its metadata is stale")

// code picks the number that a client sees for err, which may be nil.
func (c *call) code(err error) int16 {
	if err == nil {
		return 0
	}
	return errcode.Of(err, c.Logger).Code
}

// forOldClient replaces KAFKA_STORAGE_ERROR for a version that predates it, by an error that also
// makes the client look for another leader.
func forOldClient(code int16, knowsStorageError bool) int16 {
	if code == kerr.KafkaStorageError.Code && !knowsStorageError {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
