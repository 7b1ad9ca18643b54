package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol"
)

// diskProblems describes each kind of fault, in the order in which they are shown.
var diskProblems = []struct {
	fault protocol.DiskFaultKind
	problem
}{
	{protocol.MetadataDirStalled, problem{
		Kind: "metadata_disk_stalled", meaning: "the node cannot vote or learn of changes",
		Fix: "check the disk and its mount; the node comes back by itself when the disk answers. " +
			"If it is lost and the other voters have a leader, restart the node with an empty metadata.log.dir",
	}},
	{protocol.LogDirStalled, problem{
		Kind: "disk_stalled", meaning: "it does not answer, so its replicas are not served",
		Fix: "check the disk and its mount; its replicas come back by themselves when it answers. " +
			"If it is lost, replace it and restart the broker",
	}},
	{protocol.LogDirFailed, problem{
		Kind: "disk_offline", meaning: "its replicas are not served",
		Fix: "the broker's log has the error; repair or replace the disk, and restart the broker",
	}},
	{protocol.StrayDir, problem{
		Kind: "stray_directory", meaning: "it has records that no topic of the cluster accounts for",
		Fix: "the broker's log says why it was set aside; read it with ottla log dump, " +
			"and then move it out of log.dirs or delete it",
	}},
}

// askDisks asks one broker for its disk faults, through Ottla's private API.
func (r *resolvedTarget) askDisks(ctx context.Context, address string) (reply protocol.DisksReply, err error) {
	conn, _, err := r.connectDirect(ctx, address)
	if err != nil {
		return reply, err
	}
	defer conn.close()
	body, err := conn.Call(protocol.DisksKey, nil)
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	return reply, cmp.Or(err, kerr.ErrorForCode(reply.ErrorCode))
}

// diskFaults lists the directories that nodes cannot use, sorted by node.
//
// DescribeLogDirs gives the same error for a failed directory as for a stalled one, and does not list
// stray directories. So each broker that answered DescribeLogDirs is also asked through askDisks. If it
// cannot answer that, as with Kafka, a directory with an error counts as failed. The bootstrap broker is
// always asked, since any broker knows about the controllers' disks.
func (s *clientSession) diskFaults(ctx context.Context, c *clusterStatus) []protocol.DiskFault {
	type dirKey struct {
		node       int32
		dir        string
		isMetadata bool
	}
	kinds, addresses := map[dirKey]protocol.DiskFaultKind{}, map[string]bool{s.seeds[0]: true}
	for _, b := range c.Brokers {
		for _, dir := range c.dirs[b.ID] {
			addresses[b.Address] = true
			if dir.Err != nil {
				kinds[dirKey{node: b.ID, dir: dir.Dir}] = protocol.LogDirFailed
			}
		}
	}
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for address := range addresses {
		asking.Go(func() {
			reply, _ := s.askDisks(ctx, address)
			mu.Lock()
			defer mu.Unlock()
			for _, f := range reply.Faults {
				kinds[dirKey{f.Node, f.Dir, f.Kind == protocol.MetadataDirStalled}] = f.Kind
			}
		})
	}
	asking.Wait()
	var faults []protocol.DiskFault
	for at, kind := range kinds {
		faults = append(faults, protocol.DiskFault{Node: at.node, Dir: at.dir, Kind: kind})
	}
	slices.SortFunc(faults, func(a, b protocol.DiskFault) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Dir, b.Dir))
	})
	return faults
}

func (h *health) noteDisks(faults []protocol.DiskFault) {
	for _, described := range diskProblems {
		found := described.problem
		for _, f := range faults {
			if f.Kind == described.fault {
				found.Subjects = append(found.Subjects, fmt.Sprintf("%d:%s", f.Node, f.Dir))
			}
		}
		if len(found.Subjects) > 0 {
			h.Problems = append(h.Problems, found)
		}
	}
}
