package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// sendBalanceRequest sends a request of Ottla's private balancing API to a random broker.
func (c *client) sendBalanceRequest(req protocol.BalanceRequest) (report protocol.BalanceReport, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, 3*time.Second)
	defer cancel()
	conn, err := c.connect(ctx, c.anyBroker())
	if err != nil {
		return report, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	body, err := json.Marshal(req)
	if err != nil {
		return report, err
	}
	body, err = conn.Call(protocol.BalanceKey, body)
	if err != nil && !errors.Is(err, protocol.ErrNotKafka) {
		return report, err
	}
	var reply protocol.BalanceReply
	if err != nil || json.Unmarshal(body, &reply) != nil {
		c.failf("bad-response: %+v was answered with %q: %v", req, body, err)
	}
	return reply.Report, kerr.ErrorForCode(reply.ErrorCode)
}

// requestBalancing sends the balancing request that a fault stands for.
func (c *client) requestBalancing(rf resolvedFault) {
	req := protocol.BalanceRequest{Action: protocol.BalanceStep}
	switch rf.Kind {
	case drain:
		req = protocol.BalanceRequest{Action: protocol.BalanceDrain, Brokers: []int32{rf.machine.id}}
	case undrain:
		req = protocol.BalanceRequest{Action: protocol.BalanceUndrain, Brokers: c.plan.brokerIDs()}
	case setFactor:
		req = protocol.BalanceRequest{Action: protocol.BalanceSetFactor, Topic: rf.Partition.topic, Factor: rf.Factor}
	case unpin:
		req = protocol.BalanceRequest{Action: protocol.BalanceUnpin, Topic: rf.Partition.topic}
	}
	_, err := c.sendBalanceRequest(req)
	c.logger.Debug("an operator was answered", "err", err)
}

// hasPendingMove reports whether p has yet to reach a requested replication factor or to leave a draining
// broker. A move that lacks a broker to move to does not count.
func hasPendingMove(image *metadata.Image, p partition) bool {
	spare := slices.ContainsFunc(image.Brokers(), func(b *metadata.Broker) bool {
		return !b.Draining && !slices.Contains(p.Replicas, b.ID)
	})
	draining := slices.ContainsFunc(p.Replicas, func(id int32) bool { return image.Broker(id).Draining })
	// A deleted topic gets its new replication factor only once it is undeleted, but it does have to leave
	// a draining broker.
	return p.Factor != 0 && !p.topic.Deleted() && (p.Factor < len(p.Replicas) || spare) || draining && spare
}

// balance starts the remaining moves and waits for them, so that none begins while the replicas are
// compared.
func (w *workload) balance() {
	c := w.newClient(w.ctx, "balancing operator")
	defer c.close()
	w.await("balance", func() string {
		report, err := c.sendBalanceRequest(protocol.BalanceRequest{Action: protocol.BalanceStep})
		if err != nil || report.Paused != "" || report.Running+report.Waiting > 0 {
			return fmt.Sprintf("%+v, %v", report, err)
		}
		return ""
	})
}
