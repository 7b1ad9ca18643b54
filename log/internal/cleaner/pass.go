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
	lastBatches  producer.LastBatches
	epochStarts  []int64
	transactions transactions
	maxKeys      int
	latest       map[digest]int64
	salted       []byte   // the salt, then room for a key
	progress     Progress // Cleaned is how far Map has got
}

// NewPass prepares a pass whose key map takes at most about mapBytes. aborts must be all the aborted
// transactions that overlap the segments.
//
// Two kinds of batch keep their header even if they lose every record: lastBatches, and those at the
// ascending offsets epochStarts. From these a new replica learns the producer state and where each leader
// epoch began.
func NewPass(log Log, lastBatches producer.LastBatches, epochStarts []int64, aborts []segment.Abort, mapBytes int64) *Pass {
	p := &Pass{
		log: log, lastBatches: lastBatches, epochStarts: epochStarts, transactions: newTransactions(aborts),
		maxKeys: int(max(1, mapBytes/bytesPerKey)),
		latest:  map[digest]int64{}, salted: make([]byte, saltBytes),
		progress: Progress{Cleaned: log.firstDirty()},
	}
	rand.Read(p.salted)
	return p
}

// Progress returns the log's new progress. It is valid once every segment below its Cleaned offset has been
// copied.
func (p *Pass) Progress() Progress { return p.progress }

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
		err := eachBatch(ctx, s, p.progress.Cleaned, func(b record.Batch) error {
			full := false
			if _, aborted := p.transactions.abortOf(b); !aborted && !b.IsControl() {
				if err := b.Each(func(r record.Record) bool { full = !p.note(r); return !full }); err != nil {
					return err
				}
			}
			if full {
				return errFull
			}
			p.progress.Cleaned = b.LastOffset() + 1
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

// note adds a record's key to the map, and reports whether there was room for it.
func (p *Pass) note(r record.Record) bool {
	if r.Offset < p.progress.Cleaned || r.Key == nil {
		return true
	}
	key := p.digest(r.Key)
	if _, known := p.latest[key]; !known && len(p.latest) >= p.maxKeys {
		return false
	}
	p.latest[key], p.progress.Cleaned = r.Offset, r.Offset+1
	return true
}

// Copy writes the batches of the sources that are to be kept to out, and reports whether anything was
// removed or rewritten. The header of the last batch is always kept, so out ends where the sources did and
// a reader can get there. checkRoom is called before each write.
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
			if kept.Count() == 0 && b.LastOffset() != end-1 && !p.lastBatches.Contains(b) && !startsEpoch {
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

// filter returns what is to be kept of a batch, which may be only its header.
func (p *Pass) filter(b record.Batch) (record.Batch, error) {
	if b.BaseOffset() >= p.progress.Cleaned || (b.IsControl() && p.needsMarker(b)) {
		return b, nil
	}
	if _, aborted := p.transactions.abortOf(b); aborted && !b.IsControl() {
		return b.Filter(record.NoTimestamp, func(record.Record) bool { return false })
	}
	// A tombstone gets its delete horizon once all the records that it deletes are gone (KIP-534), and a
	// marker once all the records of its transaction are.
	mapped := b.LastOffset() < p.progress.Cleaned
	horizon, hasHorizon := b.DeleteHorizon()
	// A horizon in a batch that this replica has not compacted yet was copied from another replica. It says
	// nothing about what this one has removed.
	hasHorizon = hasHorizon && b.LastOffset() < p.log.firstDirty()
	newHorizon := int64(record.NoTimestamp)
	if mapped && !hasHorizon {
		newHorizon = p.log.Now + p.log.Settings.DeleteRetention.Milliseconds()
	}
	expired := mapped && hasHorizon && p.log.expired(b.LastOffset(), horizon)

	hasTombstone := false
	kept, err := b.FilterAt(record.Levels(p.log.Settings.CompressionLevels), newHorizon, func(r record.Record) bool {
		if r.Offset >= p.progress.Cleaned {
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
	if err == nil && hasTombstone && mapped && p.progress.Horizon == 0 {
		horizon, _ := kept.DeleteHorizon()
		p.progress.Tombstone, p.progress.Horizon = b.LastOffset(), max(1, horizon)
	}
	return kept, err
}

// needsMarker reports whether a marker must stay, because its transaction still has a batch or because the
// producer state depends on it.
func (p *Pass) needsMarker(b record.Batch) bool {
	return p.transactions.remaining[b.ProducerID()] || p.lastBatches.Contains(b)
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
