package clients

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	topic      = "events"
	partitions = 4
	keys       = 40 // enough for every client's hash to reach every partition
)

// A stage is one client, one topic, and the test's own connection to check on them.
type stage struct {
	t       *testing.T
	client  client
	cluster *harness.Cluster
	own     *drive.Client
	rounds  int
}

func newStage(t *testing.T, c client, cluster *harness.Cluster) *stage {
	return &stage{t: t, client: c, cluster: cluster, own: drive.Connect(t, cluster)}
}

func (s *stage) start(input, command string, args ...string) *drive.Program {
	s.t.Helper()
	cmd := s.client.command(append([]string{command, s.cluster.Bootstrap(), topic}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	if s.client.serverAssigns {
		cmd.Env = append(cmd.Environ(), "GROUP_PROTOCOL=consumer")
	}
	return drive.Start(s.t, cmd)
}

func (s *stage) createWithClient() {
	s.t.Helper()
	brokers := len(s.cluster.Addrs())
	s.start("", "create", strconv.Itoa(partitions), strconv.Itoa(brokers)).Wait()
	drive.Eventually(s.t, func(ctx context.Context) error {
		topics, err := s.own.Admin.ListTopics(ctx, topic)
		created := topics[topic].Partitions
		if len(created) != partitions || created.NumReplicas() != brokers {
			return errors.Join(err, fmt.Errorf("the client created %+v", topics[topic]))
		}
		return nil
	})
}

// round returns a new record for each key. Some clients send a batch as it is unless compression
// makes it smaller, so the values repeat themselves.
func (s *stage) round() []*kgo.Record {
	s.rounds++
	var records []*kgo.Record
	for key := range keys {
		records = append(records, &kgo.Record{
			Topic: topic,
			Key:   fmt.Appendf(nil, "key-%d", key),
			Value: []byte(strings.Repeat(fmt.Sprintf("round-%d.", s.rounds), 40)),
		})
	}
	return records
}

// write stores a round through the test's own connection.
func (s *stage) write() []*kgo.Record {
	s.t.Helper()
	records := s.round()
	s.own.Produce(records...)
	return records
}

func input(r *kgo.Record) string { return fmt.Sprintf("%s %s\n", r.Key, r.Value) }

func output(r *kgo.Record) string { return fmt.Sprintf("%d %d %s", r.Partition, r.Offset, input(r)) }

// produceWithEveryCodec checks the codec of the stored batches too, because clients quietly stop
// compressing when they do not like the versions that a broker advertises.
func (s *stage) produceWithEveryCodec() []*kgo.Record {
	s.t.Helper()
	sent := map[string]string{} // the codec by input line
	for _, codec := range s.client.codecs {
		var lines strings.Builder
		for _, r := range s.round() {
			lines.WriteString(input(r))
			sent[input(r)] = codec
		}
		s.start(lines.String(), "produce", codec).Wait()
	}
	var stored []*kgo.Record
	s.own.Scan(topic, func(r *kgo.Record) {
		want, ok := sent[input(r)]
		if !ok {
			s.t.Fatalf("stored twice, or never sent: %q", output(r))
		}
		if got := allCodecs[r.Attrs.CompressionType()]; got != want {
			s.t.Fatalf("a record sent with the codec %s is stored with %s", want, got)
		}
		delete(sent, input(r))
		stored = append(stored, r)
	})
	if len(sent) > 0 {
		s.t.Fatalf("%d acknowledged records are not stored", len(sent))
	}
	return stored
}

// A member is a running consumer.
type member struct {
	*drive.Program
	t           *testing.T
	group, name string
	share       []int32         // its partitions, as the coordinator last told
	checked     int             // how many bytes of its output are accounted for
	seen        map[string]bool // the lines of the last check
	mayRepeat   bool
}

func (s *stage) join(group, name string) *member {
	s.t.Helper()
	return &member{Program: s.start("", "consume", group, name), t: s.t, group: group, name: name}
}

// unchecked returns the whole lines that the member has printed since the last check.
func (m *member) unchecked() []string {
	lines := strings.SplitAfter(m.Stdout()[m.checked:], "\n")
	return lines[:len(lines)-1]
}

func (m *member) isAllowedRepeat(line string) bool { return m.mayRepeat && m.seen[line] }

func (m *member) leave() {
	m.t.Helper()
	m.Stop()
	if extra := slices.DeleteFunc(m.unchecked(), m.isAllowedRepeat); len(extra) > 0 {
		m.t.Fatalf("%s read %d records too many, first %q", m.name, len(extra), extra[0])
	}
}

// awaitShares waits until the group is exactly these members, sharing the partitions evenly.
func (s *stage) awaitShares(members ...*member) {
	s.t.Helper()
	drive.Eventually(s.t, func(ctx context.Context) error {
		for _, m := range members {
			m.MustBeRunning()
		}
		describe := s.classicShares
		if s.client.serverAssigns {
			describe = s.consumerShares
		}
		state, shares, err := describe(ctx, members[0].group)
		if err != nil {
			return err
		}
		return takeShares(state, shares, members)
	})
}

// classicShares returns a group's state, and its members' partitions by client id.
func (s *stage) classicShares(ctx context.Context, group string) (string, map[string][]int32, error) {
	groups, err := s.own.Admin.DescribeGroups(ctx, group)
	shares := map[string][]int32{}
	for _, described := range groups[group].Members {
		if _, twice := shares[described.ClientID]; twice {
			err = fmt.Errorf("%s is in the group twice", described.ClientID)
		}
		shares[described.ClientID] = nil
		if assignment, ok := described.Assigned.AsConsumer(); ok && len(assignment.Topics) > 0 {
			shares[described.ClientID] = assignment.Topics[0].Partitions
		}
	}
	return groups[group].State, shares, errors.Join(err, groups[group].Err)
}

func (s *stage) consumerShares(ctx context.Context, group string) (string, map[string][]int32, error) {
	groups, err := s.own.Admin.DescribeConsumerGroups(ctx, group)
	shares := map[string][]int32{}
	for _, described := range groups[group].Members {
		shares[described.ClientID] = slices.Sorted(maps.Keys(described.Assignment[topic]))
	}
	return groups[group].State, shares, errors.Join(err, groups[group].Err)
}

func takeShares(state string, shares map[string][]int32, members []*member) error {
	balanced := state == "Stable" && len(shares) == len(members)
	var assigned []int32
	for _, m := range members {
		var known bool
		m.share, known = shares[m.name]
		balanced = balanced && known && len(m.share) <= (partitions+len(members)-1)/len(members)
		assigned = append(assigned, m.share...)
	}
	slices.Sort(assigned)
	if !balanced || !slices.Equal(assigned, []int32{0, 1, 2, 3}) {
		return fmt.Errorf("the group is %q with the shares %v", state, shares)
	}
	return nil
}

// expect checks that each member reads the records of its partitions, in order and nothing else,
// and that the group commits them.
func (s *stage) expect(records []*kgo.Record, members ...*member) {
	s.t.Helper()
	s.awaitShares(members...)
	ends := map[int32]int64{}
	for _, r := range records {
		ends[r.Partition] = r.Offset + 1
	}
	if len(ends) != partitions {
		s.t.Fatalf("the records reach only the partitions %v", ends)
	}
	drive.Eventually(s.t, func(context.Context) error {
		committed := s.own.Committed(members[0].group, topic)
		for _, m := range members {
			m.MustBeRunning()
			for _, partition := range m.share {
				if committed[partition] != ends[partition] {
					return fmt.Errorf("the group has committed %v, want %v", committed, ends)
				}
			}
		}
		return nil
	})
	for _, m := range members {
		m.mustHaveRead(records)
	}
}

func (m *member) mustHaveRead(records []*kgo.Record) {
	m.t.Helper()
	want := map[string][]string{} // lines by partition
	total := 0
	for _, r := range records {
		if slices.Contains(m.share, r.Partition) {
			partition := strconv.Itoa(int(r.Partition))
			want[partition] = append(want[partition], output(r))
			total++
		}
	}
	m.seen = map[string]bool{}
	// The commit can overtake the output on its way through the pipe.
	drive.Eventually(m.t, func(context.Context) error {
		for _, line := range m.unchecked() {
			m.checked += len(line)
			if m.isAllowedRepeat(line) {
				continue
			}
			m.seen[line] = true
			partition, _, _ := strings.Cut(line, " ")
			next := want[partition]
			if len(next) == 0 || next[0] != line {
				m.t.Fatalf("%s, with the partitions %v, read\n%.60q, want\n%.60q",
					m.name, m.share, line, next[:min(1, len(next))])
			}
			want[partition] = next[1:]
		}
		if len(m.seen) < total {
			return fmt.Errorf("%s read %d of %d records", m.name, len(m.seen), total)
		}
		return nil
	})
}
