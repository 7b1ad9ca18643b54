package cli

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// isLasting reports whether joining a group again would be refused in the same way.
func isLasting(err error) bool {
	return refusedAs(err, kerr.InconsistentGroupProtocol, kerr.InvalidGroupID, kerr.InvalidSessionTimeout,
		kerr.GroupMaxSizeReached)
}

// discover starts to follow the partitions that have been added, and fails if a topic is gone.
func (c *consumption) discover(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	ids, err := c.chosenPartitions(ctx)
	if ExitCode(err) == exitNotFound {
		return err
	}
	added := make(map[partitionID]span)
	for _, id := range ids { // none after an error: the cluster may come back
		if _, known := c.unread[id]; !known && c.group == "" {
			added[id], c.unread[id] = span{}, span{}
		}
	}
	if len(added) > 0 {
		c.reader.AddConsumePartitions(startsOf(added))
	}
	return nil
}

// skipInvisible passes over offsets that yield no record: aborted, compacted or expired ones. The
// client does so too, but in silence, so we would wait for ever where a partition ends with them.
// It reports whether it got any further.
func (c *consumption) skipInvisible(ctx context.Context) (advanced bool) {
	ctx, cancel := c.briefly(ctx)
	defer cancel()
	held, _ := c.spans(ctx, sortedIDs(c.unread), false) // the others wait for the next time
	for id := range held {
		from := c.unread[id].start
		next := held[id].start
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

// nextVisible returns an offset before which, from the given one on, there is no record.
func (c *consumption) nextVisible(ctx context.Context, id partitionID, from int64) int64 {
	fetched, err := c.fetchOnce(ctx, id, from)
	if err != nil {
		return from
	}
	read, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		KeepControlRecords: true, Offset: from, IsolationLevel: c.isolation(), Topic: id.topic, Partition: id.partition,
	}, fetched, kgo.DefaultDecompressor(), nil)
	switch {
	case read.Err != nil:
		return from
	case len(read.Records) > 0:
		return read.Records[0].Offset
	}
	return next
}

func (c *consumption) fetchOnce(ctx context.Context, id partitionID, from int64) (*kmsg.FetchResponseTopicPartition, error) {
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
	if c.readCommitted {
		req.IsolationLevel = 1
	}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(topic.Partitions[id.partition].Leader)))
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, errors.New("the reply lacks the partition")
	}
	return &resp.Topics[0].Partitions[0], nil
}
