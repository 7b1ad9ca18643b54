package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// notAsked stands in for authorized operations that the request did not ask for.
const notAsked int32 = math.MinInt32

// operations is the bit set in which replies list what a client may do.
func operations(allowed ...kmsg.ACLOperation) (bits int32) {
	for _, operation := range allowed {
		bits |= 1 << operation
	}
	return bits
}

func topicOperations() int32 {
	return operations(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate,
		kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
}

func clusterOperations() int32 {
	return operations(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationClusterAction, kmsg.ACLOperationDescribeConfigs,
		kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite)
}

func hostPort(host string, port int32) string { return fmt.Sprintf("%s:%d", host, port) }

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func (c *client) metadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	c.Helper()
	return call[*kmsg.MetadataResponse](c, request)
}

func (c *client) describe(name string) kmsg.MetadataResponseTopic {
	c.Helper()
	return only(c, c.metadata(metadataRequest(name)).Topics)
}

func (c *client) exists(name string) bool {
	c.Helper()
	return c.unpinned().describe(name).ErrorCode == 0
}

func (c *client) clusterID() string {
	c.Helper()
	return text(c.unpinned().at(target.bootstrap).metadata(metadataRequest()).ClusterID)
}

func TestMetadataDescribesTheClusterAndATopic(t *testing.T) {
	all(kmsg.Metadata).each(t, func(c *client) {
		topic := c.newTopic(2)
		response := c.metadata(metadataRequest(topic.name))
		broker := only(c, response.Brokers)
		equal(c, "broker", broker.NodeID, nodeID)
		equal(c, "address", hostPort(broker.Host, broker.Port), target.bootstrap)
		equal(c, "rack", broker.Rack, nil)
		equal(c, "controller", response.ControllerID, since(c, 1, nodeID, -1))
		equal(c, "length of the cluster id", len(c.clusterID()), 22)
		equal(c, "cluster id", response.ClusterID, since(c, 2, new(c.clusterID()), nil))
		equal(c, "cluster operations", response.AuthorizedOperations, notAsked)
		c.code("error", response.ErrorCode, nil)

		got := only(c, response.Topics)
		c.ok("topic", got.ErrorCode)
		c.check(topic.id != [16]byte{}, "the topic id is zero")
		equal(c, "name", got.Topic, &topic.name)
		equal(c, "id", got.TopicID, since(c, 10, topic.id, [16]byte{}))
		equal(c, "internal", got.IsInternal, false)
		equal(c, "topic operations", got.AuthorizedOperations, notAsked)
		want := kmsg.MetadataResponseTopicPartition{
			Leader: nodeID, LeaderEpoch: since[int32](c, 7, 0, -1),
			Replicas: []int32{nodeID}, ISR: []int32{nodeID},
		}
		second := want
		second.Partition = 1
		sameItems(c, "partitions", got.Partitions, []kmsg.MetadataResponseTopicPartition{want, second})

		offsets := c.describe(c.offsetsTopic().name)
		equal(c, "the offsets topic is internal", offsets.IsInternal, c.version >= 1)
		equal(c, "its partitions", len(offsets.Partitions), 50)
	})
}

func TestMetadataTellsAllTopicsFromNone(t *testing.T) {
	all(kmsg.Metadata).each(t, func(c *client) {
		topic := c.newTopic(1)
		listed := func(request *kmsg.MetadataRequest) []string {
			return mapped(c.metadata(request).Topics, func(t kmsg.MetadataResponseTopic) string {
				return text(t.Topic)
			})
		}
		c.check(slices.Contains(listed(kmsg.NewPtrMetadataRequest()), topic.name), "not among all topics")
		if c.version >= 1 { // v0 has no null, and there the empty list means all
			equal(c, "empty list", listed(metadataRequest()), nil)
		}
		equal(c, "named twice", listed(metadataRequest(topic.name, topic.name)), []string{topic.name})
	})
}

func TestMetadataCreatesTopicsUnlessToldNotTo(t *testing.T) {
	all(kmsg.Metadata).each(t, func(c *client) {
		request := metadataRequest(uniqueName())
		request.AllowAutoTopicCreation = true
		// Kafka only starts the creation, and the client has to ask again.
		// Ottla waits up to 3 s for it, and then has the client ask again too.
		asked := time.Now()
		got := only(c, c.metadata(request).Topics)
		if got.ErrorCode != kerr.LeaderNotAvailable.Code || time.Since(asked) < 3*time.Second {
			c.code("first answer", got.ErrorCode, differs(kerr.UnknownTopicOrPartition, nil))
		}
		c.served(text(got.Topic), 1)

		request.Topics[0].Topic = new("no spaces")
		c.code("illegal name", only(c, c.metadata(request).Topics).ErrorCode, kerr.InvalidTopicException)
		if c.version >= 4 {
			missing := c.describe(uniqueName())
			c.code("missing topic", missing.ErrorCode, kerr.UnknownTopicOrPartition)
			equal(c, "its partitions", len(missing.Partitions), 0)
			c.code("illegal name", c.describe("no spaces").ErrorCode, kerr.InvalidTopicException)
			c.absent(text(missing.Topic))
		}
	})
}

