package quorum

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// fetchMethod asks a node for its term, leader and applied index, and optionally for entries. It has
// three uses: observers pull the log with it, new nodes find each other with it, and followers keep one
// parked at the leader to learn at once of its death.
const fetchMethod = wire.Method[fetchRequest, fetchReply](wire.KindFetch)

const (
	// fetchPark is how long the receiver holds a fetch that parks, which makes it a long poll.
	// fetchTimeout is how much longer the sender waits before it treats the receiver as silent.
	fetchPark    = 100 * time.Millisecond
	fetchTimeout = 500 * time.Millisecond
	// transferTimeout is for calls that may carry a snapshot.
	transferTimeout = 30 * time.Second
	maxMessageBytes = 1 << 20
)

// A fetchRequest travels as JSON, so its fields are never renamed.
type fetchRequest struct {
	From      Peer
	Lineage   uint64 // zero until the sender belongs to a quorum
	Volunteer bool   // the sender asks to become a voter
	Applied   uint64
	Term      uint64
	Leader    uint64 // the Raft id of the leader that the sender knows
	Park      bool   // hold the reply for up to fetchPark, unless there is something new to send
	Entries   bool   // send the entries after Applied
	Snapshot  bool   // if those entries have been compacted away, send the snapshot

	Expects *expectedVoter `json:",omitempty"`
}

// A fetchReply travels as JSON at format level 1, so its fields are never renamed.
type fetchReply struct {
	From      Peer
	ClusterID string
	Lineage   uint64 // zero until the node belongs to a quorum
	// Level is the cluster's format level. It lets a node that is behind ask for the snapshot in that
	// level's encoding. The first release sends none.
	Level format.Level `json:",omitempty"`

	// The next three are sent only by a node that belongs to no quorum yet.
	Founders []int32 `json:",omitempty"`
	HasData  bool    `json:",omitempty"`
	// FoundingLevel is the highest format level at which the node would found a cluster. The first
	// release sends none.
	FoundingLevel format.Level `json:",omitempty"`

	Term    uint64
	Leader  Peer
	Applied uint64
	Member  bool // the node is a member, so it keeps the log and can serve it
	Listed  bool // the node's roster lists the sender of the request
	// StalledDir is the node's metadata directory, if that is stalled.
	StalledDir string `json:",omitempty"`

	Trimmed  bool     `json:",omitempty"` // the entries are gone: ask for the snapshot
	Snapshot []byte   `json:",omitempty"`
	Entries  [][]byte `json:",omitempty"`
}

func (q *Quorum) newFetch() fetchRequest {
	v := q.View()
	return fetchRequest{
		From: q.self, Lineage: v.roster.Lineage, Volunteer: q.opts.Volunteer,
		Applied: v.Applied, Term: v.Term, Leader: v.Leader.RaftID,
	}
}

func (q *Quorum) fetch(
	ctx context.Context, address string, request fetchRequest, timeout time.Duration,
) (fetchReply, error) {
	limited, cancel := wire.WithRunningTimeout(ctx, timeout)
	defer cancel()
	request.Expects = q.View().roster.expectedVoterAt(address)
	reply, err := fetchMethod.Call(limited, q.opts.Pool, address, request)
	switch {
	case err != nil && limited.Err() != nil:
		return reply, errNoAnswer
	case err != nil:
		return reply, err
	case request.Lineage != 0 && reply.Lineage != 0 && reply.Lineage != request.Lineage:
		return reply, foreignError(reply.ClusterID, q.View().roster.ClusterID)
	}
	if request.Lineage != 0 {
		q.opts.Pool.RaiseLevel(reply.Level)
		q.noteCommitted(reply)
	}
	q.addresses.reached(reply.From, address)
	return reply, nil
}

var errNoAnswer = errors.New("no answer")

func foreignError(theirs, ours string) error {
	if theirs != ours {
		return fmt.Errorf("it belongs to cluster %q, not %q", theirs, ours)
	}
	return errors.New("it belongs to another quorum with the same cluster id; if that one was " +
		"recovered from a lost majority, restart this node without its quorum directory")
}

func (q *Quorum) serveFetch(ctx context.Context, request fetchRequest) (fetchReply, error) {
	select {
	case <-q.ready:
	case <-ctx.Done():
		return fetchReply{}, ctx.Err()
	}
	v := q.View()
	if v.roster.Lineage == 0 {
		if q.configuredAlone() {
			return fetchReply{}, refusal.New(kerr.NotController, "it is still starting")
		}
		return fetchReply{
			From: q.self, ClusterID: q.opts.ClusterID,
			Founders: NodeIDs(q.opts.Founders), HasData: q.opts.HasData,
			FoundingLevel: q.opts.FoundingLevel,
		}, nil
	}
	ours := request.Lineage == v.roster.Lineage
	if ours {
		q.addresses.heardFrom(request.From)
		if v.raft != nil {
			v.raft.sawFetch(request)
		}
	} else {
		q.stopIfSecondCluster(request, v.roster)
	}
	if ours && request.Park {
		v = q.awaitFor(ctx, fetchPark, func(v View) bool {
			newLeader := v.HasLeader() && v.Term >= request.Term && v.Leader.RaftID != request.Leader
			return request.Entries && (newLeader || v.raft != nil && v.Applied > request.Applied)
		})
	}
	reply := fetchReply{
		From: q.self, ClusterID: v.roster.ClusterID, Lineage: v.roster.Lineage, Level: v.level,
		Term: v.Term, Leader: v.Leader, Applied: v.Applied,
		Member: v.raft != nil, Listed: v.roster.has(request.From.RaftID),
	}
	if v.Stalled {
		reply.StalledDir = q.opts.Dir
	}
	if v.raft == nil || !request.Entries || request.Applied >= v.Applied ||
		!ours && request.Lineage != 0 {
		return reply, nil
	}
	return reply, reply.fill(v.raft.memory, request)
}

// fill adds the entries that the request asks for. If they have been compacted away, it adds the snapshot
// or sets Trimmed.
func (reply *fetchReply) fill(log *raft.MemoryStorage, request fetchRequest) error {
	entries, err := log.Entries(request.Applied+1, reply.Applied+1, maxMessageBytes)
	if err == nil {
		reply.Entries, err = marshalAll(entries)
		return err
	}
	if !request.Snapshot {
		reply.Trimmed = true
		return nil
	}
	snapshot, err := log.Snapshot()
	if err == nil {
		reply.Snapshot, err = proto.Marshal(snapshot)
	}
	return err
}

// applyFetched applies the snapshot or the entries in a reply.
func (r *replay) applyFetched(reply fetchReply) error {
	if len(reply.Snapshot) > 0 {
		snapshot := &pb.Snapshot{}
		if err := proto.Unmarshal(reply.Snapshot, snapshot); err != nil {
			return fmt.Errorf("read the snapshot from node %d: %w", reply.From.NodeID, err)
		}
		return r.restore(snapshot)
	}
	for _, data := range reply.Entries {
		entry := &pb.Entry{}
		if err := proto.Unmarshal(data, entry); err != nil {
			return fmt.Errorf("read an entry from node %d: %w", reply.From.NodeID, err)
		}
		if _, err := r.apply(entry); err != nil {
			return err
		}
	}
	return nil
}

func marshalAll[M proto.Message](messages []M) ([][]byte, error) {
	out := make([][]byte, len(messages))
	for i, m := range messages {
		var err error
		out[i], err = proto.Marshal(m)
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}
