package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller"
)

// administer sends an operator's request to some broker. Its effect shows in the metadata.
func (c *client) administer(request kmsg.Request) {
	responses, err := c.call(c.anyBroker(), request)
	c.logger.Debug("an operator was answered", "response", fmt.Sprintf("%+v", responses), "err", err)
}

func (c *client) createTopic(name string, partitions, replicas int32, settings map[string]string) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: int16(replicas)}
	for name, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	c.administer(&kmsg.CreateTopicsRequest{
		Version: 7, TimeoutMillis: c.adminTimeout(), Topics: []kmsg.CreateTopicsRequestTopic{topic},
	})
}

func (c *client) configureTopic(name string, settings map[string]string) {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}
	for name, value := range settings {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	c.administer(&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}})
}

// recreate deletes a topic and creates it again.
func (c *client) recreate(rf resolvedFault) {
	c.administer(&kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: c.adminTimeout(), TopicNames: []string{churnTopic}})
	c.createTopic(churnTopic, 1, int32(rf.Factor), map[string]string{
		segmentBytesSetting: "2000", "min.insync.replicas": fmt.Sprint(rf.MinISR),
	})
}

func (c *client) reassign(rf resolvedFault) {
	p, replicas := rf.partition, rf.Replicas
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	request.TimeoutMillis = c.adminTimeout()
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      p.topic.Name,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.index, Replicas: replicas}},
	}}
	c.administer(request)
}

func (c *client) moveLog(rf resolvedFault) {
	p := rf.partition
	_, _ = c.call(rf.machine.id, &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: rf.Dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: p.topic.Name, Partitions: []int32{p.index}}},
	}}})
}

func (c *client) electPreferred(resolvedFault) {
	c.administer(&kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: c.adminTimeout()})
}

func (c *client) adminTimeout() int32 { return int32(c.timeout.Milliseconds() / 2) }

// acceptMissingLogs plays the operator of the partitions that wait for the log of a wiped disk, because no
// other replica can be shown to be complete. It helps only those for which mayNeedOperator holds. Any
// other partition has to recover by itself.
func (w *workload) acceptMissingLogs() {
	const electionTime = 2 * time.Second // for the controller to hold the elections that it can
	var waiting []partition
	for p := range partitions(w.monitor.image()) {
		if w.lacksTrustedLog(p) && w.mayNeedOperator(p) {
			waiting = append(waiting, p)
		}
	}
	if len(waiting) == 0 || !sleep(w.ctx, electionTime) {
		return
	}
	c := w.newClient(w.ctx, "operator who gives a disk up")
	defer c.close()
	for _, p := range waiting {
		if p.Equal(w.monitor.image().StoredTopic(p.topic.ID).Partition(p.index)) && w.lacksTrustedLog(p) {
			c.acceptLoss(p)
			w.count(lossesAccepted)
		}
	}
}

// lacksTrustedLog reports whether p has no leader although all its brokers are up and can read their logs,
// and a member of its last known ELR has no log.
func (w *workload) lacksTrustedLog(p partition) (lacks bool) {
	for _, id := range p.Replicas {
		n := w.machine(id).serving()
		if p.Leader >= 0 || n == nil || !w.monitor.image().Broker(id).Active() {
			return false
		}
		state := n.Replicas().LogEnd(p.topic.ID, p.index).State
		if state == controller.LogUnreadable {
			return false
		}
		lacks = lacks || state == controller.LogMissing && slices.Contains(p.LastKnownELR, id)
	}
	return lacks
}
