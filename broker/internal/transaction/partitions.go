package transaction

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator"
)

// A Partition is a partition by its topic's name.
type Partition struct {
	Topic string
	Index int32
}

var errUnanswered = errors.New("the answer leaves the partition out")

// outcome is what became of p in a request that ended with err.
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
