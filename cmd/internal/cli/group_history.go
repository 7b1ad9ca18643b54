package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol"
)

// rebalances asks a group's coordinator for the group's last rebalances, through Ottla's private API.
func (s *clientSession) rebalances(ctx context.Context, m membership) ([]protocol.Rebalance, error) {
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	conn, _, err := s.connectDirect(ctx, m.coordinatorAddress)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	body, err := conn.Call(protocol.RebalancesKey, []byte(m.Name))
	if err != nil {
		return nil, fmt.Errorf("the coordinator does not give them, and may not be Ottla: %w", err)
	}
	var reply protocol.RebalancesReply
	err = json.Unmarshal(body, &reply)
	return reply.Rebalances, errors.Join(err, kerr.ErrorForCode(reply.ErrorCode))
}

// noticeableWaitMillis is the shortest wait that the text output shows. Shorter ones are mostly just round
// trips. The JSON has every wait.
const noticeableWaitMillis = 100

func renderRebalances(p *page, rebalances []protocol.Rebalance) {
	t := p.table("REBALANCE", "TOOK", "STATE", "CAUSE")
	for _, r := range rebalances {
		cause := r.Reason
		if r.CausedBy != nil {
			cause += ": " + describeMember(*r.CausedBy)
		}
		t.row(r.Started.Local().Format(time.DateTime), formatMillis(r.Millis), r.State, cause)
		if r.ClientReason != "" {
			t.remark("it said: " + r.ClientReason)
		}
		for _, w := range r.HeldUpBy {
			if w.Millis >= noticeableWaitMillis {
				t.remark("held up: " + describeWait(w))
			}
		}
	}
}

// describeMember names a member by its client id and host. It adds the last characters of the member id,
// since the members of a group often share a client id.
func describeMember(m protocol.GroupMember) string {
	const idRunes = 6
	if m.Host == "" {
		return m.ID
	}
	id := []rune(m.ID)
	return fmt.Sprintf("%s@%s [%s]", m.ClientID, m.Host, string(id[max(len(id)-idRunes, 0):]))
}

func describeWait(w protocol.MemberWait) string {
	who, took := describeMember(w.Member), formatMillis(w.Millis)
	switch w.Outcome {
	case "waiting":
		return fmt.Sprintf("%s has yet to %s, after %s", who, w.For, took)
	case "gone":
		return fmt.Sprintf("%s did not %s in %s", who, w.For, took)
	}
	return fmt.Sprintf("%s took %s to %s", who, took, w.For)
}

func formatMillis(millis int64) string {
	d := time.Duration(millis) * time.Millisecond
	if d > time.Second {
		d = d.Round(100 * time.Millisecond)
	}
	return d.String()
}
