package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/history"
)

// quorumKey is the key in the history under which each controller has a register. The register is 0 while
// the controller has its initial role, voter or observer, and 1 while it has the other.
const quorumKey history.Key = "the quorum"

type quorumMember = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

func (c *client) describeQuorum() (voters, observers []quorumMember, err error) {
	response, err := ask[*kmsg.DescribeQuorumResponse](c, c.anyBroker(), &kmsg.DescribeQuorumRequest{
		Version: 2,
		Topics: []kmsg.DescribeQuorumRequestTopic{{
			Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
		}},
	})
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return nil, nil, err
	}
	p := response.Topics[0].Partitions[0]
	return p.CurrentVoters, p.Observers, kerr.ErrorForCode(p.ErrorCode)
}

// voteOp begins an operation on the register of a controller.
func (c *client) voteOp(kind history.Kind, id int32, voters []int32) history.Op {
	op := c.begin(kind, route{key: quorumKey})
	op.Register = fmt.Sprint("the vote of node ", id)
	if slices.Contains(voters, id) != (id <= c.plan.Voters) {
		op.Value = 1
	}
	return op
}

// finishVote ends a change of the voters. The outcome of any error is unknown, because a broker may have
// forwarded the request twice, and the first may have succeeded.
func (c *client) finishVote(op history.Op, err error, success event) {
	c.logger.Info("an operator was answered", "about", op.Register, "err", err)
	if err != nil {
		c.finish(op, history.Unknown)
		return
	}
	c.count(success)
	c.finish(op, history.OK)
}

func (c *client) removeVoter(rf resolvedFault) {
	voters, _, _ := c.describeQuorum()
	i := slices.IndexFunc(voters, func(m quorumMember) bool { return m.ReplicaID == rf.machine.id })
	if i < 0 {
		return
	}
	op := c.voteOp(history.Write, rf.machine.id, nil)
	response, err := ask[*kmsg.RemoveRaftVoterResponse](c, c.anyBroker(),
		&kmsg.RemoveRaftVoterRequest{VoterID: rf.machine.id, VoterDirectoryID: voters[i].ReplicaDirectoryID})
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	c.finishVote(op, err, votersRemoved)
}

// addVoter makes a voter of the first controller that is an observer.
func (c *client) addVoter(resolvedFault) {
	_, observers, _ := c.describeQuorum()
	i := slices.IndexFunc(observers, func(m quorumMember) bool { return m.ReplicaID <= c.plan.Controllers })
	if i < 0 {
		return
	}
	id := observers[i].ReplicaID
	op := c.voteOp(history.Write, id, []int32{id})
	response, err := ask[*kmsg.AddRaftVoterResponse](c, c.anyBroker(), &kmsg.AddRaftVoterRequest{
		TimeoutMillis: c.adminTimeout(), VoterID: id, VoterDirectoryID: observers[i].ReplicaDirectoryID,
		Listeners: []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: ip(id).String(), Port: controllerPort}},
	})
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	c.finishVote(op, err, votersAdded)
}

// readVoters adds the final set of voters to the history.
func (w *workload) readVoters() {
	c := w.newClient(w.ctx, "final reader of the voters")
	defer c.close()
	w.await("description of the quorum", func() string {
		began := time.Now()
		voters, _, err := c.describeQuorum()
		if err != nil {
			return err.Error()
		}
		var ids []int32
		for _, m := range voters {
			ids = append(ids, m.ReplicaID)
		}
		for id := range w.plan.Controllers {
			op := c.voteOp(history.Read, id+1, ids)
			op.Start = began
			c.finish(op, history.OK)
		}
		return ""
	})
}

// raiseLevel does what `ottla cluster upgrade` does.
func (c *client) raiseLevel() {
	c.monitor.raiseAsked.Store(true)
	c.administer(&kmsg.UpdateFeaturesRequest{
		Version: 1, TimeoutMillis: c.adminTimeout(),
		FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
			{Feature: metadata.LevelFeature, MaxVersionLevel: int16(format.MaxLevel), UpgradeType: 1},
		},
	})
}

// finishUpgrade repeats a request to raise the level that the storm made fail.
func (w *workload) finishUpgrade() {
	if w.plan.count(raiseLevel) == 0 {
		return
	}
	c := w.newClient(w.ctx, "upgrading operator")
	defer c.close()
	w.await("upgrade", func() string {
		for _, m := range w.machines {
			if n := m.node(); n == nil || n.Image().Level() < format.MaxLevel {
				c.raiseLevel()
				return fmt.Sprintf("node %d is not at level %d", m.id, format.MaxLevel)
			}
		}
		return ""
	})
}

// checkLevel checks that the format level never falls, and rises only after an operator has asked for
// that.
func (m *monitor) checkLevel(before, after *metadata.Image) {
	switch level := after.Level(); {
	case level < before.Level():
		m.failf("level-wrong: it fell from %d to %d at index %d", before.Level(), level, after.Index())
	case level != m.plan.Level && !m.raiseAsked.Load():
		m.failf("level-wrong: it is %d at index %d, but nobody raised it from %d", level, after.Index(), m.plan.Level)
	case level > before.Level() && level > m.plan.Level:
		m.count(levelsRaised)
	}
}
