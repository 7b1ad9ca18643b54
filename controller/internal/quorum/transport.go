package quorum

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/refusal"
)

const raftMethod = wire.Method[raftFrame, struct{}](wire.KindRaft)

type raftFrame struct {
	From     Peer
	Lineage  uint64
	Messages [][]byte
}

// A link sends Raft's messages to one peer, in order. It drops what it cannot send, and Raft
// sends that again.
type link struct {
	queue chan *pb.Message
	close context.CancelFunc
}

// send queues either the messages with which a leader replicates, or all the others.
func (r *raftNode) send(messages []*pb.Message, replicating bool) {
	for _, m := range messages {
		if (m.GetType() == pb.MsgApp || m.GetType() == pb.MsgHeartbeat) != replicating {
			continue
		}
		select {
		case r.link(m.GetTo()).queue <- m:
		default:
			r.report(m, false)
		}
	}
}

func (r *raftNode) link(raftID uint64) *link {
	if l, ok := r.links[raftID]; ok {
		return l
	}
	ctx, cancel := context.WithCancel(r.ctx)
	l := &link{queue: make(chan *pb.Message, 128), close: cancel}
	r.links[raftID] = l
	peer, lineage := r.peer(raftID), r.replay.roster.Lineage
	r.workers.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case first := <-l.queue:
				r.deliver(ctx, peer, lineage, l.batch(first))
			}
		}
	})
	return l
}

func (l *link) batch(first *pb.Message) []*pb.Message {
	batch := []*pb.Message{first}
	for size := proto.Size(first); size < maxMessageBytes && len(l.queue) > 0; {
		m := <-l.queue
		batch, size = append(batch, m), size+proto.Size(m)
	}
	return batch
}

func (r *raftNode) deliver(ctx context.Context, to Peer, lineage uint64, batch []*pb.Message) {
	if m, ok := r.View().roster.byRaftID(to.RaftID); ok {
		to = m.Peer
	}
	messages, err := marshalAll(batch)
	if err == nil {
		patience := time.Second
		if slices.ContainsFunc(messages, func(m []byte) bool { return len(m) > maxMessageBytes/4 }) {
			patience = transferPatience
		}
		limited, cancel := wire.Patiently(ctx, patience)
		defer cancel()
		address := r.book.address(to)
		_, err = raftMethod.Call(limited, r.opts.Pool, address, raftFrame{r.self, lineage, messages})
		if err != nil {
			r.book.failed(to, address)
		}
		if errors.Is(err, kerr.InconsistentClusterID) { // tell it who it is: see ErrSecondCluster
			_, _ = r.fetch(ctx, address, r.newFetch(), fetchPatience)
		}
	}
	for _, m := range batch {
		if err != nil || m.GetType() == pb.MsgSnap {
			_ = r.do(ctx, func() { r.report(m, err == nil) }) // fails only if the link has closed
		}
	}
}

func (r *raftNode) report(m *pb.Message, delivered bool) {
	status := raft.SnapshotFinish
	if !delivered {
		status = raft.SnapshotFailure
		r.node.ReportUnreachable(m.GetTo())
	}
	if m.GetType() == pb.MsgSnap {
		r.node.ReportSnapshot(m.GetTo(), status)
	}
}

func (r *raftNode) closeStaleLinks() {
	for id, l := range r.links {
		if !r.replay.roster.has(id) && id != r.leader {
			l.close()
			delete(r.links, id)
		}
	}
}

// serveRaft checks what Raft does not: that the messages are meant for this quorum and this disk.
// A heartbeat for the node's previous disk would name entries that this one never had.
func (q *Quorum) serveRaft(ctx context.Context, frame raftFrame) (struct{}, error) {
	v := q.View()
	if v.raft == nil || frame.Lineage != v.roster.Lineage {
		return struct{}{}, refusal.New(kerr.InconsistentClusterID, "it is not a member of this quorum")
	}
	messages := make([]*pb.Message, len(frame.Messages))
	for i, data := range frame.Messages {
		m := &pb.Message{}
		if proto.Unmarshal(data, m) != nil || !travels(m) || m.GetFrom() != frame.From.RaftID {
			return struct{}{}, refusal.New(kerr.InvalidRequest, "malformed Raft message")
		}
		if m.GetTo() != q.self.RaftID {
			return struct{}{}, refusal.New(kerr.InvalidVoterKey, "the message is for another node or disk")
		}
		messages[i] = m
	}
	q.book.heardFrom(frame.From)
	r := v.raft
	return struct{}{}, r.do(ctx, func() {
		r.noteContact(contact{Peer: frame.From, heard: time.Now()})
		for _, m := range messages {
			_ = r.node.Step(m) // refuses only replies from nodes that are no longer members
		}
	})
}

// travels reports whether m is one that members send each other. Raft trusts a message without a
// term as its own node's.
func travels(m *pb.Message) bool {
	switch m.GetType() {
	case pb.MsgApp, pb.MsgAppResp, pb.MsgHeartbeat, pb.MsgHeartbeatResp, pb.MsgSnap, pb.MsgTimeoutNow,
		pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgVote, pb.MsgVoteResp:
		return m.GetTerm() != 0 && m.GetFrom() != 0
	default:
		return false
	}
}
