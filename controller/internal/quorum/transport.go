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

// A link sends Raft's messages to one peer, in order. It drops a message that it cannot send, and Raft
// then sends it again.
type link struct {
	queue chan *pb.Message
	close context.CancelFunc
}

// A messageClass divides Raft's messages by whether they may be sent before the sync.
type messageClass int

const (
	replicationMessages messageClass = iota // a leader's appends and heartbeats
	otherMessages
)

func classOf(m *pb.Message) messageClass {
	if m.GetType() == pb.MsgApp || m.GetType() == pb.MsgHeartbeat {
		return replicationMessages
	}
	return otherMessages
}

// send queues the messages of one class, and skips the rest.
func (r *raftNode) send(messages []*pb.Message, class messageClass) {
	for _, m := range messages {
		if classOf(m) != class {
			continue
		}
		select {
		case r.link(m.GetTo()).queue <- m:
		default:
			r.reportUndelivered(m)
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
		batch = append(batch, m)
		size += proto.Size(m)
	}
	return batch
}

func (r *raftNode) deliver(ctx context.Context, to Peer, lineage uint64, batch []*pb.Message) {
	if m, ok := r.View().roster.byRaftID(to.RaftID); ok {
		to = m.Peer
	}
	messages, err := marshalAll(batch)
	if err == nil {
		timeout := time.Second
		if slices.ContainsFunc(messages, func(m []byte) bool { return len(m) > maxMessageBytes/4 }) {
			timeout = transferTimeout
		}
		limited, cancel := wire.WithRunningTimeout(ctx, timeout)
		defer cancel()
		address := r.addresses.address(to)
		_, err = raftMethod.Call(limited, r.opts.Pool, address, raftFrame{r.self, lineage, messages})
		if err != nil {
			r.addresses.failed(to, address)
		}
		if errors.Is(err, kerr.InconsistentClusterID) {
			// The node may have founded a second cluster. A fetch makes it stop: see ErrSecondCluster.
			_, _ = r.fetch(ctx, address, r.newFetch(), fetchTimeout)
		}
	}
	// r.do fails only if the link has closed, and Raft then needs no report.
	for _, m := range batch {
		if err != nil {
			_ = r.do(ctx, func() { r.reportUndelivered(m) })
		} else if m.GetType() == pb.MsgSnap {
			_ = r.do(ctx, func() { r.node.ReportSnapshot(m.GetTo(), raft.SnapshotFinish) })
		}
	}
}

func (r *raftNode) reportUndelivered(m *pb.Message) {
	r.node.ReportUnreachable(m.GetTo())
	if m.GetType() == pb.MsgSnap {
		r.node.ReportSnapshot(m.GetTo(), raft.SnapshotFailure)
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

// serveRaft passes a peer's messages to Raft. It first checks that they are meant for this quorum and
// this disk, which Raft does not. A heartbeat for the node's previous disk would refer to entries that
// this disk never had.
func (q *Quorum) serveRaft(ctx context.Context, frame raftFrame) (struct{}, error) {
	v := q.View()
	if v.raft == nil || frame.Lineage != v.roster.Lineage {
		return struct{}{}, refusal.New(kerr.InconsistentClusterID, "it is not a member of this quorum")
	}
	messages := make([]*pb.Message, len(frame.Messages))
	for i, data := range frame.Messages {
		m := &pb.Message{}
		err := proto.Unmarshal(data, m)
		if err != nil || !isPeerMessage(m) || m.GetFrom() != frame.From.RaftID {
			return struct{}{}, refusal.New(kerr.InvalidRequest, "malformed Raft message")
		}
		if m.GetTo() != q.self.RaftID {
			return struct{}{}, refusal.New(kerr.InvalidVoterKey, "the message is for another node or disk")
		}
		messages[i] = m
	}
	q.addresses.heardFrom(frame.From)
	r := v.raft
	return struct{}{}, r.do(ctx, func() {
		r.noteContact(contact{Peer: frame.From, heard: time.Now()})
		for _, m := range messages {
			_ = r.node.Step(m) // refuses only replies from nodes that are no longer members
		}
	})
}

// isPeerMessage reports whether m is of a type that members send each other, and has a term and a sender.
// Raft would treat a message without a term as coming from its own node.
func isPeerMessage(m *pb.Message) bool {
	switch m.GetType() {
	case pb.MsgApp, pb.MsgAppResp, pb.MsgHeartbeat, pb.MsgHeartbeatResp, pb.MsgSnap, pb.MsgTimeoutNow,
		pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgVote, pb.MsgVoteResp:
		return m.GetTerm() != 0 && m.GetFrom() != 0
	default:
		return false
	}
}
