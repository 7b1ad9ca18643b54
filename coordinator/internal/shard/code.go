package shard

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Code is the error code that a coordinator's client sees for err. The codes that a producer
// would get from the log are fatal to a group member, so they become ones that it retries.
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
