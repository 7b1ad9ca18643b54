package session

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// untilAnyACL are the rights of a consumer that may read for as long as the cluster has no ACL.
type untilAnyACL struct {
	name   string
	broker *replicatest.Broker
}

func (r untilAnyACL) Principal() string   { return r.name }
func (r untilAnyACL) MayRead(string) bool { return r.broker.Image().ACLs().Len() == 0 }
func (r untilAnyACL) MayReplicate() bool  { return false }

func someACL() metadata.ACL {
	return metadata.ACL{ResourceType: kmsg.ACLResourceTypeTopic, Name: "t", Pattern: kmsg.ACLResourcePatternTypeLiteral}
}

func TestALostRightEndsAWaitOnAnIdlePartitionAndARegainedOneResumesIt(t *testing.T) {
	with(t, 1, nil, func(_ *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		b.SetISR(1, 2)
		c := connect(-1)
		c.rights = untilAnyACL{"User:a", b}
		c.expect(map[int32]int64{0: 0}, "500ms 0:0")
		after(100*time.Millisecond, func() { b.Commit(&metadata.AddACL{ACL: someACL()}) })
		c.expect(nil, "100ms 0:TOPIC_AUTHORIZATION_")
		time.Sleep(time.Second)

		b.Append(0)
		connect(2).fetch(map[int32]int64{0: 1})
		c.expect(nil, "0s 0:TOPIC_AUTHORIZATION_")
		b.Commit(&metadata.RemoveACL{ACL: someACL()})
		c.expect(nil, "0s 0:173")
	})
}

func TestAClientThatPosesAsAFollowerReadsNothingAndCommitsNothing(t *testing.T) {
	with(t, 1, nil, func(t *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		b.SetISR(1, 2)
		pending := b.Append(0)
		impostor := connect(2)
		impostor.rights = untilAnyACL{"User:a", b}
		impostor.expect(map[int32]int64{0: 0}, "0s 0:TOPIC_AUTHORIZATION_")
		impostor.expect(map[int32]int64{0: 1}, "0s 0:TOPIC_AUTHORIZATION_")
		if satisfied, _ := b.Replica(0).AcksSatisfied(pending); satisfied {
			t.Error("its fetch offset was taken for that of broker 2")
		}
	})
}

func TestASessionBelongsToThePrincipalThatOpenedIt(t *testing.T) {
	with(t, 1, nil, func(_ *testing.T, b *replicatest.Broker, connect func(int32) *client) {
		owner, other := connect(-1), connect(-1)
		owner.rights, other.rights = untilAnyACL{"User:a", b}, untilAnyACL{"User:b", b}
		owner.fetch(map[int32]int64{0: 0})
		other.id, other.epoch = owner.id, owner.epoch
		other.expect(nil, "FETCH_SESSION_ID_NOT_FOUND")
		other.epoch = closeEpoch
		other.fetch(nil)
		owner.expect(nil, "500ms")
	})
}