func TestMetadataFindsTopicsByID(t *testing.T) {
	all(kmsg.Metadata).since(12).each(t, func(c *client) {
		byID := func(id [16]byte) kmsg.MetadataResponseTopic {
			request := metadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{{TopicID: id}}
			return only(c, c.metadata(request).Topics)
		}
		topic, missing := c.newTopic(1), missingTopic()
		equal(c, "known id", byID(topic.id), c.describe(topic.name))
		got := byID(missing.id)
		c.code("unknown id", got.ErrorCode, kerr.UnknownTopicID)
		equal(c, "its name", got.Topic, nil)
		equal(c, "its id", got.TopicID, missing.id)
	})
}

// These versions have the field, but no Kafka ever served it.
func TestMetadataRefusesIDsBeforeVersion12(t *testing.T) {
	all(kmsg.Metadata).since(10).until(11).each(t, func(c *client) {
		request := metadataRequest("")
		request.Topics[0].TopicID = c.newTopic(1).id
		c.code("by id", only(c, c.metadata(request).Topics).ErrorCode, kerr.InvalidRequest)
	})
}

func TestMetadataListsAuthorizedOperations(t *testing.T) {
	all(kmsg.Metadata).since(8).each(t, func(c *client) {
		request := metadataRequest(c.newTopic(1).name)
		request.IncludeClusterAuthorizedOperations, request.IncludeTopicAuthorizedOperations = true, true
		response := c.metadata(request)
		equal(c, "cluster", response.AuthorizedOperations, since(c, 11, notAsked, clusterOperations()))
		equal(c, "topic", only(c, response.Topics).AuthorizedOperations, topicOperations())
	})
}

func describeTopicPartitionsRequest(names ...string) *kmsg.DescribeTopicPartitionsRequest {
	request := kmsg.NewPtrDescribeTopicPartitionsRequest()
	request.ResponsePartitionLimit = 2000
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return request
}

func TestDescribeTopicPartitionsDescribesTopics(t *testing.T) {
	type described = kmsg.DescribeTopicPartitionsResponseTopic
	all(kmsg.DescribeTopicPartitions).each(t, func(c *client) {
		describe := func(name string) described {
			response := call[*kmsg.DescribeTopicPartitionsResponse](c, describeTopicPartitionsRequest(name))
			equal(c, "cursor", response.NextCursor, nil)
			return only(c, response.Topics)
		}
		topic := c.newTopic(1)
		got := describe(topic.name)
		c.ok("describe", got.ErrorCode)
		equal(c, "name", got.Topic, &topic.name)
		equal(c, "id", got.TopicID, topic.id)
		equal(c, "operations", got.AuthorizedOperations, topicOperations())
		sameItems(c, "partitions", got.Partitions, []kmsg.DescribeTopicPartitionsResponseTopicPartition{
			{LeaderID: nodeID, Replicas: []int32{nodeID}, ISR: []int32{nodeID}},
		})
		partition := only(c, got.Partitions)
		c.check(partition.EligibleLeaderReplicas != nil && partition.LastKnownELR != nil,
			"null lists of eligible replicas, which kafka-topics shows as N/A")

		equal(c, "internal", describe(c.offsetsTopic().name).IsInternal, true)
		missing := uniqueName()
		c.code("missing topic", describe(missing).ErrorCode, kerr.UnknownTopicOrPartition)
		c.code("illegal name", describe("no spaces").ErrorCode, kerr.InvalidTopicException)
		c.absent(missing)
	})
}

func TestDescribeTopicPartitionsPagesInNameOrder(t *testing.T) {
	all(kmsg.DescribeTopicPartitions).each(t, func(c *client) {
		prefix := uniqueName()
		for name, partitions := range map[string]int32{"a": 3, "b": 1, "c": 1} {
			c.createTopic(topicSpec(prefix+name, partitions))
		}
		page := func(request *kmsg.DescribeTopicPartitionsRequest) (partitions []string) {
			response := call[*kmsg.DescribeTopicPartitionsResponse](c, request)
			for _, topic := range response.Topics {
				for _, p := range topic.Partitions {
					partitions = append(partitions, fmt.Sprint(text(topic.Topic)[len(prefix):], p.Partition))
				}
			}
			request.Cursor = (*kmsg.DescribeTopicPartitionsRequestCursor)(response.NextCursor)
			return partitions
		}
		request := describeTopicPartitionsRequest(prefix+"c", prefix+"a", prefix+"b")
		request.ResponsePartitionLimit = 2
		equal(c, "pages", [][]string{page(request), page(request), page(request)},
			[][]string{{"a0", "a1"}, {"a2", "b0"}, {"c0"}})
		equal(c, "last cursor", request.Cursor, nil)

		request.Topics = nil
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: prefix + "a", Partition: 2}
		equal(c, "a page of all topics", page(request), []string{"a2", "b0"})

		for what, cursor := range map[string]kmsg.DescribeTopicPartitionsRequestCursor{
			"cursor on another topic": {Topic: prefix + "b"},
			"negative cursor":         {Topic: prefix + "a", Partition: -1},
		} {
			request := describeTopicPartitionsRequest(prefix + "a")
			request.Cursor = &cursor
			c.code(what, only(c, call[*kmsg.DescribeTopicPartitionsResponse](c, request).Topics).ErrorCode,
				kerr.InvalidRequest)
		}
	})
}

