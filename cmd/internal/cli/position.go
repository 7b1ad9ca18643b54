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

const positionHelp = `A POSITION is one of:
  start, end                         the oldest record, or after the newest
  42                                 that offset
  -10                                ten offsets before the end
  90s, 15m, 2h, 7d                   the first record since that long ago
  2026-03-01, 2026-03-01T09:30:00    the first record since then, in local time unless Z or +01:00 follows`

// A position is a place in any partition. As a flag it is unset until it is given.
type position struct {
	given  string
	kind   positionKind
	offset int64     // for atOffset and beforeEnd
	time   time.Time // for atTime
}

type positionKind int

const (
	atOffset positionKind = iota // start is offset 0, which is raised to the first that exists
	beforeEnd
	atTime
)

func (p *position) String() string { return p.given }
func (p *position) Type() string   { return "POSITION" }

func (p *position) Set(given string) (err error) {
	*p, err = parsePosition(given, time.Now())
	return err
}

func parsePosition(given string, now time.Time) (position, error) {
	p := position{given: given}
	switch strings.ToLower(given) {
	case "start", "earliest":
		return p, nil
	case "end", "latest":
		p.kind = beforeEnd
		return p, nil
	}
	digits, fromEnd := strings.CutPrefix(given, "-")
	if n, err := strconv.ParseUint(digits, 10, 63); err == nil {
		p.offset = int64(n)
		if fromEnd {
			p.kind = beforeEnd
		}
		return p, nil
	}
	p.kind = atTime
	if ago, ok := parseAge(digits); ok {
		p.time = now.Add(-ago)
		return p, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, given, now.Location()); err == nil {
			p.time = t
			return p, nil
		}
	}
	return position{}, errors.New("it must be start, end, an offset, -N, an age such as 15m, or a time such as 2026-03-01T09:30:00Z")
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

// locate returns the offset of a position in each partition, within what the partition holds.
func (s *session) locate(ctx context.Context, p position, spans map[partitionID]span) (map[partitionID]int64, error) {
	var since map[partitionID]int64
	if p.kind == atTime {
		var err error
		// A negative timestamp would ask for something else.
		since, err = s.listOffsets(ctx, sortedIDs(spans), max(p.time.UnixMilli(), 0), false)
		if err != nil {
			return nil, fmt.Errorf("find the offsets at %s: %w", p.given, err)
		}
	}
	located := make(map[partitionID]int64, len(spans))
	for id, held := range spans {
		offset := p.offset
		switch {
		case p.kind == beforeEnd:
			offset = held.end - p.offset
		case p.kind == atTime && since[id] < 0: // every record is older
			offset = held.end
		case p.kind == atTime:
			offset = since[id]
		}
		located[id] = held.clamp(offset)
	}
	return located, nil
}

// inAnyPartition leaves it to the client to locate the position.
func (p position) inAnyPartition() kgo.Offset {
	switch {
	case p.kind == beforeEnd:
		return kgo.NewOffset().AtEnd().Relative(-p.offset)
	case p.kind == atTime:
		return kgo.NewOffset().AfterMilli(max(p.time.UnixMilli(), 0))
	case p.offset == 0:
		return kgo.NewOffset().AtStart()
	}
	return kgo.NewOffset().At(p.offset)
}
