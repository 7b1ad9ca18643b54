package transaction

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator"
)

// A Partition identifies a partition by its topic's name and its index.
type Partition struct {
	Topic string
	Index int32
}

var errUnanswered = errors.New("the answer leaves the partition out")

// outcome returns the error for p, given the error codes of a reply and the error of the whole request.
func outcome(codes map[Partition]int16, p Partition, err error) error {
	switch code, answered := codes[p]; {
	case err != nil:
		return err
	case !answered:
		return errUnanswered
	default:
		return kerr.ErrorForCode(code)
	}
}

// byTopic lists partitions as a request does, with one entry for each run of the same topic.
func byTopic[T kmsg.WriteTxnMarkersRequestMarkerTopic | kmsg.AddPartitionsToTxnRequestTransactionTopic](
	partitions []Partition,
) []T {
	var topics []T
	var run coordinator.TransactionTopic
	for i, p := range partitions {
		run.Topic, run.Partitions = p.Topic, append(run.Partitions, p.Index)
		if i+1 == len(partitions) || partitions[i+1].Topic != p.Topic {
			topics, run.Partitions = append(topics, T(run)), nil
		}
	}
	return topics
}