// The kinds of endpoint that DescribeCluster can list.
const brokerEndpoints, controllerEndpoints int8 = 1, 2

// Whether DescribeCluster asks for the authorized operations.
const withOperations, withoutOperations = true, false

func (c *client) describeCluster(endpoints int8, includeOperations bool) *kmsg.DescribeClusterResponse {
	c.Helper()
	request := kmsg.NewPtrDescribeClusterRequest()
	request.EndpointType, request.IncludeClusterAuthorizedOperations = endpoints, includeOperations
	request.IncludeFencedBrokers = endpoints == brokerEndpoints
	return call[*kmsg.DescribeClusterResponse](c, request)
}

// describesItself checks that a listener lists the one node under that listener's address.
func (c *client) describesItself(endpoints int8) {
	c.Helper()
	response := c.describeCluster(endpoints, withoutOperations)
	c.ok("describe", response.ErrorCode)
	equal(c, "endpoint type", response.EndpointType, endpoints)
	equal(c, "cluster id", response.ClusterID, c.clusterID())
	equal(c, "controller", response.ControllerID, nodeID)
	equal(c, "operations", response.ClusterAuthorizedOperations, notAsked)
	node := only(c, response.Brokers)
	equal(c, "address", hostPort(node.Host, node.Port), c.link.address)
	equal(c, "node", node, kmsg.DescribeClusterResponseBroker{NodeID: nodeID, Host: node.Host, Port: node.Port})
	equal(c, "operations when asked", c.describeCluster(endpoints, withOperations).ClusterAuthorizedOperations,
		clusterOperations())
}

func TestDescribeClusterListsTheBrokers(t *testing.T) {
	all(kmsg.DescribeCluster).each(t, func(c *client) {
		c.describesItself(brokerEndpoints)
		if c.version >= 1 {
			c.code("controllers", c.describeCluster(controllerEndpoints, withoutOperations).ErrorCode,
				kerr.MismatchedEndpointType)
			c.code("unknown type", c.describeCluster(9, withoutOperations).ErrorCode, kerr.UnsupportedEndpointType)
		}
	})
}

func TestDescribeLogDirsReportsPartitionSizes(t *testing.T) {
	type logTopic = kmsg.DescribeLogDirsResponseDirTopic
	type partition = kmsg.DescribeLogDirsResponseDirTopicPartition
	all(kmsg.DescribeLogDirs).each(t, func(c *client) {
		describe := func(topics []kmsg.DescribeLogDirsRequestTopic) kmsg.DescribeLogDirsResponseDir {
			response := call[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Topics: topics})
			c.ok("describe", response.ErrorCode)
			return only(c, response.Dirs)
		}
		topic, data := c.newTopic(2), batchOf("a", "b").encode()
		c.ok("produce", c.produce(topic, 1, data).ErrorCode)
		written := partition{Partition: 1, Size: int64(len(data))}

		dir := describe(nil)
		c.ok("directory", dir.ErrorCode)
		c.check(len(dir.Dir) > 1 && dir.Dir[0] == '/', "directory %q is not absolute", dir.Dir)
		c.check(c.version < 4 || 0 < dir.UsableBytes && dir.UsableBytes <= dir.TotalBytes,
			"%d of %d bytes usable", dir.UsableBytes, dir.TotalBytes)
		equal(c, "cordoned", dir.IsCordoned, false)
		ours := find(c, dir.Topics, func(t logTopic) bool { return t.Topic == topic.name })
		sameItems(c, "all partitions", ours.Partitions, []partition{{}, written})

		named := describe([]kmsg.DescribeLogDirsRequestTopic{
			{Topic: topic.name, Partitions: []int32{1, 7}}, {Topic: uniqueName(), Partitions: []int32{0}},
		})
		sameItems(c, "named partitions", only(c, named.Topics).Partitions, []partition{written})
		equal(c, "empty list", len(describe([]kmsg.DescribeLogDirsRequestTopic{}).Topics), 0)
	})
}
