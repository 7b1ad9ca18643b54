package conformance

import (
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The shared node has one directory. Moves between two are in the package fault.

func (c *client) logDir() string {
	request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	return only(c, call[*kmsg.DescribeLogDirsResponse](c, request).Dirs).Dir
}

func toDir(dir, topic string, partitions ...int32) kmsg.AlterReplicaLogDirsRequestDir {
	return kmsg.AlterReplicaLogDirsRequestDir{
		Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: partitions}},
	}
}

func (c *client) moveReplicas(dirs ...kmsg.AlterReplicaLogDirsRequestDir) []kmsg.AlterReplicaLogDirsResponseTopic {
	return call[*kmsg.AlterReplicaLogDirsResponse](c, &kmsg.AlterReplicaLogDirsRequest{Dirs: dirs}).Topics
}

func TestMovingAReplicaToItsOwnDirectoryChangesNothing(t *testing.T) {
	all(kmsg.AlterReplicaLogDirs).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a"))
		answer := only(c, c.moveReplicas(toDir(c.logDir(), topic.name, 0)))
		equal(c, "topic", answer.Topic, topic.name)
		c.ok("the move", only(c, answer.Partitions).ErrorCode)
		equal(c, "records", valuesOf(c.readAll(topic, 0)), []string{"a"})
		equal(c, "answers to an empty request", len(c.moveReplicas()), 0)
	})
}

func TestAlterReplicaLogDirsRefusals(t *testing.T) {
	all(kmsg.AlterReplicaLogDirs).each(t, func(c *client) {
		topic, dir := c.newTopic(1), c.logDir()
		for name, refusal := range map[string]struct {
			dir  kmsg.AlterReplicaLogDirsRequestDir
			want *kerr.Error
		}{
			"a directory that is not in log.dirs": {toDir(filepath.Join(dir, "other"), topic.name, 0), kerr.LogDirNotFound},
			"a relative path":                     {toDir(filepath.Base(dir), topic.name, 0), kerr.LogDirNotFound},
			"a missing partition":                 {toDir(dir, topic.name, 1), kerr.UnknownTopicOrPartition},
			"a missing topic":                     {toDir(dir, uniqueName(), 0), kerr.UnknownTopicOrPartition},
			"both missing":                        {toDir("", uniqueName(), 0), kerr.LogDirNotFound},
		} {
			c.code(name, only(c, only(c, c.moveReplicas(refusal.dir)).Partitions).ErrorCode, refusal.want)
		}
	})
}

func TestOfTwoDirectoriesForAReplicaTheLastCounts(t *testing.T) {
	all(kmsg.AlterReplicaLogDirs).each(t, func(c *client) {
		topic, dir := c.newTopic(2), c.logDir()
		answer := only(c, c.moveReplicas(toDir(filepath.Join(dir, "other"), topic.name, 0, 1), toDir(dir, topic.name, 1)))
		sameItems(c, "answers", answer.Partitions, []kmsg.AlterReplicaLogDirsResponseTopicPartition{
			{Partition: 0, ErrorCode: kerr.LogDirNotFound.Code}, {Partition: 1},
		})
	})
}
