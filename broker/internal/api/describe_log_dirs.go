package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/log"
)

// describeLogDirs serves key 35. A null list of topics asks for all.
func (b *BrokerHandler) describeLogDirs(c *call, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	wanted := make(map[topicPartition]bool)
	for _, topic := range req.Topics {
		for _, partition := range topic.Partitions {
			wanted[topicPartition{topic.Topic, partition}] = true
		}
	}
	// Logs are created and deleted a moment after the metadata says so.
	for p := range b.Replicas.Visible() {
		p.AwaitReady()
	}
	logs := slices.DeleteFunc(b.Logs.Logs(), func(l *log.Log) bool {
		p := b.Replicas.Find(l.ID().TopicID, l.ID().Partition)
		removed := p == nil || p.OfDeletedTopic()
		return removed || req.Topics != nil && !wanted[topicPartition{l.ID().Topic, l.ID().Partition}]
	})
	slices.SortFunc(logs, func(a, b *log.Log) int {
		return cmp.Or(cmp.Compare(a.ID().Topic, b.ID().Topic), cmp.Compare(a.ID().Partition, b.ID().Partition))
	})

	resp := kmsg.NewPtrDescribeLogDirsResponse()
	for _, usage := range b.Logs.Usage() {
		dir := kmsg.NewDescribeLogDirsResponseDir()
		dir.Dir = absolute(usage.Path)
		if usage.Err != nil || usage.Stalled {
			dir.ErrorCode = kerr.KafkaStorageError.Code
		} else {
			dir.TotalBytes, dir.UsableBytes, dir.Topics = usage.Total, usage.Usable, logsIn(usage.Path, logs)
		}
		resp.Dirs = append(resp.Dirs, dir)
	}
	return resp
}

func logsIn(dir string, logs []*log.Log) (topics []kmsg.DescribeLogDirsResponseDirTopic) {
	for _, l := range logs {
		replica := kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: l.ID().Partition, Size: l.Size()}
		if future, moving := l.Future(); moving && future.Dir == dir {
			replica.Size, replica.OffsetLag, replica.IsFuture = future.Size, future.Lag, true
		} else if l.Dir() != dir {
			continue
		}
		if n := len(topics); n == 0 || topics[n-1].Topic != l.ID().Topic {
			topics = append(topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: l.ID().Topic})
		}
		topic := &topics[len(topics)-1]
		topic.Partitions = append(topic.Partitions, replica)
	}
	return topics
}

func refuseDescribeLogDirs(_ *kmsg.DescribeLogDirsRequest, cause *kerr.Error) kmsg.Response {
	return &kmsg.DescribeLogDirsResponse{ErrorCode: cause.Code}
}
