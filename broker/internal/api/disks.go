package api

import (
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

// maxListedStrays bounds the stray directories that one reply lists.
const maxListedStrays = 1000

// disks serves the private [protocol.DisksKey]. It waits for no disk, and needs no quorum.
func (b *BrokerHandler) disks(c *call, _ struct{}) (reply protocol.DisksReply) {
	for _, usage := range b.Logs.Usage() {
		fault := protocol.DiskFault{Node: c.Config.NodeID, Dir: absolute(usage.Path)}
		switch {
		case usage.Err != nil:
			fault.Kind = protocol.LogDirFailed
		case usage.Stalled:
			fault.Kind = protocol.LogDirStalled
		default:
			continue
		}
		reply.Faults = append(reply.Faults, fault)
	}
	strays := b.Logs.Strays()
	for _, path := range strays[:min(len(strays), maxListedStrays)] {
		reply.Faults = append(reply.Faults, protocol.DiskFault{Node: c.Config.NodeID, Dir: absolute(path), Kind: protocol.StrayDir})
	}
	for _, dir := range c.Controller.StalledDirs(c.ctx) {
		reply.Faults = append(reply.Faults,
			protocol.DiskFault{Node: dir.NodeID, Dir: dir.Path, Kind: protocol.MetadataDirStalled})
	}
	if err := c.Controller.Stale(); err != nil {
		reply.Stale = err.Error()
	}
	return reply
}

// absolute returns path as an absolute path, or unchanged if the working directory is unknown.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

func decodeDisks(body []byte) (struct{}, error) {
	if len(body) > 0 {
		return struct{}{}, protocol.ErrMalformed
	}
	return struct{}{}, nil
}

// authorizeDisks requires the same right as DescribeLogDirs does.
func authorizeDisks(c *call, _ struct{}, serve func() protocol.DisksReply) protocol.DisksReply {
	if !c.may(acl.Describe, acl.Cluster()) {
		return protocol.DisksReply{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
	}
	return serve()
}
