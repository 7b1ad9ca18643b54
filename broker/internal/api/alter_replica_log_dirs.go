package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

// alterReplicaLogDirs serves key 34. It answers once the moves have begun; DescribeLogDirs shows
// how far they are. Of several directories for one partition the last counts.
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
	places := make(map[string]int)
	for _, key := range partitions {
		if _, ok := places[key.topic]; !ok {
			places[key.topic] = len(resp.Topics)
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: key.topic})
		}
		topic := &resp.Topics[places[key.topic]]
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
	_, absent := b.Replicas.Partition(topic, key.partition)
	if errors.Is(absent, kerr.UnknownTopicOrPartition) {
		return absent
	}
	id := log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: key.partition}
	err := b.Logs.Move(id, dir, func() int64 { return b.Metadata.Config().LogDirMoveRate })
	if err == nil && absent != nil {
		return kerr.ReplicaNotAvailable // but a reassignment that brings it here will use the directory
	}
	return err
}

func refuseMoves(req *kmsg.AlterReplicaLogDirsRequest, cause *kerr.Error) kmsg.Response {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
				func(partition int32) kmsg.AlterReplicaLogDirsResponseTopicPartition {
					return kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: partition, ErrorCode: cause.Code}
				})})
		}
	}
	return resp
}
