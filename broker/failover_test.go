package broker_test

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/brokertest"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestBatchesBehindARefusedOneAreToldToRetryToo(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Nodes(3), brokertest.Setting("min.insync.replicas", "3"),
		brokertest.Setting("auto.leader.rebalance.enable", "false"))
	cluster.CreateTopic("orders", 1)
	leader := cluster.Leader("orders", 0)
	conn, follower := dial(t, leader.Addr()), cluster.Node(leader.ID()%3+1)
	producer := int64(7)
	send := func(sequence int32) error {
		builder := record.Builder{Producer: &record.Producer{ID: producer, BaseSequence: sequence}}
		builder.Add(time.Now().UnixMilli(), nil, nil)
		req := produceRequest("orders", 1)
		req.Topics[0].Partitions[0].Records = builder.Build()
		resp := must(conn.Request(within(t), req)).(*kmsg.ProduceResponse)
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	expect := func(want error, sequences ...int32) {
		t.Helper()
		for _, sequence := range sequences {
			if err := send(sequence); !errors.Is(err, want) {
				t.Fatalf("batch %d got %v, want %v", sequence, err, want)
			}
		}
	}
	refuse := func(sequence int32) {
		follower.Stop()
		for ctx := within(t); ; check(t, ctx.Err()) {
			resp := must(conn.Request(ctx, produceRequest("orders", 1))).(*kmsg.ProduceResponse)
			if resp.Topics[0].Partitions[0].ErrorCode == kerr.NotEnoughReplicas.Code {
				break
			}
		}
		expect(kerr.NotEnoughReplicas, sequence)
		follower.Restart()
	}

	expect(nil, 0)
	refuse(1)
	expect(kerr.NotEnoughReplicas, 2)
	expect(nil, 1, 2)
	expect(kerr.OutOfOrderSequenceNumber, 4)

	refuse(3)
	expect(kerr.NotEnoughReplicas, 4, 5, 6, 7)
	expect(kerr.OutOfOrderSequenceNumber, 8)

	producer++ // one that the partition does not know could start at any sequence
	refuse(0)
	expect(kerr.NotEnoughReplicas, 1)
	expect(nil, 0, 1)
}
