package quorum

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/wait"
)

// A member's Raft goroutine waits for every sync. So while its disk hangs, it applies no entry and hears
// of no election. If it leads, its Raft heartbeats stop too, and the others elect a successor after
// Raft's own timeout.
//
// The rest of the node keeps running, and must not act on outdated knowledge. So while a sync is stalled,
// a second goroutine asks the other voters who leads and how far they are, and publishes that in the
// view. The node then stops acting as the controller, sends its calls and its observers to the new
// leader, and knows that its metadata is stale.
//
// The node gives up nothing until another leader exists. So a quorum whose disks are all slow keeps its
// leader.

// stallAfter is how long a sync may take before it counts as stalled. It equals Raft's election timeout,
// after which the followers may elect another leader.
const stallAfter = electionTicks * tickInterval

// A watchedStore is a Store whose syncs are watched for stalls.
type watchedStore struct {
	store.Store
	quorum *Quorum
}

func (s watchedStore) Sync() error { return s.watch(s.Store.Sync) }

func (s watchedStore) Reserve(bytes int) error {
	return s.watch(func() error { return s.Store.Reserve(bytes) })
}

func (s watchedStore) watch(write func() error) error {
	syncing, synced := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() { s.quorum.watchSync(syncing) })
	defer watcher.Wait()
	defer synced()
	return write()
}

// watchSync runs for the duration of one sync, and ctx ends when that sync returns.
func (q *Quorum) watchSync(ctx context.Context) {
	began := time.Now()
	timeout, cancel := wire.WithRunningTimeout(ctx, stallAfter)
	defer cancel()
	<-timeout.Done()
	if ctx.Err() != nil {
		return
	}
	q.log.Warn("the disk of the metadata directory does not answer; until it does, this node "+
		"cannot vote or learn of changes", "dir", q.opts.Dir)
	q.publish(func(v *View) { v.Stalled = true })
	for ctx.Err() == nil {
		if q.View().Lineage() != 0 {
			q.followOthers(q.queryAll(ctx))
		}
		wait.Sleep(ctx, fetchPark)
	}
	q.publish(func(v *View) { v.Stalled = false })
	q.log.Info("the disk of the metadata directory answers again",
		"dir", q.opts.Dir, "after", time.Since(began).Round(time.Millisecond))
}

// followOthers publishes the newest leader that another node knows.
func (q *Quorum) followOthers(results []queryResult) {
	q.publish(func(v *View) {
		for _, a := range results {
			if a.err != nil || a.Leader.RaftID == 0 || a.Leader.NodeID == q.self.NodeID {
				continue
			}
			if a.Term > v.Term || a.Term == v.Term && !v.HasLeader() {
				v.Term, v.Leader = a.Term, a.Leader
				v.Leading = false
			}
		}
	})
}

// A StalledDir is a metadata directory in which a sync has hung for too long.
type StalledDir struct {
	NodeID int32
	Path   string
}

// StalledDirs lists the stalled directories of this node and of the voters that answer it, by node id. It
// needs no leader.
func (q *Quorum) StalledDirs(ctx context.Context) []StalledDir {
	var dirs []StalledDir
	v := q.View()
	if v.Stalled {
		dirs = append(dirs, StalledDir{q.opts.Self.NodeID, q.opts.Dir})
	}
	if v.Lineage() == 0 {
		return dirs
	}
	for _, a := range q.queryAll(ctx) {
		if a.err == nil && a.StalledDir != "" {
			dirs = append(dirs, StalledDir{a.From.NodeID, a.StalledDir})
		}
	}
	slices.SortFunc(dirs, func(a, b StalledDir) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return slices.Compact(dirs) // a node may answer at several addresses
}
