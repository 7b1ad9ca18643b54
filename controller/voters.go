package controller

import (
	"context"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// metadataTopic is the name under which Kafka's tools ask for the quorum.
const metadataTopic = "__cluster_metadata"

// describeQuorum serves DescribeQuorum (KIP-595, KIP-836, KIP-853). Raft's indexes start at 1
// and Kafka's offsets at 0, so the index of the last entry is also the end offset.
func (a *activeController) describeQuorum(
	ctx context.Context, req *kmsg.DescribeQuorumRequest,
) (kmsg.Response, error) {
	if len(req.Topics) != 1 || req.Topics[0].Topic != metadataTopic ||
		len(req.Topics[0].Partitions) != 1 || req.Topics[0].Partitions[0].Partition != 0 {
		code := kerr.UnknownTopicOrPartition
		return describeQuorumError(req, code, code.Description), nil
	}
	committed := a.quorum.View().Applied
	replicas, err := a.quorum.Replicas(ctx)
	if err != nil {
		return nil, err
	}
	resp := &kmsg.DescribeQuorumResponse{ErrorMessage: new("")}
	partition := kmsg.DescribeQuorumResponseTopicPartition{
		ErrorMessage: new(""), LeaderID: a.cfg.NodeID, LeaderEpoch: int32(a.term),
		HighWatermark: int64(committed),
	}
	for _, r := range replicas {
		described := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: r.NodeID, ReplicaDirectoryID: r.Directory,
			LogEndOffset: -1, LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1,
		}
		if !r.Heard.IsZero() {
			described.LogEndOffset, described.LastFetchTimestamp = int64(r.Index), r.Heard.UnixMilli()
		}
		if !r.CaughtUp.IsZero() {
			described.LastCaughtUpTimestamp = r.CaughtUp.UnixMilli()
		}
		if r.Votes {
			partition.CurrentVoters = append(partition.CurrentVoters, described)
			resp.Nodes = append(resp.Nodes, a.describeVoter(r.Peer))
		} else {
			partition.Observers = append(partition.Observers, described)
		}
	}
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{
		Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{partition},
	}}
	return resp, nil
}

func (a *activeController) describeVoter(p quorum.Peer) kmsg.DescribeQuorumResponseNode {
	node := kmsg.DescribeQuorumResponseNode{NodeID: p.NodeID}
	own := slices.IndexFunc(a.cfg.Listeners, func(l config.Listener) bool { return l.Controller })
	host, portText, err := net.SplitHostPort(p.Address)
	if port, portErr := strconv.ParseUint(portText, 10, 16); err == nil && portErr == nil && own >= 0 {
		node.Listeners = []kmsg.DescribeQuorumResponseNodeListener{
			{Name: a.cfg.Listeners[own].Name, Host: host, Port: uint16(port)},
		}
	}
	return node
}

func describeQuorumError(
	req *kmsg.DescribeQuorumRequest, code *kerr.Error, message string,
) kmsg.Response {
	resp := &kmsg.DescribeQuorumResponse{Version: req.Version, ErrorMessage: new("")}
	if code != kerr.UnknownTopicOrPartition {
		resp.ErrorCode, resp.ErrorMessage = code.Code, &message
		return resp
	}
	for _, t := range req.Topics {
		topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.DescribeQuorumResponseTopicPartition{
				Partition: p.Partition, ErrorCode: code.Code, ErrorMessage: &message,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// addVoter serves AddRaftVoter (KIP-853). It uses the address that the new voter gives for itself, and
// not the request's listeners. It always waits for the commit before it answers.
func (a *activeController) addVoter(ctx context.Context, req *kmsg.AddRaftVoterRequest) error {
	if err := a.checkVoterRequest(req.ClusterID, req.VoterID); err != nil {
		return err
	}
	if len(req.Listeners) == 0 {
		return refusal.New(kerr.InvalidRequest, "the request names no listener for the new voter")
	}
	return a.quorum.AddVoter(ctx, req.VoterID, req.VoterDirectoryID)
}

// removeVoter serves RemoveRaftVoter (KIP-853).
func (a *activeController) removeVoter(ctx context.Context, req *kmsg.RemoveRaftVoterRequest) error {
	if err := a.checkVoterRequest(req.ClusterID, req.VoterID); err != nil {
		return err
	}
	return a.quorum.RemoveVoter(ctx, req.VoterID, req.VoterDirectoryID)
}

func (a *activeController) checkVoterRequest(clusterID *string, voterID int32) error {
	if ours := a.image().ClusterID(); clusterID != nil && *clusterID != ours {
		return refusal.New(kerr.InconsistentClusterID,
			"the request is for cluster %.100q, but this is cluster %q", *clusterID, ours)
	}
	if voterID < 0 {
		return refusal.New(kerr.InvalidRequest, "%d is not a node id", voterID)
	}
	return nil
}
