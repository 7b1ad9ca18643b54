package lag

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
)

const (
	// lookupTime is how long one request may spend reading timestamps from disk.
	lookupTime = 1500 * time.Millisecond
	// maxRemembered bounds each of the two generations of remembered timestamps.
	maxRemembered = 100_000
	rememberFor   = 5 * time.Minute
)

// A Source answers for one broker's groups and for the partitions that it leads.
type Source struct {
	metadata    *metacache.Cache
	replicas    *replica.Manager
	coordinator *coordinator.Coordinator

	mu   sync.Mutex
	dirs map[string]*timestamps // by log directory, so that a disk that hangs holds up no other
}

// timestamps looks up the times of the records in one log directory.
type timestamps struct {
	// turn is a lock that protects the fields below. It is held during a read, so scrapes do one read at a
	// time in each directory.
	turn chan struct{}
	// Two generations of timestamps that were looked up. A group that makes no progress has the same record
	// looked up at every scrape, and that record may no longer be in the page cache.
	recent, older map[recordID]int64
	rotated       time.Time
}

// A recordID identifies one committed record. It includes the leader epoch, because the record at an offset
// cannot change within one.
type recordID struct {
	probe
	leaderEpoch int32
}

// NewSource returns the Source of a broker.
func NewSource(cache *metacache.Cache, replicas *replica.Manager, groups *coordinator.Coordinator) *Source {
	return &Source{metadata: cache, replicas: replicas, coordinator: groups, dirs: map[string]*timestamps{}}
}

func (s *Source) timestampsIn(dir string) *timestamps {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dirs[dir] == nil {
		s.dirs[dir] = &timestamps{turn: make(chan struct{}, 1)}
	}
	return s.dirs[dir]
}

// Serve answers a request made under protocol.LagKey.
func (s *Source) Serve(ctx context.Context, request []byte) ([]byte, error) {
	switch {
	case len(request) == 1 && request[0] == askGroups:
		all, partitions := s.coordinator.Progress(ctx)
		return json.Marshal(reportGroups(all, partitions, s.metadata.Image()))
	case len(request) > 0 && request[0] == askFixedProbes:
		return s.serveProbes(ctx, fixedCodec{}, request[1:])
	case len(request) > 0 && request[0] == askProbes:
		return s.serveProbes(ctx, protobufCodec{}, request[1:])
	}
	return nil, errors.New("the request asks neither for groups nor about partitions")
}

func (s *Source) serveProbes(ctx context.Context, codec probeCodec, body []byte) ([]byte, error) {
	probes, err := codec.probes(body)
	if err != nil {
		return nil, err
	}
	return codec.encodeReadings(s.read(ctx, probes)), nil
}

// reportGroups builds the reply to askGroups. It sorts the groups by id, so that every scrape leaves out
// the same ones if they do not all fit in maxOffsets.
func reportGroups(all []coordinator.GroupProgress, partitions int, image *metadata.Image) groupsReply {
	slices.SortFunc(all, func(a, b coordinator.GroupProgress) int { return strings.Compare(a.ID, b.ID) })
	reply, room := groupsReply{Partitions: partitions}, maxOffsets
	for _, progress := range all {
		span := 0
		for _, name := range topicsOf(progress.Offsets, progress.Subscribed) {
			if topic := image.Topic(name); topic != nil {
				span += int(topic.PartitionCount())
			}
		}
		if span > room {
			reply.Partitions = 0
			continue // a smaller group after this one may still fit
		}
		room -= span
		reply.Groups = append(reply.Groups, reportGroup(progress, image))
	}
	return reply
}

func reportGroup(progress coordinator.GroupProgress, image *metadata.Image) Group {
	g := Group{ID: []byte(progress.ID), Members: progress.Members, Offsets: map[string][]int64{}}
	for _, name := range progress.Subscribed {
		if image.Topic(name) != nil { // a member may subscribe to any number of topics that do not exist
			g.Subscribed = append(g.Subscribed, name)
		}
	}
	for name, committed := range progress.Offsets {
		topic := image.Topic(name)
		if topic == nil {
			continue
		}
		offsets := slices.Repeat([]int64{NoOffset}, int(topic.PartitionCount()))
		for partition, offset := range committed {
			if partition >= 0 && int(partition) < len(offsets) {
				offsets[partition] = max(offset, NoOffset)
			}
		}
		g.Offsets[name] = offsets
	}
	return g
}

func (s *Source) read(ctx context.Context, probes []probe) []Reading {
	lookups := map[string][]lookup{}
	readings := make([]Reading, len(probes))
	for i, at := range probes {
		readings[i].End = notLeading
		p := s.replicas.Find(at.TopicID, at.Partition)
		if p == nil {
			continue
		}
		offsets, err := p.LeaderOffsets(replica.AnyEpoch)
		if err != nil || !offsets.HighWatermarkCurrent {
			continue
		}
		readings[i] = Reading{Start: offsets.Start, End: offsets.HighWatermark}
		if unread := max(at.Offset, offsets.Start); at.Offset != NoOffset && unread < offsets.HighWatermark {
			at.Offset, readings[i].AgeMillis = unread, notLookedUp
			dir := p.Status().Dir
			lookups[dir] = append(lookups[dir], lookup{recordID{at, offsets.LeaderEpoch}, p, &readings[i]})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	var reading sync.WaitGroup
	for dir, inDir := range lookups {
		reading.Go(func() { s.timestampsIn(dir).lookUp(ctx, inDir) })
	}
	reading.Wait()
	return readings
}

// A lookup asks for the age of a record, which goes into a reading.
type lookup struct {
	recordID
	replica *replica.Partition
	reading *Reading
}

func (s *timestamps) lookUp(ctx context.Context, lookups []lookup) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return
	}
	for _, l := range lookups {
		l.reading.AgeMillis = s.age(ctx, l.replica, l.recordID)
	}
}

// age returns the age of a record in milliseconds. The caller must hold turn. Once ctx has ended, it reads
// nothing from disk and uses only remembered timestamps.
func (s *timestamps) age(ctx context.Context, p *replica.Partition, at recordID) int64 {
	timestamp, known := s.recent[at]
	if !known {
		timestamp, known = s.older[at]
	}
	if !known {
		if ctx.Err() != nil {
			return notLookedUp
		}
		var err error
		timestamp, known, err = p.Log().TimestampFrom(at.Offset)
		if err != nil {
			return notLookedUp
		} else if !known {
			return 0 // only markers are unread
		}
	}
	now := time.Now()
	if len(s.recent) >= maxRemembered || now.Sub(s.rotated) >= rememberFor {
		s.older, s.recent, s.rotated = s.recent, map[recordID]int64{}, now
	}
	s.recent[at] = timestamp
	if timestamp < 0 {
		return noTimestamp
	}
	return max(0, now.UnixMilli()-timestamp)
}
