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

// A queryResult is the reply or the error from one address.
type queryResult struct {
	fetchReply
	address string
	err     error
}

// queryAll sends a fetch to every known address at once, and waits for all the results.
func (q *Quorum) queryAll(ctx context.Context) []queryResult {
	addresses := q.addresses.allAddresses(q.View().roster, q.self)
	results := make([]queryResult, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			reply, err := q.fetch(ctx, address, q.newFetch(), fetchTimeout)
			results[i] = queryResult{reply, address, err}
		})
	}
	asking.Wait()
	return results
}

func (a queryResult) String() string {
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

func describe(results []queryResult) string {
	lines := make([]string, len(results))
	for i, a := range results {
		lines[i] = a.String()
	}
	return strings.Join(lines, "; ")
}

// discover is the first step of a node that has no stored metadata. It returns once the node has a
// snapshot, either from a running quorum or by founding a cluster.
func (q *Quorum) discover(ctx context.Context) error {
	warnings := newWarningLimiter()
	pause := wait.Backoff{First: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		results := q.queryAll(ctx)
		var obstacle string
		var err error
		if slices.ContainsFunc(results, func(a queryResult) bool { return a.err == nil && a.Lineage != 0 }) {
			obstacle, err = q.join(ctx, results)
		} else {
			obstacle, err = q.foundCluster(results)
		}
		if err != nil {
			return err
		}
		if obstacle == "" {
			break
		}
		warnings.do(func() {
			q.log.Warn("waiting for the metadata quorum", "because", obstacle, "peers", describe(results))
		})
		if !pause.Sleep(ctx) {
			return ctx.Err()
		}
	}
	if q.replay.roster.has(q.self.RaftID) {
		if err := q.storePulledLog(); err != nil {
			return err
		}
	}
	q.publishReplay(func(*View) {})
	return nil
}

// join fetches a snapshot from the member that has applied most. If it cannot do so yet, obstacle says
// why.
func (q *Quorum) join(ctx context.Context, results []queryResult) (obstacle string, err error) {
	var best queryResult
	var foreign error
	ours := false
	for _, a := range results {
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
		// Only observers answered. They may know a leader that this node's settings do not name.
		i := slices.IndexFunc(results, func(a queryResult) bool { return a.Leader.RaftID != 0 })
		if i < 0 {
			return "no voter answers", nil
		}
		best.address = results[i].Leader.Address
	}
	request := q.newFetch()
	request.Entries, request.Snapshot = true, true
	reply, err := q.fetch(ctx, best.address, request, transferTimeout)
	if err != nil || len(reply.Snapshot) == 0 || q.checkCluster(reply.ClusterID, "") != nil {
		return "the controller at " + best.address + " sent no snapshot", nil
	}
	return "", q.replay.applyFetched(reply)
}

// foundCluster creates the first snapshot of a new cluster. If it cannot do so yet, obstacle says why.
//
// Only the founder with the lowest node id does this, and only once every founder has answered that it
// has no metadata. A founder that does not answer could belong to an existing cluster.
func (q *Quorum) foundCluster(results []queryResult) (obstacle string, err error) {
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
		i := slices.IndexFunc(results, func(a queryResult) bool { return a.err == nil && a.From.NodeID == id })
		if i < 0 {
			return fmt.Sprintf("a new cluster needs all of its voters, and node %d is missing", id), nil
		}
		a := results[i]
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
	state, err := q.opts.Machine.InitialSnapshot(1, founding.ClusterID, level)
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

// newClusterID returns an id in Kafka's form. As in Kafka, it never starts with a dash, which tools would
// take for a flag.
func newClusterID(source *random.Source) string {
	var id [16]byte
	_, _ = source.Read(id[:]) // never fails
	id[0] &= 0x7f
	return protocol.FormatUUID(id)
}

// storePulledLog stores a snapshot of what the node has pulled as an observer, so that Raft can start
// from there.
func (q *Quorum) storePulledLog() error {
	stored, err := q.opts.Store.Load()
	if err != nil || stored.Snapshot.GetMetadata().GetIndex() == q.replay.index {
		return err
	}
	return saveSnapshot(q.opts.Store, stored, q.replay.snapshot())
}

// saveSnapshot stores a committed snapshot. A node that was a member before keeps its vote. It also keeps
// any stored entries that continue the snapshot, because it may have acknowledged them to a leader.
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

// A warningLimiter spaces out the warnings about a lasting condition.
type warningLimiter struct {
	from      time.Time
	sometimes rate.Sometimes
}

// newWarningLimiter allows no warning for 2 s, which an ordinary start or election may take, and then one
// every 10 s.
func newWarningLimiter() *warningLimiter {
	return &warningLimiter{time.Now().Add(2 * time.Second), rate.Sometimes{Interval: 10 * time.Second}}
}

func (r *warningLimiter) do(warn func()) {
	if !time.Now().Before(r.from) {
		r.sometimes.Do(warn)
	}
}
