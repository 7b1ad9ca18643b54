package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/protocol"
)

// parallelGroups is how many groups groupsOf describes concurrently.
const parallelGroups = 16

// topicUsers are the producers and groups that use a topic.
type topicUsers struct {
	Producers []protocol.Producer `json:"producers"`
	Groups    []topicGroup        `json:"groups"`
}

// A topicGroup is assigned a topic, or has offsets in it.
type topicGroup struct {
	Name    string `json:"name"`
	Members int    `json:"members"` // that are assigned the topic
}

// usersOf finds the users of a topic. If a request fails, it warns that some may be missing.
func (s *clientSession) usersOf(ctx context.Context, topic string, brokers kadm.BrokerDetails) *topicUsers {
	producers, err := s.producersOf(ctx, topic, brokers)
	if err != nil {
		warn(s.cmd, "some producers of %q may be missing: %v", topic, err)
	}
	groups, err := s.groupsOf(ctx, topic)
	if err != nil {
		warn(s.cmd, "some groups of %q may be missing: %v", topic, err)
	}
	return &topicUsers{Producers: nonNil(producers), Groups: nonNil(groups)}
}

// producersOf returns the clients that have recently written to a topic. It asks every broker, because a
// former leader may know producers that the current one does not.
func (s *clientSession) producersOf(
	ctx context.Context, topic string, brokers kadm.BrokerDetails,
) (all []protocol.Producer, failure error) {
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, b := range brokers {
		asking.Go(func() {
			req := protocol.TopicsRequest{Action: protocol.ListProducers, Topic: topic}
			reply, err := s.askTopicsAt(ctx, addressOf(b.Host, b.Port), req)
			if reply.More {
				err = fmt.Errorf("broker %d remembers only %d", b.NodeID, len(reply.Producers))
			}
			mu.Lock()
			defer mu.Unlock()
			all = append(all, reply.Producers...)
			failure = cmp.Or(failure, err)
		})
	}
	asking.Wait()
	slices.SortFunc(all, func(a, b protocol.Producer) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Principal, b.Principal))
	})
	return slices.Compact(all), failure
}

func (s *clientSession) groupsOf(ctx context.Context, topic string) ([]topicGroup, error) {
	names, listErr := s.groupNames(ctx)
	found := make([]*topicGroup, len(names))
	var looking errgroup.Group
	looking.SetLimit(parallelGroups)
	for i, name := range names {
		looking.Go(func() (err error) {
			found[i], err = s.useOf(ctx, topic, name)
			return err
		})
	}
	err := cmp.Or(looking.Wait(), listErr)
	var groups []topicGroup
	for _, g := range found {
		if g != nil {
			groups = append(groups, *g)
		}
	}
	return groups, err
}

// useOf says how a group uses a topic. It returns nil if the group has neither an assignment nor offsets
// in it.
func (s *clientSession) useOf(ctx context.Context, topic, group string) (*topicGroup, error) {
	m, describeErr := s.membership(ctx, group)
	if hasErrorCode(describeErr, kerr.GroupIDNotFound) {
		return nil, nil
	}
	use := &topicGroup{Name: group}
	for _, one := range m.Members {
		if len(one.Assignment[topic]) > 0 {
			use.Members++
		}
	}
	if use.Members > 0 {
		return use, nil
	}
	offsets, err := s.committedOffsets(ctx, group)
	for id := range offsets {
		if id.topic == topic {
			return use, nil
		}
	}
	return nil, errors.Join(describeErr, err)
}

func (u *topicUsers) lines() (lines []string) {
	for _, p := range u.Producers {
		line := fmt.Sprintf("  Producer %s on %s", cmp.Or(p.ClientID, "without a client id"), p.Host)
		if !strings.HasSuffix(p.Principal, ":ANONYMOUS") {
			line += ", as " + p.Principal + ","
		}
		lines = append(lines, line+" has written to it in the last 5 minutes.")
	}
	for _, g := range u.Groups {
		if g.Members > 0 {
			lines = append(lines, fmt.Sprintf("  Group %s reads it, with %s.", g.Name, countOf(g.Members, "member")))
		} else {
			lines = append(lines, fmt.Sprintf("  Group %s has offsets in it.", g.Name))
		}
	}
	return lines
}
