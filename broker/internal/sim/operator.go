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
func (c *client) recreate(st strike) {
	c.administer(&kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: c.adminTimeout(), TopicNames: []string{churnTopic}})
	c.createTopic(churnTopic, 1, int32(st.Factor), map[string]string{
		segmentBytesSetting: "2000", "min.insync.replicas": fmt.Sprint(st.MinISR),
	})
}

func (c *client) reassign(st strike) {
	p, replicas := st.partition, st.Replicas
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	request.TimeoutMillis = c.adminTimeout()
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      p.topic.Name,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.index, Replicas: replicas}},
	}}
	c.administer(request)
}

func (c *client) moveLog(st strike) {
	p := st.partition
	_, _ = c.call(st.machine.id, &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: st.Dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: p.topic.Name, Partitions: []int32{p.index}}},
	}}})
}

func (c *client) electPreferred(strike) {
	c.administer(&kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: c.adminTimeout()})
}

func (c *client) adminTimeout() int32 { return int32(c.timeout.Milliseconds() / 2) }

// acceptMissingLogs is the operator of the partitions that wait for a wiped disk, since no replica can be
// shown to have its records. Within the promise none may need that.
func (w *workload) acceptMissingLogs() {
	const electionTime = 2 * time.Second // in which the controller elects whom it can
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

// lacksTrustedLog reports that every replica has answered an election, and that a trusted one has no log.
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
