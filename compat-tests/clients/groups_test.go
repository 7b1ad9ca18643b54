package clients

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// groupStage has kcat for members, since a process of its own can be killed.
func groupStage(t *testing.T) *stage {
	t.Parallel()
	s := newStage(t, kcat(), harness.Start(t, harness.Options{Settings: map[string]string{
		"log.retention.check.interval.ms": "200",
	}}))
	s.own.CreateTopic(topic, partitions, nil)
	return s
}

func TestTwoGroupsEachReceiveEverything(t *testing.T) {
	s := groupStage(t)
	billing := []*member{s.join("billing", "first"), s.join("billing", "second")}
	audit := s.join("audit", "only")
	s.awaitShares(billing...)
	written := s.write()
	s.expect(written, billing...)
	s.expect(written, audit)
}

func TestSurplusMembersIdleUntilNeeded(t *testing.T) {
	s := groupStage(t)
	var members, busy, idle []*member
	for i := range partitions + 2 {
		members = append(members, s.join("crowd", fmt.Sprint("member-", i)))
	}
	s.awaitShares(members...)
	s.expect(s.write(), members...)
	for _, m := range members {
		if m.Stdout() == "" {
			idle = append(idle, m)
		} else {
			busy = append(busy, m)
		}
	}
	if len(idle) != 2 {
		t.Fatalf("%d members read nothing, want 2", len(idle))
	}

	for _, m := range busy {
		m.leave()
	}
	s.awaitShares(idle...)
	s.expect(s.write(), idle...)
}

func TestPartitionsOfKilledMemberMove(t *testing.T) {
	s := groupStage(t)
	victim, survivor := s.join("pair", "victim"), s.join("pair", "survivor")
	s.awaitShares(victim, survivor)
	s.expect(s.write(), victim, survivor)

	victim.Kill()
	s.awaitShares(survivor)
	s.expect(s.write(), survivor)
}

func TestRecordsOfKeyKeepTheirOrder(t *testing.T) {
	s := groupStage(t)
	members := []*member{s.join("pair", "first"), s.join("pair", "second")}
	s.awaitShares(members...)

	// Small batches, so that each key is spread over many requests that are in flight together.
	producer := drive.Franz(t, s.cluster, kgo.ProducerBatchMaxBytes(2048))
	var written []*kgo.Record
	for range 100 {
		written = append(written, s.round()...)
	}
	drive.Must(t, producer.ProduceSync(drive.Context(t), written...).FirstErr())
	s.expect(written, members...)

	want, got := map[string]string{}, map[string]string{}
	for _, r := range written {
		want[string(r.Key)] += string(r.Value)
	}
	for line := range strings.Lines(members[0].Stdout() + members[1].Stdout()) {
		fields := strings.Fields(line)
		got[fields[2]] += fields[3]
	}
	if !maps.Equal(got, want) {
		t.Error("the values of some key did not arrive in the order in which they were sent")
	}
}

func TestRecordsReplayUntilRetentionRemovesThem(t *testing.T) {
	s := groupStage(t)
	old := s.round()
	for _, r := range old {
		r.Timestamp = time.Now().Add(-48 * time.Hour)
	}
	s.own.Produce(old...)
	var beginning kadm.Offsets
	for partition := range int32(partitions) {
		beginning.AddOffset(topic, partition, 0, -1)
	}
	readAndRewind := func(want []*kgo.Record) {
		t.Helper()
		m := s.join("replay", "only")
		s.expect(want, m)
		m.leave()
		// The commit is refused until the coordinator has seen the member leave.
		drive.Eventually(t, func(ctx context.Context) error {
			return s.own.Admin.CommitAllOffsets(ctx, "replay", beginning)
		})
	}
	readAndRewind(old)
	readAndRewind(old)

	retain := func(millis string) {
		t.Helper()
		setting := []kadm.AlterConfig{{Name: "retention.ms", Value: &millis}}
		altered, err := s.own.Admin.AlterTopicConfigs(drive.Context(t), setting, topic)
		drive.Must(t, err)
		drive.Must(t, altered[0].Err)
	}
	retain("1")
	drive.Eventually(t, func(context.Context) error {
		if starts, ends := s.own.StartOffsets(topic), s.own.EndOffsets(topic); !maps.Equal(starts, ends) {
			return fmt.Errorf("the partitions still hold the offsets from %v to %v", starts, ends)
		}
		return nil
	})
	retain("86400000")
	readAndRewind(s.write())
}
