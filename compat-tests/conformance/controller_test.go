package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// onBothListeners returns clients for what Kafka's tools send with --bootstrap-server and with
// --bootstrap-controller.
func (c *client) onBothListeners() []*client {
	return []*client{c.at(target.bootstrap), c.at(target.controller)}
}

func TestControllerListenerServesOnlyAdministration(t *testing.T) {
	all(kmsg.ApiVersions).each(t, func(c *client) {
		c = c.at(target.controller)
		advertised := tableOf(c.apiVersions(apiVersionsRequest()))
		for _, key := range []kmsg.Key{
			kmsg.ApiVersions, kmsg.DescribeCluster, kmsg.DescribeQuorum, kmsg.AddRaftVoter,
			kmsg.RemoveRaftVoter, kmsg.UpdateFeatures, kmsg.UnregisterBroker, kmsg.UnregisterController,
			kmsg.ElectLeaders, kmsg.AlterPartitionAssignments, kmsg.ListPartitionReassignments,
			kmsg.DescribeConfigs, kmsg.IncrementalAlterConfigs,
		} {
			equal(c, key.Name()+"'s highest version", advertised[key].to, all(key).to)
			c.check(advertised[key].key == key, "%s is not advertised", key.Name())
		}
		for _, key := range []kmsg.Key{kmsg.Produce, kmsg.Metadata, kmsg.FindCoordinator, kmsg.JoinGroup} {
			_, ok := advertised[key]
			c.check(!ok, "%s is advertised", key.Name())
		}
		// Ottla's nodes do not speak KRaft to each other.
		for _, key := range []kmsg.Key{kmsg.Vote, kmsg.BrokerRegistration, kmsg.AlterPartition} {
			_, ok := advertised[key]
			equal(c, key.Name()+" is advertised", ok, differs(true, false))
		}
		c.send(metadataRequest())
		c.expectClosed()
	})
}

func TestControllerListenerDescribesTheControllers(t *testing.T) {
	all(kmsg.DescribeCluster).since(1).each(t, func(c *client) {
		c = c.at(target.controller)
		c.describesItself(controllerEndpoints)
		c.code("brokers", c.describeCluster(brokerEndpoints, withoutOperations).ErrorCode, kerr.MismatchedEndpointType)
	})
}

func TestControllerListenerIsNoBootstrapServer(t *testing.T) {
	all(kmsg.DescribeCluster).until(0).each(t, func(c *client) {
		c.code("v0, which means brokers", c.at(target.controller).describeCluster(brokerEndpoints, withoutOperations).ErrorCode,
			kerr.InvalidRequest)
	})
}

func TestControllerListenerAdministersTopics(t *testing.T) {
	for _, key := range []kmsg.Key{
		kmsg.CreateTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.DescribeConfigs, kmsg.ElectLeaders, kmsg.AlterPartitionAssignments, kmsg.DeleteTopics,
	} {
		t.Run(key.Name(), func(t *testing.T) {
			all(key).each(t, func(c *client) {
				controller, name := c.at(target.controller), uniqueName()
				c.ok("create", only(c, controller.create(topicSpec(name, 1))).ErrorCode)
				c.ok("grow", controller.grow(growTo(name, 2)).ErrorCode)
				topic := c.served(name, 2)

				c.ok("replace settings", controller.replaceConfigs(topicResource(name), "flush.ms=9000"))
				c.ok("edit settings", controller.editConfigs(topicResource(name), editOf(opSet, "segment.ms=5000")))
				controller.applied("both settings show", func() bool {
					return controller.topicConfig(topic, "segment.ms") == "5000" &&
						controller.topicConfig(topic, "flush.ms") == "9000"
				})
				c.code("elect", controller.electOne(preferredElection, name, 0), kerr.ElectionNotNeeded)
				c.code("reassign", controller.reassign(name, 0, nil), kerr.NoReassignmentInProgress)

				c.ok("delete", only(c, controller.deleteTopics(byName(name))).ErrorCode)
				c.applied("the topic is gone", func() bool { return !c.exists(name) })
			})
		})
	}
}
