package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// anyLineage stands for the quorum's random one in the fuzzer's inputs.
const anyLineage = 7777777

func seedCall[Call call[Reply], Reply any](f *testing.F, c Call) {
	body, err := json.Marshal(envelope[Call]{anyLineage, c})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(append([]byte{1, byte(c.kind())}, body...))
	f.Add(append([]byte{2, byte(c.kind())}, body...))
}

// No call panics, hangs or commits an entry that cannot be applied.
func FuzzServe(f *testing.F) {
	from := BrokerProcess{ID: 1, BrokerEpoch: 4}
	levels := metadata.Levels{Min: format.MinLevel, Max: format.MaxLevel}
	seedCall(f, registerBrokerCall{Broker: metadata.Broker{ID: 2, Levels: levels}})
	seedCall(f, registerControllerCall{metadata.Controller{ID: 2, Levels: levels}})
	seedCall(f, heartbeatCall{From: from, Park: true, Probed: []peerProbe{{}}, LogEnds: []state.LogEnd{{}}})
	seedCall(f, alterPartitionCall{from, []ISRChange{{ISR: []BrokerProcess{from}}}})
	seedCall(f, resignCall{From: from, Partitions: []PartitionID{{}}})
	seedCall(f, producerIDsCall{from})
	seedCall(f, leaveCall{From: from})
	seedCall(f, adminCall{19, 7, createRequest("u", 1, 1).AppendTo(nil), time.Second, nil})
	f.Add(fmt.Appendf([]byte{1, byte(wire.KindFetch)}, `{"Lineage":%d,"Applied":1,"Entries":true}`, anyLineage))
	f.Fuzz(func(t *testing.T, request []byte) {
		inCluster(t, func(c *cluster) {
			h := c.startAlone()
			request := bytes.ReplaceAll(request,
				fmt.Append(nil, anyLineage), fmt.Append(nil, h.quorum.View().Lineage()))
			reply, err := h.Serve(context.Background(), request)
			if err == nil && len(reply) < 2 {
				c.t.Errorf("the reply is %q", reply)
			}
			if err := h.Err(); err != nil && refusal.Code(err) == kerr.UnknownServerError.Code {
				c.t.Errorf("the node stopped: %v", err)
			}
		})
	})
}

func TestCallFromAnotherQuorumIsNotServed(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, h := c.hosts[c.leader()], c.hosts[c.follower()]
		method := wire.Method[envelope[producerIDsCall], producerIDs](wire.KindProducerIDs)
		_, err := method.Call(c.t.Context(), h.pool, leader.controllerAddress,
			envelope[producerIDsCall]{anyLineage, producerIDsCall{BrokerProcess{ID: h.id, BrokerEpoch: h.epoch.Load()}}})
		c.expect(err, kerr.NotController)
	})
}

func TestAdminRefusesAPIsThatAreNotTheControllers(t *testing.T) {
	inCluster(t, func(c *cluster) {
		if resp, _, err := c.startAlone().Admin(c.t.Context(), kmsg.NewPtrMetadataRequest()); err == nil {
			t.Errorf("got %+v", resp)
		}
	})
}
