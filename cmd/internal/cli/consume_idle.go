package cli

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// isPermanentJoinError reports whether joining the group again would fail in the same way.
func isPermanentJoinError(err error) bool {
	return hasErrorCode(err, kerr.InconsistentGroupProtocol, kerr.InvalidGroupID, kerr.InvalidSessionTimeout,
		kerr.GroupMaxSizeReached)
}

// discover starts to follow the partitions that have been added, and fails if a topic is gone.
func (c *consumeRun) discover(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	ids, err := c.chosenPartitions(ctx)
	if ExitCode(err) == exitNotFound {
		return err
	}
	added := make(map[partitionID]offsetRange)
	// After any other error ids is empty. That is no reason to stop, since the cluster may come back.
	for _, id := range ids {
		if _, known := c.unread[id]; !known && c.group == "" {
			added[id], c.unread[id] = offsetRange{}, offsetRange{}
		}
	}
	if len(added) > 0 {
		c.reader.AddConsumePartitions(startsOf(added))
	}
	return nil
}

// skipInvisible advances past offsets that yield no record, because they were aborted, compacted away or
// deleted by retention. It reports whether any partition advanced.
//
// The client skips those offsets too, but does not tell us. If a partition's range ends with them, we
// would never see that its end is reached.
func (c *consumeRun) skipInvisible(ctx context.Context) (advanced bool) {
	ctx, cancel := c.withShortTimeout(ctx)
	defer cancel()
	// A partition whose offsets we do not get now is tried again after the next empty poll.
	ranges, _ := c.offsetRanges(ctx, sortedIDs(c.unread), readUncommitted)
	for id := range ranges {
		from := c.unread[id].start
		next := ranges[id].start
		if next <= from {
			next = c.nextVisible(ctx, id, from)
		}
		if next > from {
			c.advance(id, next)
			advanced = true
		}
	}
	return advanced
}

// nextVisible fetches once at from. It returns the offset of the first record or marker that it gets, or
// the offset after the fetched batches if they have none. After an error it returns from.
func (c *consumeRun) nextVisible(ctx context.Context, id partitionID, from int64) int64 {
	fetched, err := c.fetchOnce(ctx, id, from)
	if err != nil {
		return from
	}
	read, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		KeepControlRecords: true, Offset: from, IsolationLevel: c.isolation().forClient(),
		Topic: id.topic, Partition: id.partition,
	}, fetched, kgo.DefaultDecompressor(), nil)
	switch {
	case read.Err != nil:
		return from
	case len(read.Records) > 0:
		return read.Records[0].Offset
	}
	return next
}

func (c *consumeRun) fetchOnce(ctx context.Context, id partitionID, from int64) (*kmsg.FetchResponseTopicPartition, error) {
	topic, err := c.topic(ctx, id.topic)
	if err != nil {
		return nil, err
	}
	req, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = id.partition, from, 1<<20
	req.ReplicaID = -1
	req.Topics = []kmsg.FetchRequestTopic{
		{Topic: id.topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	req.IsolationLevel = int8(c.isolation())
	resp, err := req.RequestWith(ctx, c.client.Broker(int(topic.Partitions[id.partition].Leader)))
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, errors.New("the reply lacks the partition")
	}
	return &resp.Topics[0].Partitions[0], nil
}
