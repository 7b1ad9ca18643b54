package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *client) describeQuorum(name string, partition int32) *kmsg.DescribeQuorumResponse {
	c.Helper()
	return call[*kmsg.DescribeQuorumResponse](c, &kmsg.DescribeQuorumRequest{
		Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: name, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}}},
		},
	})
}

const metadataLog = "__cluster_metadata"

func (c *client) quorum() kmsg.DescribeQuorumResponseTopicPartition {
	c.Helper()
	return only(c, only(c, c.describeQuorum(metadataLog, 0).Topics).Partitions)
}

func TestDescribeQuorumShowsTheOneVoterLeading(t *testing.T) {
	all(kmsg.DescribeQuorum).each(t, func(c *client) {
		for _, listener := range c.onBothListeners() {
			before, start := listener.quorum().HighWatermark, now()
			c.newTopic(1)
			got := listener.quorum()
			c.ok("quorum", got.ErrorCode)
			equal(c, "leader", got.LeaderID, nodeID)
			c.check(got.LeaderEpoch >= 1, "leader epoch %d", got.LeaderEpoch)
			c.check(got.HighWatermark > before, "the high watermark stays at %d", got.HighWatermark)
			equal(c, "observers", len(got.Observers), 0)
			voter := only(c, got.CurrentVoters)
			equal(c, "voter", voter.ReplicaID, nodeID)
			c.check(voter.LogEndOffset >= got.HighWatermark, "the voter ends at %d", voter.LogEndOffset)
			c.check(c.version < 1 || voter.LastCaughtUpTimestamp >= start && voter.LastFetchTimestamp >= start,
				"the leader is not caught up with itself: %+v", voter)

			if c.version >= 2 {
				node := only(c, listener.describeQuorum(metadataLog, 0).Nodes)
				endpoint := only(c, node.Listeners)
				equal(c, "node", node.NodeID, nodeID)
				equal(c, "endpoint", endpoint.Name+"://"+hostPort(endpoint.Host, int32(endpoint.Port)),
					"CONTROLLER://"+target.controller)
			}
			for name, partition := range map[string]int32{"other": 0, metadataLog: 1} {
				reply := only(c, only(c, listener.describeQuorum(name, partition).Topics).Partitions)
				c.code("another log", reply.ErrorCode, kerr.UnknownTopicOrPartition)
			}
		}
	})
}

// formatFeature is the feature whose level gates what the cluster stores.
func formatFeature() string { return differs("metadata.version", "ottla.version") }

func (c *client) formatLevel() int16 {
	c.Helper()
	return find(c, c.apiVersions(apiVersionsRequest()).FinalizedFeatures,
		func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == formatFeature() },
	).MaxVersionLevel
}

func TestUpdateFeaturesAcceptsOnlySupportedLevels(t *testing.T) {
	all(kmsg.UpdateFeatures).each(t, func(c *client) {
		for _, c := range c.onBothListeners() {
			update := func(feature string, level int16) *kmsg.UpdateFeaturesResponse {
				const upgrade = 1
				return call[*kmsg.UpdateFeaturesResponse](c, &kmsg.UpdateFeaturesRequest{
					TimeoutMillis: forever,
					FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
						{Feature: feature, MaxVersionLevel: level, UpgradeType: upgrade},
					},
				})
			}
			level := c.formatLevel()
			same := update(formatFeature(), level)
			c.code("the current level", same.ErrorCode, nil)
			if c.version < 2 {
				equal(c, "result", only(c, same.Results).Feature, formatFeature())
				c.code("result", only(c, same.Results).ErrorCode, nil)
			}
			for what, response := range map[string]*kmsg.UpdateFeaturesResponse{
				"unsupported level": update(formatFeature(), 999),
				"unasked downgrade": update(formatFeature(), level-1),
				"unknown feature":   update("no.such.feature", 1),
			} {
				c.code(what, response.ErrorCode, kerr.InvalidUpdateVersion)
				c.explained(what, response.ErrorMessage)
			}
			equal(c, "level", c.formatLevel(), level)
		}
	})
}

