package controller

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// MaxCallBytes is the largest call that a controller listener must accept. A snapshot of the metadata
// travels in one call. At format level 1, JSON makes it a third larger. Raising the level makes the
// snapshot itself larger, but less than twice as large.
const MaxCallBytes = 2 * maxMetadataBytes

// maxMetadataBytes is the snapshot size beyond which clients cannot add metadata. The rest of
// MaxCallBytes is for what the cluster adds by itself, such as registrations and longer replica lists.
const maxMetadataBytes = 64 << 20

// A sizeLimit keeps the metadata small enough to be sent to a node that has none. Measuring the size
// means encoding a snapshot, so it keeps a cheap upper bound, and measures only when that bound reaches
// the limit.
type sizeLimit struct {
	limit int
	bound int          // the last size measured, plus every entry since; zero before the first measurement
	level format.Level // of the last measurement, since each level has its own encoding
}

func (s *sizeLimit) committed(entryBytes int) {
	if s.bound > 0 {
		s.bound += entryBytes
	}
}

// checkOrPurge is like check, but first tries to make room by purging the oldest deleted topics. It
// returns the decision with those purges added.
func (s *sizeLimit) checkOrPurge(image *metadata.Image, d state.Decision) (state.Decision, error) {
	refused := s.check(image, d)
	if !errors.Is(refused, kerr.PolicyViolation) {
		return d, refused
	}
	after, err := image.Apply(image.Index()+1, d.Records)
	if err != nil {
		return d, err
	}
	// Each try encodes a snapshot. To need few tries, each purges four times as many topics as the last.
	for oldest, n := after.DeletedTopicsByAge(), 1; len(oldest) > 0; n *= 4 {
		n = min(n, len(oldest))
		for _, t := range oldest[:n] {
			d.Records = append(d.Records, &metadata.DeleteTopic{ID: t.ID})
		}
		oldest = oldest[n:]
		if s.check(image, d) == nil {
			return d, nil
		}
	}
	return state.Decision{}, refused
}

// check refuses a decision that would grow image past the limit. A decision that only changes existing
// partitions always passes, so that a full cluster can still elect leaders and move replicas. A deletion
// always passes too, because it is the way to make room.
func (s *sizeLimit) check(image *metadata.Image, d state.Decision) error {
	deletes := func(r metadata.Record) bool {
		_, ok := r.(*metadata.KeepTopic)
		return ok
	}
	if len(d.Records) == len(d.Changes) || slices.ContainsFunc(d.Records, deletes) {
		return nil
	}
	entry, err := metadata.Encode(image.Level(), d.Records)
	if err != nil {
		return err
	}
	entryBytes := len(entry)
	if s.level != image.Level() || s.bound+entryBytes > s.limit {
		s.bound, s.level = len(image.Snapshot()), image.Level()
	}
	if s.bound+entryBytes <= s.limit {
		return nil
	}
	after, err := image.Apply(image.Index()+1, d.Records)
	if err != nil {
		return err
	}
	if size := len(after.Snapshot()); size > max(s.limit, s.bound) {
		return refusal.New(kerr.PolicyViolation, "the cluster's metadata would take %d bytes, and the "+
			"limit is %d; delete topics or settings that are no longer needed", size, s.limit)
	}
	return nil
}
