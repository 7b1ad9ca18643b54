package state

import (
	"strconv"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A topicShape is what a topic is created with unless its creator says otherwise.
type topicShape struct {
	partitions int32
	factor     int16 // 0 leaves it to the size of the cluster
	settings   map[string]string
}

// coordinatorTopic returns the shape of a topic that coordinators keep their state in.
func (d *draft) coordinatorTopic(name string) (topicShape, bool) {
	compacted := func(compression string, segmentBytes int64) map[string]string {
		return map[string]string{
			"cleanup.policy":   "compact",
			"compression.type": compression,
			"segment.bytes":    strconv.FormatInt(segmentBytes, 10),
			uncleanSetting:     "false",
		}
	}
	switch cfg := d.Config; name {
	case metadata.OffsetsTopic:
		settings := compacted("producer", cfg.OffsetsTopicSegmentBytes)
		return topicShape{cfg.OffsetsTopicNumPartitions, cfg.OffsetsTopicReplicationFactor, settings}, true
	case metadata.TransactionsTopic:
		txn := cfg.Transactions
		settings := compacted("uncompressed", txn.TopicSegmentBytes)
		if txn.TopicMinISR > 0 {
			settings[minISRSetting] = strconv.Itoa(txn.TopicMinISR)
		}
		return topicShape{txn.TopicPartitions, txn.TopicReplicationFactor, settings}, true
	}
	return topicShape{}, false
}
