package controller

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/controller/internal/quorum"
)

// quorumOptions works out from the settings which nodes may found a cluster, and whether this node asks
// to become a voter.
func (n *Node) quorumOptions() (quorum.Options, error) {
	cfg, opts := n.cfg, n.opts
	if cfg.ClusterID != "" && opts.ClusterID != "" && cfg.ClusterID != opts.ClusterID {
		return quorum.Options{}, fmt.Errorf("the cluster id is set to %q, but the data directory "+
			"belongs to cluster %q; correct the setting or use another directory",
			cfg.ClusterID, opts.ClusterID)
	}
	q := quorum.Options{
		Self:  quorum.Peer{NodeID: cfg.NodeID, Address: opts.Address, Directory: opts.DirectoryID},
		Store: opts.Store, Dir: cfg.MetadataDir, Machine: n.machine, Pool: n.pool, Logger: n.log,
		Random:    opts.Random.Fork("quorum"),
		Seeds:     cfg.BootstrapServers,
		ClusterID: cmp.Or(opts.ClusterID, cfg.ClusterID), HasData: opts.HasData,
		Volunteer:     cfg.IsController && (len(cfg.Voters) > 0 || cfg.QuorumAutoJoin),
		SnapshotEvery: opts.SnapshotEvery,
		FoundingLevel: cmp.Or(opts.FoundingLevel, opts.levels.Max),
	}
	for _, v := range cfg.Voters {
		q.Founders = append(q.Founders, quorum.Peer{NodeID: v.ID, Address: v.Address})
	}
	slices.SortFunc(q.Founders, func(a, b quorum.Peer) int { return cmp.Compare(a.NodeID, b.NodeID) })
	if len(q.Founders) == 0 && len(q.Seeds) == 0 {
		q.Founders = []quorum.Peer{q.Self}
	}
	return q, nil
}
