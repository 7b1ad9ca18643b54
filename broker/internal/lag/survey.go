package lag

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// roundTime is how long brokers have for each of a survey's two rounds. Both fit in the 10 s that
// Prometheus allows a scrape by default.
const roundTime = 3 * time.Second

// A Surveyor collects groups and offsets from the brokers, for a scrape of one node.
type Surveyor struct {
	Dialer peer.Dialer
	Local  *Source // nil unless the node is a broker
}

// A Survey holds the brokers' answers.
type Survey struct {
	Groups []Group
	// Partial is set if anything that was asked for is missing.
	Partial bool
	// Unanswered has the brokers that failed, and how.
	Unanswered map[int32]error

	readings map[probe]Reading
}

func newSurvey() Survey { return Survey{Unanswered: map[int32]error{}, readings: map[probe]Reading{}} }

// Reading describes a partition as a consumer at offset sees it. With NoOffset it has no age.
func (s *Survey) Reading(topic *metadata.Topic, partition int32, offset int64) (Reading, bool) {
	reading, ok := s.readings[probe{topic.ID, partition, offset}]
	return reading, ok
}

// Survey asks about the groups that the chosen brokers coordinate, and the partitions that they lead. It
// also calls chosen with [metadata.NoLeader], for the partitions that have no leader.
func (s Surveyor) Survey(ctx context.Context, image *metadata.Image, chosen func(broker int32) bool) *Survey {
	run := &surveyRun{Surveyor: s, image: image, result: newSurvey()}
	run.askCoordinators(ctx, chosen)
	run.askLeaders(ctx, run.probes(chosen))
	return &run.result
}

// A surveyRun is a survey in progress.
type surveyRun struct {
	Surveyor
	image  *metadata.Image
	mu     sync.Mutex // protects result during a round
	result Survey
}

func (s *surveyRun) askCoordinators(ctx context.Context, chosen func(int32) bool) {
	topic := s.image.Topic(config.OffsetsTopic)
	if topic == nil {
		return
	}
	led := map[int32]int{}
	for _, p := range topic.Partitions() {
		if chosen(p.Leader) {
			led[p.Leader]++
		}
	}
	seen := map[string]bool{} // a group that is moving may come from two brokers
	s.round(ctx, slices.Collect(maps.Keys(led)), func(broker int32, ask asker) error {
		body, err := ask([]byte{askGroups})
		if err != nil {
			return err
		}
		var reply groupsReply
		if err := json.Unmarshal(body, &reply); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.result.Partial = s.result.Partial || reply.Partitions != led[broker]
		for _, g := range reply.Groups {
			if !seen[string(g.ID)] {
				seen[string(g.ID)] = true
				s.result.Groups = append(s.result.Groups, g)
			}
		}
		return nil
	})
}

func (s *surveyRun) askLeaders(ctx context.Context, probes map[int32][]probe) {
	codec := probeCodecAt(s.image.Level())
	s.round(ctx, slices.Collect(maps.Keys(probes)), func(broker int32, ask asker) error {
		for chunk := range slices.Chunk(probes[broker], maxProbes) {
			body, err := ask(codec.appendProbes([]byte{codec.ask()}, chunk))
			if err != nil {
				return err
			}
			readings, err := codec.readings(body)
			if err != nil {
				return err
			}
			if len(readings) != len(chunk) {
				return fmt.Errorf("%d readings came for %d partitions", len(readings), len(chunk))
			}
			s.note(chunk, readings)
		}
		return nil
	})
}

// probes returns what to ask each leader.
func (s *surveyRun) probes(chosen func(int32) bool) map[int32][]probe {
	probes := map[int32][]probe{}
	for topic := range s.image.Topics() {
		for i, p := range topic.Partitions() {
			if chosen(p.Leader) {
				probes[p.Leader] = append(probes[p.Leader], probe{topic.ID, i, NoOffset})
			}
		}
	}
	for _, g := range s.result.Groups {
		for topic, offsets := range g.OffsetsByTopic(s.image) {
			for i, p := range topic.Partitions() {
				if unread := offsets[i].Unread; unread != NoOffset {
					probes[p.Leader] = append(probes[p.Leader], probe{topic.ID, i, unread})
				}
			}
		}
	}
	return probes
}

func (s *surveyRun) note(probes []probe, readings []Reading) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, reading := range readings {
		s.result.Partial = s.result.Partial || reading.End == notLeading || reading.AgeMillis == notLookedUp
		if reading.End != notLeading {
			s.result.readings[probes[i]] = reading
		}
	}
}

// An asker sends a request to one broker's Source.
type asker func(request []byte) ([]byte, error)

// round calls talk for all the brokers concurrently, and waits. It skips a broker that failed in an earlier
// round.
func (s *surveyRun) round(ctx context.Context, brokers []int32, talk func(broker int32, ask asker) error) {
	ctx, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	s.result.Partial = s.result.Partial || slices.Contains(brokers, metadata.NoLeader)
	brokers = slices.DeleteFunc(brokers, func(id int32) bool { return id == metadata.NoLeader || s.result.Unanswered[id] != nil })
	var talks sync.WaitGroup
	for _, broker := range brokers {
		talks.Go(func() {
			if err := talk(broker, func(request []byte) ([]byte, error) { return s.ask(ctx, broker, request) }); err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.result.Partial, s.result.Unanswered[broker] = true, err
			}
		})
	}
	talks.Wait()
}

// ask sends one request on a new connection. Scrapes are seconds apart, so keeping connections would save
// little, and they could go stale.
func (s *surveyRun) ask(ctx context.Context, id int32, request []byte) ([]byte, error) {
	if id == s.Dialer.NodeID && s.Local != nil {
		return s.askLocal(ctx, request)
	}
	broker := s.image.Broker(id)
	if broker == nil {
		return nil, fmt.Errorf("broker %d is not registered", id)
	}
	conn, err := s.Dialer.DialLazy(ctx, broker.InterBroker)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.CallKey(ctx, protocol.LagKey, request)
}

// askLocal asks this node's own Source on another goroutine, so that it can return when ctx ends even if
// the disk hangs. At most one such goroutine for each log directory stays behind: the one that holds its
// turn.
func (s *surveyRun) askLocal(ctx context.Context, request []byte) ([]byte, error) {
	var reply []byte
	failure := make(chan error, 1)
	go func() {
		var err error
		reply, err = s.Local.Serve(ctx, request)
		failure <- err
	}()
	select {
	case err := <-failure:
		return reply, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