func TestUnregisterBrokerRefusesAnUnknownBroker(t *testing.T) {
	all(kmsg.UnregisterBroker).each(t, func(c *client) {
		for _, c := range c.onBothListeners() {
			response := call[*kmsg.UnregisterBrokerResponse](c, &kmsg.UnregisterBrokerRequest{BrokerID: 7})
			c.code("unregister", response.ErrorCode, kerr.BrokerIDNotRegistered)
		}
	})
}

func TestUnregisterControllerRefusesUnknownAndActiveControllers(t *testing.T) {
	all(kmsg.UnregisterController).each(t, func(c *client) {
		for _, c := range c.onBothListeners() {
			code := func(id int32) int16 {
				return call[*kmsg.UnregisterControllerResponse](c,
					&kmsg.UnregisterControllerRequest{ControllerID: id}).ErrorCode
			}
			c.code("unknown", code(7), kerr.ControllerIDNotRegistered)
			c.code("active", code(nodeID), kerr.InvalidRequest)
		}
	})
}

// Kafka changes voters only in a quorum that was formatted for it, which one that starts from
// controller.quorum.voters is not. Ottla always can, and so gets as far as the real objection.
func votersFixedOr(objection *kerr.Error) *kerr.Error {
	return differs(kerr.UnsupportedVersion, objection)
}

func TestAddRaftVoterRefusals(t *testing.T) {
	all(kmsg.AddRaftVoter).each(t, func(c *client) {
		for _, c := range c.onBothListeners() {
			add := func(change func(*kmsg.AddRaftVoterRequest)) int16 {
				request := &kmsg.AddRaftVoterRequest{
					ClusterID: new(c.clusterID()), TimeoutMillis: forever, AckWhenCommitted: true,
					VoterID: nodeID, VoterDirectoryID: missingTopic().id,
				}
				// The node's own endpoint, so that nothing else could be dialled.
				own := only(c, only(c, c.unpinned().describeQuorum(metadataLog, 0).Nodes).Listeners)
				request.Listeners = []kmsg.AddRaftVoterRequestListener{kmsg.AddRaftVoterRequestListener(own)}
				change(request)
				return call[*kmsg.AddRaftVoterResponse](c, request).ErrorCode
			}
			c.code("already a voter", add(func(*kmsg.AddRaftVoterRequest) {}), votersFixedOr(kerr.DuplicateVoter))
			c.code("another cluster", add(func(r *kmsg.AddRaftVoterRequest) { r.ClusterID = new("other") }),
				kerr.InconsistentClusterID)
			c.code("negative id", add(func(r *kmsg.AddRaftVoterRequest) { r.VoterID = -1 }), kerr.InvalidRequest)
			c.code("no listeners", add(func(r *kmsg.AddRaftVoterRequest) { r.VoterID, r.Listeners = 7, nil }),
				kerr.InvalidRequest)
			equal(c, "voters", len(c.quorum().CurrentVoters), 1)
		}
	})
}

func TestRemoveRaftVoterRefusals(t *testing.T) {
	all(kmsg.RemoveRaftVoter).each(t, func(c *client) {
		for _, c := range c.onBothListeners() {
			remove := func(clusterID string, id int32) int16 {
				return call[*kmsg.RemoveRaftVoterResponse](c, &kmsg.RemoveRaftVoterRequest{
					ClusterID: &clusterID, VoterID: id, VoterDirectoryID: missingTopic().id,
				}).ErrorCode
			}
			c.code("not a voter", remove(c.clusterID(), 7), votersFixedOr(kerr.VoterNotFound))
			c.code("another cluster", remove("other", 7), kerr.InconsistentClusterID)
			c.code("negative id", remove(c.clusterID(), -1), kerr.InvalidRequest)
			equal(c, "voters", len(c.quorum().CurrentVoters), 1)
		}
	})
}
