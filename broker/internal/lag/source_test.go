package lag

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol"
)

func TestOnlyTheGroupsThatDoNotFitAreLeftOut(t *testing.T) {
	const wide = 1000
	records := []metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: format.MinLevel}}
	for name, partitions := range map[string]int32{"wide": wide, "narrow": 1} {
		id := protocol.TopicID{name[0]}
		records = append(records, &metadata.CreateTopic{Name: name, ID: id})
		for index := range partitions {
			state := metadata.Partition{Leader: 1, Replicas: []int32{1}, ISR: []int32{1}, MinISR: 1}
			records = append(records, &metadata.PutPartition{TopicID: id, Index: index, Partition: state})
		}
	}
	image, err := metadata.Empty().Apply(1, records)
	if err != nil {
		t.Fatal(err)
	}
	reading := func(id, topic string) coordinator.GroupProgress {
		return coordinator.GroupProgress{ID: id, Offsets: map[string]map[int32]int64{topic: {0: 7}, "deleted": {0: 7}}}
	}
	var all []coordinator.GroupProgress
	for i := range maxOffsets / wide {
		all = append(all, reading(fmt.Sprintf("m%03d", i), "wide"))
	}
	if reply := reportGroups(all, 50, image); len(reply.Groups) != len(all) || reply.Partitions != 50 {
		t.Errorf("at the bound: %d of %d groups, from %d whole partitions", len(reply.Groups), len(all), reply.Partitions)
	}

	all = append(all, reading("z", "narrow"), reading("a", "narrow"))
	reply := reportGroups(all, 50, image)
	var last []string
	for _, g := range reply.Groups[len(reply.Groups)-2:] {
		last = append(last, fmt.Sprintf("%s:%d", g.ID, len(g.Offsets["wide"])+len(g.Offsets["narrow"])))
	}
	if len(reply.Groups) != len(all)-1 || fmt.Sprint(last) != "[m248:1000 z:1]" || reply.Partitions == 50 {
		t.Errorf("past it: %d of %d groups, ending in %v, from %d whole partitions", len(reply.Groups), len(all), last, reply.Partitions)
	}
}

// withSlowDisk gives test a source, and probes for that many unread records. Each read takes delay.
func withSlowDisk(t *testing.T, records int64, delay time.Duration, test func(*testing.T, *Source, []probe)) {
	testkit.Bubble(t, func(t *testing.T) {
		b := replicatest.Start(t, 1, nil)
		b.Change(func(p *metadata.Partition) { p.Replicas, p.ISR, p.MinISR = []int32{1}, []int32{1}, 1 })
		var probes []probe
		for offset := range records {
			if _, err := b.Replica(0).Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksAll, time.Now()); err != nil {
				t.Fatal(err)
			}
			probes = append(probes, probe{TopicID: replicatest.TopicID(), Offset: offset})
		}
		time.Sleep(time.Second)
		b.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpRead {
				time.Sleep(delay)
			}
			return nil
		})
		defer b.Disk.Inject(nil)
		test(t, NewSource(b.Cache, b.Manager, nil), probes)
	})
}

func TestASlowDiskYieldsMoreTimestampsWithEachRequest(t *testing.T) {
	withSlowDisk(t, 40, 50*time.Millisecond, func(t *testing.T, s *Source, probes []probe) {
		for known, first := 0, true; known < len(probes); first = false {
			began, before := time.Now(), known
			known = 0
			for _, reading := range s.read(t.Context(), probes) {
				switch {
				case reading.End != int64(len(probes)), reading.AgeMillis < 1000 && reading.AgeMillis != notLookedUp:
					t.Fatalf("got %+v", reading)
				case reading.AgeMillis != notLookedUp:
					known++
				}
			}
			if took := time.Since(began); took >= roundTime || known <= before || first && known == len(probes) {
				t.Fatalf("%v brought the timestamps from %d to %d of %d", took, before, known, len(probes))
			}
		}
	})
}

func TestAStalledDiskHoldsUpNoScrapeOfItsOwnNode(t *testing.T) {
	withSlowDisk(t, 1, time.Minute, func(t *testing.T, s *Source, probes []probe) {
		survey := func() Survey {
			run := &surveyRun{Surveyor: Surveyor{Dialer: peer.Dialer{NodeID: 1}, Local: s}, image: metadata.Empty(), result: newSurvey()}
			began := time.Now()
			run.askLeaders(t.Context(), map[int32][]probe{1: probes})
			if took := time.Since(began); took > roundTime || !run.result.Partial {
				t.Errorf("after %v the survey is %+v", took, run.result)
			}
			return run.result
		}
		if stuck := survey(); !errors.Is(stuck.Unanswered[1], context.DeadlineExceeded) {
			t.Errorf("the survey that met the stall is %+v", stuck)
		}
		if next := survey(); next.readings[probes[0]] != (Reading{End: 1, AgeMillis: notLookedUp}) {
			t.Errorf("the next one lacks the offsets: %+v", next)
		}
		for _, inDir := range s.dirs {
			inDir.turn <- struct{}{} // once the read has ended
		}
	})
}
