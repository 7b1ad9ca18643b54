package controller

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// smallEntryBytes is the largest entry that is let through without a check for disk space. It is ample
// for what an operator does about a full disk, such as lowering retention.
const smallEntryBytes = 64 << 10

// checkDiskSpace refuses to create topics or partitions, or to write a large entry, while the metadata
// disk is full. That saves the store's reserve for the requests that can free space.
func (a *activeController) checkDiskSpace(req kmsg.Request, d state.Decision) error {
	key := kmsg.Key(req.Key())
	if len(d.Records) == 0 || key == kmsg.DeleteTopics {
		return nil
	}
	entry, err := metadata.Encode(a.image().Level(), d.Records)
	creates := key == kmsg.CreateTopics || key == kmsg.CreatePartitions
	if err != nil || !creates && len(entry) <= smallEntryBytes {
		return err
	}
	err = a.quorum.Reserve(a.ctx, len(entry))
	if errors.Is(err, store.ErrFull) {
		return refusal.New(kerr.KafkaStorageError, "the metadata disk of node %d, the active controller, "+
			"is full; delete a topic or free some space there", a.cfg.NodeID)
	}
	return err
}
