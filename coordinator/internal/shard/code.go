package shard

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Code returns the error code that a coordinator's client gets for err. The log's errors are meant for
// producers, and would be fatal to a group member. They are translated to COORDINATOR_NOT_AVAILABLE or
// NOT_COORDINATOR, which clients retry. As in Kafka, a batch that is too large gives
// UNKNOWN_SERVER_ERROR.
func Code(err error) int16 {
	var known *kerr.Error
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return kerr.CoordinatorNotAvailable.Code
	case !errors.As(err, &known):
		return kerr.NotCoordinator.Code // the partition cannot be read or written here
	}
	switch known {
	case kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.RequestTimedOut,
		kerr.UnknownTopicOrPartition:
		return kerr.CoordinatorNotAvailable.Code
	case kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch, kerr.KafkaStorageError:
		return kerr.NotCoordinator.Code
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return kerr.UnknownServerError.Code
	}
	return known.Code
}
