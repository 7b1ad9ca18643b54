package cleaner

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ottla-dev/ottla/internal/stepwise"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// bytesPerKey is what an entry of the key map takes when the map has just grown.
	bytesPerKey = 56
	writeBytes  = 256 << 10
	saltBytes   = 16
)

// A digest stands for a key. It is salted, so that nobody can make two keys collide.
type digest [16]byte

// A Pass is one compaction of a log: Map, then Copy for each group of segments in order.
type Pass struct {
	log          Log
	anchors      producer.Anchors
	epochStarts  []int64
	transactions transactions
	maxKeys      int
	latest       map[digest]int64
	salted       []byte // the salt, then room for a key
	marks        Marks  // Cleaned is how far Map came
}

// NewPass prepares a pass whose key map takes at most about mapBytes. Anchors keep their header
// even if they lose every record, and so do the batches at epochStarts, which rise: from those a
// new replica learns where each leader epoch began. aborts are all that overlap the segments.
func NewPass(log Log, anchors producer.Anchors, epochStarts []int64, aborts []segment.Abort, mapBytes int64) *Pass {
	p := &Pass{
		log: log, anchors: anchors, epochStarts: epochStarts, transactions: newTransactions(aborts),
		maxKeys: int(max(1, mapBytes/bytesPerKey)),
		latest:  map[digest]int64{}, salted: make([]byte, saltBytes),
		marks: Marks{Cleaned: log.firstDirty()},
	}
	rand.Read(p.salted)
	return p
}

// Marks is the log's progress, once every segment below Marks().Cleaned has been copied.
func (p *Pass) Marks() Marks { return p.marks }

func (p *Pass) digest(key []byte) digest {
	p.salted = append(p.salted[:saltBytes], key...)
	sum := sha256.Sum256(p.salted)
	return digest(sum[:len(digest{})])
}

// Map notes the last offset of each dirty key. It stops early, possibly inside a batch, if the
// map fills; the next pass goes on from there.
func (p *Pass) Map(ctx context.Context, segments []*segment.Segment) error {
	errFull := errors.New("the key map is full")
	for _, s := range segments {
		err := eachBatch(ctx, s, p.marks.Cleaned, func(b record.Batch) error {
			full := false
			if _, aborted := p.transactions.abortOf(b); !aborted && !b.IsControl() {
				if err := b.Each(func(r record.Record) bool { full = !p.note(r); return !full }); err != nil {
					return err
				}
			}
			if full {
				return errFull
			}
			p.marks.Cleaned = b.LastOffset() + 1
			return nil
		})
		if errors.Is(err, errFull) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// note reports whether there was room for the record's key.
func (p *Pass) note(r record.Record) bool {
	if r.Offset < p.marks.Cleaned || r.Key == nil {
		return true
	}
	key := p.digest(r.Key)
	if _, known := p.latest[key]; !known && len(p.latest) >= p.maxKeys {
		return false
	}
	p.latest[key], p.marks.Cleaned = r.Offset, r.Offset+1
	return true
}

// Copy writes what is to be kept of the sources to out, and reports whether anything was removed
// or rewritten. The last batch always leaves its header, so out ends where the sources did and a
// reader can always get there. checkRoom is asked before each write.
func (p *Pass) Copy(ctx context.Context, sources []*segment.Segment, out *segment.Segment,
	checkRoom func() error,
) (changed bool, err error) {
	end := sources[len(sources)-1].Summary().Next
	var buffer []byte
	for _, s := range sources {
		appended := s.Summary().Appended // compaction must not make records look younger
		flush := func() error {
			if out.Summary().Size+int64(len(buffer)) > math.MaxInt32 {
				return errors.New("the compacted segment would exceed 2 GiB")
			}
			if err := checkRoom(); err != nil {
				return err
			}
			_, err := out.Append(buffer, p.log.Settings.IndexIntervalBytes, segment.Freshness{Now: appended})
			buffer = buffer[:0]
			return err
		}
		err := eachBatch(ctx, s, s.Base(), func(b record.Batch) error {
			kept, err := p.filter(b)
			if err != nil {
				return err
			}
			_, startsEpoch := slices.BinarySearch(p.epochStarts, b.BaseOffset())
			if kept.Count() == 0 && b.LastOffset() != end-1 && !p.anchors.Hold(b) && !startsEpoch {
				changed = true
				return nil
			}
			p.transactions.copied(kept, out)
			changed = changed || &kept[0] != &b[0]
			buffer = stepwise.Append(buffer, kept)
			if len(buffer) >= writeBytes {
				return flush()
			}
			return nil
		})
		if err == nil && len(buffer) > 0 {
			err = flush()
		}
		if err != nil {
			return false, err
		}
	}
	return changed, nil
}

func (p *Pass) filter(b record.Batch) (record.Batch, error) {
	if b.BaseOffset() >= p.marks.Cleaned || (b.IsControl() && p.needsMarker(b)) {
		return b, nil
	}
	if _, aborted := p.transactions.abortOf(b); aborted && !b.IsControl() {
		return b.Filter(record.NoTimestamp, func(record.Record) bool { return false })
	}
	// A tombstone's time starts to run once all that it deletes is gone (KIP-534), and a marker's
	// once all of its transaction is.
	mapped := b.LastOffset() < p.marks.Cleaned
	horizon, stamped := b.DeleteHorizon()
	// A stamp that was copied from another replica says nothing of what this one has removed.
	stamped = stamped && b.LastOffset() < p.log.firstDirty()
	newHorizon := int64(record.NoTimestamp)
	if mapped && !stamped {
		newHorizon = p.log.Now + p.log.Settings.DeleteRetention.Milliseconds()
	}
	expired := mapped && stamped && p.log.expired(b.LastOffset(), horizon)

	hasTombstone := false
	kept, err := b.FilterAt(record.Levels(p.log.Settings.CompressionLevels), newHorizon, func(r record.Record) bool {
		if r.Offset >= p.marks.Cleaned {
			return true
		}
		if b.IsControl() {
			hasTombstone = !expired
			return !expired
		}
		if r.Key == nil || r.Offset < p.latest[p.digest(r.Key)] || (r.Value == nil && expired) {
			return false
		}
		hasTombstone = hasTombstone || r.Value == nil
		return true
	})
	if err == nil && hasTombstone && mapped && p.marks.Horizon == 0 {
		horizon, _ := kept.DeleteHorizon()
		p.marks.Tombstone, p.marks.Horizon = b.LastOffset(), max(1, horizon)
	}
	return kept, err
}

func (p *Pass) needsMarker(b record.Batch) bool {
	return p.transactions.remaining[b.ProducerID()] || p.anchors.Hold(b)
}

func eachBatch(ctx context.Context, s *segment.Segment, from int64, visit func(record.Batch) error) error {
	if s.Summary().Next <= from {
		return nil
	}
	scanner := s.Batches(from)
	defer scanner.Close()
	for scanner.Next() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(scanner.Batch()); err != nil {
			return fmt.Errorf("batch at offset %d: %w", scanner.Batch().BaseOffset(), err)
		}
	}
	return scanner.Err()
}
