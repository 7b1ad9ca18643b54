package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	pb "go.etcd.io/raft/v3/raftpb"
	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/wait"
)

// An answer is what came back from one address.
type answer struct {
	fetchReply
	address string
	err     error
}

// survey asks every node that this one knows of where it stands.
func (q *Quorum) survey(ctx context.Context) []answer {
	addresses := q.book.everywhere(q.View().roster, q.self)
	answers := make([]answer, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			reply, err := q.fetch(ctx, address, q.newFetch(), fetchPatience)
			answers[i] = answer{reply, address, err}
		})
	}
	asking.Wait()
	return answers
}

func (a answer) String() string {
	switch {
	case a.err != nil:
		return fmt.Sprintf("%s: %v", a.address, a.err)
	case a.Lineage == 0:
		return fmt.Sprintf("%s: node %d is up, but has no metadata", a.address, a.From.NodeID)
	case !a.Member:
		return fmt.Sprintf("%s: node %d is up, but does not vote", a.address, a.From.NodeID)
	}
	return fmt.Sprintf("%s: node %d is up, at index %d", a.address, a.From.NodeID, a.Applied)
}

func describe(answers []answer) string {
	lines := make([]string, len(answers))
	for i, a := range answers {
		lines[i] = a.String()
	}
	return strings.Join(lines, "; ")
}

// discover returns once the node has a first snapshot: from a running quorum or by founding one.
func (q *Quorum) discover(ctx context.Context) error {
	complaints := newReminder()
	pause := wait.Backoff{First: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		answers := q.survey(ctx)
		var obstacle string
		var err error
		if slices.ContainsFunc(answers, func(a answer) bool { return a.err == nil && a.Lineage != 0 }) {
			obstacle, err = q.join(ctx, answers)
		} else {
			obstacle, err = q.found(answers)
		}
		if err != nil {
			return err
		}
		if obstacle == "" {
			break
		}
		complaints.remind(func() {
			q.log.Warn("waiting for the metadata quorum", "because", obstacle, "peers", describe(answers))
		})
		if !pause.Sleep(ctx) {
			return ctx.Err()
		}
	}
	if q.replay.roster.has(q.self.RaftID) {
		if err := q.adopt(); err != nil {
			return err
		}
	}
	q.publishReplay(func(*View) {})
	return nil
}

// join takes a snapshot from the member that is furthest on.
func (q *Quorum) join(ctx context.Context, answers []answer) (obstacle string, err error) {
	var best answer
	var foreign error
	ours := false
	for _, a := range answers {
		if a.err != nil || a.Lineage == 0 {
			continue
		}
		if err := q.checkCluster(a.ClusterID, "the controller at "+a.address); err != nil {
			foreign = err
			continue
		}
		ours = true
		q.opts.Pool.RaiseLevel(a.Level)
		if a.Member && a.Applied > best.Applied {
			best = a
		}
	}
	if !ours {
		return "", foreign
	}
	if !best.Member {
		// An observer knows a member that the settings may not name.
		i := slices.IndexFunc(answers, func(a answer) bool { return a.Leader.RaftID != 0 })
		if i < 0 {
			return "no voter answers", nil
		}
		best.address = answers[i].Leader.Address
	}
	request := q.newFetch()
	request.Entries, request.Snapshot = true, true
	reply, err := q.fetch(ctx, best.address, request, transferPatience)
	if err != nil || len(reply.Snapshot) == 0 || q.checkCluster(reply.ClusterID, "") != nil {
		return "the controller at " + best.address + " sent no snapshot", nil
	}
	return "", q.replay.take(reply)
}

