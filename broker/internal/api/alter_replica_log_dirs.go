package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

// alterReplicaLogDirs serves key 34. It answers once the moves have begun, and DescribeLogDirs shows
// their progress. If the request names several directories for one partition, the last one is used.
func (b *BrokerHandler) alterReplicaLogDirs(c *call, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	var partitions []topicPartition
	dirs := make(map[topicPartition]string)
	for _, dir := range req.Dirs {
		for _, topic := range dir.Topics {
			for _, index := range topic.Partitions {
				key := topicPartition{topic.Topic, index}
				if _, again := dirs[key]; !again {
					partitions = append(partitions, key)
				}
				dirs[key] = dir.Dir
			}
		}
	}
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	topicIndex := make(map[string]int)
	for _, key := range partitions {
		if _, ok := topicIndex[key.topic]; !ok {
			topicIndex[key.topic] = len(resp.Topics)
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: key.topic})
		}
		topic := &resp.Topics[topicIndex[key.topic]]
		topic.Partitions = append(topic.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{
			Partition: key.partition, ErrorCode: c.code(b.moveReplica(key, dirs[key])),
		})
	}
	return resp
}

func (b *BrokerHandler) moveReplica(key topicPartition, dir string) error {
	if err := b.Logs.CheckDir(dir); errors.Is(err, store.ErrUnknownDir) {
		return kerr.LogDirNotFound
	} else if err != nil {
		return err
	}
	topic := b.image().Topic(key.topic)
	_, replicaErr := b.Replicas.Partition(topic, key.partition)
	if errors.Is(replicaErr, kerr.UnknownTopicOrPartition) {
		return replicaErr
	}
	id := log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: key.partition}
	err := b.Logs.Move(id, dir, func() int64 { return b.Metadata.Config().LogDirMoveRate })
	if err == nil && replicaErr != nil {
		// The replica is not on this broker. The directory has been remembered, and will be used if a
		// reassignment brings the replica here.
		return kerr.ReplicaNotAvailable
	}
	return err
}

func refuseMoves(req *kmsg.AlterReplicaLogDirsRequest, cause *kerr.Error) kmsg.Response {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
				func(partition int32) kmsg.AlterReplicaLogDirsResponseTopicPartition {
					return kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: partition, ErrorCode: cause.Code}
				})})
		}
	}
	return resp
}
