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
func alterReplicaLogDirs(c *call, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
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
			Partition: key.partition, ErrorCode: c.code(c.moveReplica(key, dirs[key])),
		})
	}
	return resp
}

func (c *call) moveReplica(key topicPartition, dir string) error {
	if err := c.Logs.CheckDir(dir); errors.Is(err, store.ErrUnknownDir) {
		return kerr.LogDirNotFound
	} else if err != nil {
		return err
	}
	topic := c.image().Topic(key.topic)
	_, absent := c.Replicas.Partition(topic, key.partition)
	if errors.Is(absent, kerr.UnknownTopicOrPartition) {
		return absent
	}
	cache := c.Metadata // c does not outlive the request
	id := log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: key.partition}
	err := c.Logs.Move(id, dir, func() int64 { return cache.Config().LogDirMoveRate })
	if err == nil && absent != nil {
		return kerr.ReplicaNotAvailable // but a reassignment that brings it here will use the directory
	}
	return err
}
