package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const offsetSpecHelp = `A POSITION is one of:
  start, end                         the oldest record, or after the newest
  42                                 that offset
  -10                                ten offsets before the end
  90s, 15m, 2h, 7d                   the first record since that long ago
  2026-03-01, 2026-03-01T09:30:00    the first record since then, in local time unless Z or +01:00 follows`

// An offsetSpec is the value of --from or --to. Like Kafka's OffsetSpec, it names a point in a log, which
// may be a different offset in each partition. If the flag was left out, given is empty.
type offsetSpec struct {
	given  string
	kind   offsetSpecKind
	offset int64     // for atOffset and beforeEnd
	time   time.Time // for atTime
}

type offsetSpecKind int

const (
	atOffset offsetSpecKind = iota // "start" is offset 0, which resolveOffsets raises to the log start offset
	beforeEnd
	atTime
)

func (spec *offsetSpec) String() string { return spec.given }
func (spec *offsetSpec) Type() string   { return "POSITION" }

func (spec *offsetSpec) Set(given string) (err error) {
	*spec, err = parseOffsetSpec(given, time.Now())
	return err
}

func parseOffsetSpec(given string, now time.Time) (offsetSpec, error) {
	spec := offsetSpec{given: given}
	switch strings.ToLower(given) {
	case "start", "earliest":
		return spec, nil
	case "end", "latest":
		spec.kind = beforeEnd
		return spec, nil
	}
	digits, fromEnd := strings.CutPrefix(given, "-")
	if n, err := strconv.ParseUint(digits, 10, 63); err == nil {
		spec.offset = int64(n)
		if fromEnd {
			spec.kind = beforeEnd
		}
		return spec, nil
	}
	spec.kind = atTime
	if ago, ok := parseAge(digits); ok {
		spec.time = now.Add(-ago)
		return spec, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, given, now.Location()); err == nil {
			spec.time = t
			return spec, nil
		}
	}
	return offsetSpec{}, errors.New("it must be start, end, an offset, -N, an age such as 15m, or a time such as 2026-03-01T09:30:00Z")
}

func parseAge(given string) (time.Duration, bool) {
	const day = 24 * time.Hour
	if digits, ok := strings.CutSuffix(given, "d"); ok {
		days, err := strconv.ParseUint(digits, 10, 63)
		return time.Duration(days) * day, err == nil && days <= uint64(math.MaxInt64/day)
	}
	age, err := time.ParseDuration(given)
	return age, err == nil && age > 0
}

// resolveOffsets returns the offset that spec stands for in each partition, clamped to the partition's
// range.
func (s *clientSession) resolveOffsets(
	ctx context.Context, spec offsetSpec, ranges map[partitionID]offsetRange,
) (map[partitionID]int64, error) {
	var since map[partitionID]int64
	if spec.kind == atTime {
		var err error
		// ListOffsets gives negative timestamps special meanings, so a time before 1970 is raised to 0.
		since, err = s.listOffsets(ctx, sortedIDs(ranges), max(spec.time.UnixMilli(), 0), readUncommitted)
		if err != nil {
			return nil, fmt.Errorf("find the offsets at %s: %w", spec.given, err)
		}
	}
	resolved := make(map[partitionID]int64, len(ranges))
	for id, bounds := range ranges {
		offset := spec.offset
		switch {
		case spec.kind == beforeEnd:
			offset = bounds.end - spec.offset
		case spec.kind == atTime && since[id] < 0: // every record is older
			offset = bounds.end
		case spec.kind == atTime:
			offset = since[id]
		}
		resolved[id] = bounds.clamp(offset)
	}
	return resolved, nil
}

// forClient converts the spec for the client, which resolves it in each partition that it is assigned.
func (spec offsetSpec) forClient() kgo.Offset {
	switch {
	case spec.kind == beforeEnd:
		return kgo.NewOffset().AtEnd().Relative(-spec.offset)
	case spec.kind == atTime:
		return kgo.NewOffset().AfterMilli(max(spec.time.UnixMilli(), 0))
	case spec.offset == 0:
		return kgo.NewOffset().AtStart()
	}
	return kgo.NewOffset().At(spec.offset)
}
