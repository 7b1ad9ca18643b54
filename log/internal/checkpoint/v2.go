package checkpoint

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/ottla-dev/ottla/log/internal/checkpoint/checkpointpb"
	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol"
)

func encodeV2(c *Checkpoint) ([]byte, error) {
	return proto.Marshal(&pb.Checkpoint{
		TopicId: c.TopicID[:], LogStartOffset: c.Start, HighWatermark: c.HighWatermark,
		Compaction: &pb.Compaction{
			CleanedOffset: c.Compaction.Cleaned, TombstoneOffset: c.Compaction.Tombstone,
			Horizon: c.Compaction.Horizon, RemovedOffset: c.Compaction.Removed,
		},
		Intent: &pb.Intent{Kind: pb.Intent_Kind(c.Intent.Kind), BaseOffset: c.Intent.Base},
		Moves:  c.Moves, Remade: c.Remade,
		Segments: convert(c.Segments, segmentToV2),
		Epochs: convert(c.Epochs, func(e EpochStart) *pb.EpochStart {
			return &pb.EpochStart{Epoch: e.Epoch, Offset: e.Offset}
		}),
		Unreplicated: convert(c.Unreplicated, func(t Transaction) *pb.Transaction {
			return &pb.Transaction{FirstOffset: t.First, MarkerOffset: t.Marker}
		}),
		Suspects: c.DamagedSegments, Producers: c.Producers, ProducersSeen: c.Seen,
	})
}

func decodeV2(payload []byte) (*Checkpoint, bool) {
	var m pb.Checkpoint
	if err := proto.Unmarshal(payload, &m); err != nil {
		return nil, false
	}
	kind, compaction := m.Intent.GetKind(), m.Compaction
	if len(m.TopicId) != len(protocol.TopicID{}) || len(m.Segments) == 0 ||
		kind < pb.Intent_KIND_NONE || kind > pb.Intent_KIND_SWAP {
		return nil, false
	}
	return &Checkpoint{
		TopicID: protocol.TopicID(m.TopicId), Start: m.LogStartOffset, HighWatermark: m.HighWatermark,
		Compaction: cleaner.Progress{
			Cleaned: compaction.GetCleanedOffset(), Tombstone: compaction.GetTombstoneOffset(),
			Horizon: compaction.GetHorizon(), Removed: compaction.GetRemovedOffset(),
		},
		Intent: Intent{Kind: IntentKind(kind), Base: m.Intent.GetBaseOffset()},
		Moves:  m.Moves, Remade: m.Remade,
		Segments: convert(m.Segments, segmentFromV2),
		Epochs: convert(m.Epochs, func(e *pb.EpochStart) EpochStart {
			return EpochStart{Epoch: e.Epoch, Offset: e.Offset}
		}),
		Unreplicated: convert(m.Unreplicated, func(t *pb.Transaction) Transaction {
			return Transaction{First: t.FirstOffset, Marker: t.MarkerOffset}
		}),
		DamagedSegments: m.Suspects, Producers: m.Producers, Seen: m.ProducersSeen,
	}, true
}

func segmentToV2(s segment.Summary) *pb.Segment {
	extent := func(e segment.Extent) *pb.Extent { return &pb.Extent{Bytes: e.Bytes, Checksum: e.Checksum} }
	return &pb.Segment{
		BaseOffset: s.Base, NextOffset: s.Next, Size: s.Size, FirstTimestamp: s.FirstTimestamp,
		MaxTimestamp: s.MaxTimestamp, MaxTimestampOffset: s.MaxTimestampOffset,
		Created: s.Created, Appended: s.Appended, Verified: s.Verified, HasEmpty: s.HasEmpty,
		Index: extent(s.Index), TimeIndex: extent(s.TimeIndex), TxnIndex: extent(s.TxnIndex),
	}
}

func segmentFromV2(s *pb.Segment) segment.Summary {
	extent := func(e *pb.Extent) segment.Extent {
		return segment.Extent{Bytes: e.GetBytes(), Checksum: e.GetChecksum()}
	}
	return segment.Summary{
		Base: s.BaseOffset, Next: s.NextOffset, Size: s.Size, FirstTimestamp: s.FirstTimestamp,
		MaxTimestamp: s.MaxTimestamp, MaxTimestampOffset: s.MaxTimestampOffset,
		Created: s.Created, Appended: s.Appended, Verified: s.Verified, HasEmpty: s.HasEmpty,
		Index: extent(s.Index), TimeIndex: extent(s.TimeIndex), TxnIndex: extent(s.TxnIndex),
	}
}