// found makes the founding record if it falls to this node and every founder is there and empty.
// Anything less could be a cluster whose other nodes are only out of reach.
func (q *Quorum) found(answers []answer) (obstacle string, err error) {
	ids := NodeIDs(q.opts.Founders)
	if q.opts.Store == nil || !slices.Contains(ids, q.self.NodeID) {
		return "no quorum answers, and only the nodes in controller.quorum.voters can found one", nil
	}
	source := q.opts.Random.Fork("founding")
	founding := roster{ClusterID: q.opts.ClusterID, Lineage: randomID(source)}.with(member{q.self, voter})
	level := q.opts.FoundingLevel
	for _, id := range ids {
		if id == q.self.NodeID {
			continue
		}
		i := slices.IndexFunc(answers, func(a answer) bool { return a.err == nil && a.From.NodeID == id })
		if i < 0 {
			return fmt.Sprintf("a new cluster needs all of its voters, and node %d is missing", id), nil
		}
		a := answers[i]
		founding.ClusterID = cmp.Or(founding.ClusterID, a.ClusterID)
		switch {
		case !slices.Equal(a.Founders, ids) || a.From.RaftID == 0:
			return fmt.Sprintf("controller.quorum.voters names %v here but %v on node %d",
				ids, a.Founders, id), nil
		case a.ClusterID != "" && a.ClusterID != founding.ClusterID:
			return fmt.Sprintf("node %d expects cluster %q, not %q", id, a.ClusterID, founding.ClusterID), nil
		case a.HasData && !q.opts.HasData:
			return fmt.Sprintf("node %d holds partitions of an earlier cluster", id), nil
		}
		founding = founding.with(member{a.From, voter})
		level = min(level, max(a.FoundingLevel, format.Level1))
	}
	if q.opts.HasData {
		return "", errors.New("the data directory holds partitions, but no voter has the metadata " +
			"that describes them, and a new cluster would delete them; restore the quorum " +
			"directory (it is in metadata.log.dir, by default the first of log.dirs), name the " +
			"cluster's voters in controller.quorum.voters, or use an empty directory")
	}
	if ids[0] != q.self.NodeID {
		return fmt.Sprintf("node %d has yet to found the cluster", ids[0]), nil
	}
	founding.ClusterID = cmp.Or(founding.ClusterID, newClusterID(source))
	state, err := q.opts.Machine.Found(1, founding.ClusterID, level)
	if err != nil {
		return "", err
	}
	q.log.Info("founding a cluster", "cluster", founding.ClusterID, "voters", ids, "level", level)
	// Nothing may see the new cluster id before it is durable.
	snapshot := newSnapshot(1, 1, level, founding, state)
	if err := saveSnapshot(q.opts.Store, store.State{}, snapshot); err != nil {
		return "", err
	}
	return "", q.replay.restore(snapshot)
}

// newClusterID has Kafka's form. Like Kafka's it never starts with a dash, which tools would take
// for a flag.
func newClusterID(source *random.Source) string {
	var id [16]byte
	_, _ = source.Read(id[:]) // never fails
	id[0] &= 0x7f
	return protocol.FormatUUID(id)
}

// adopt stores what the node has pulled, so that Raft can start from there.
func (q *Quorum) adopt() error {
	stored, err := q.opts.Store.Load()
	if err != nil || stored.Snapshot.GetMetadata().GetIndex() == q.replay.index {
		return err
	}
	return saveSnapshot(q.opts.Store, stored, q.replay.snapshot())
}

// saveSnapshot puts a committed snapshot under what is stored. A node that was a member before
// keeps its vote, and any entries that continue the snapshot, since it may have acknowledged them.
func saveSnapshot(s store.Store, stored store.State, snapshot *pb.Snapshot) error {
	index, term := snapshot.GetMetadata().GetIndex(), snapshot.GetMetadata().GetTerm()
	hard := &pb.HardState{Term: &term, Commit: &index}
	if stored.Hard.GetTerm() >= term {
		hard.Term, hard.Vote = stored.Hard.Term, stored.Hard.Vote
	}
	continues := slices.ContainsFunc(stored.Entries, func(e *pb.Entry) bool {
		return e.GetIndex() == index && e.GetTerm() == term
	})
	if continues {
		hard.Commit = new(max(index, stored.Hard.GetCommit()))
	}
	s.Write(store.Update{Hard: hard, Snapshot: snapshot, DiscardLog: !continues})
	return s.Sync()
}

// A reminder spaces out the warnings about a condition that lasts.
type reminder struct {
	from      time.Time
	sometimes rate.Sometimes
}

// newReminder stays quiet for as long as an ordinary start or election may take.
func newReminder() *reminder {
	return &reminder{time.Now().Add(2 * time.Second), rate.Sometimes{Interval: 10 * time.Second}}
}

func (r *reminder) remind(warn func()) {
	if !time.Now().Before(r.from) {
		r.sometimes.Do(warn)
	}
}
