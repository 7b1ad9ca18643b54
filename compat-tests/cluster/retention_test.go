package cluster

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// The second retention time is shorter than the record's age, but longer than the time for which the new
// replica has had it. So that replica deletes it during the test only if it goes by its leader's append time.
func TestAMovedRecordAgesFromItsFirstAppend(t *testing.T) {
	const age = 3 * time.Second
	f := start(t, harness.Options{
		Nodes: 2, Controllers: 1, Settings: map[string]string{"log.retention.check.interval.ms": "50"},
	})
	_, err := f.own.Admin.CreateTopic(drive.Context(t), 1, 1, nil, topic)
	f.must(err)
	target := 3 - f.await(f.Node(1), topic, inSync)[0].Leader
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("replayed"), Timestamp: time.Now().AddDate(-1, 0, 0)})
	time.Sleep(age)

	var move kadm.AlterPartitionAssignmentsReq
	move.Assign(topic, 0, []int32{target})
	moved := time.Now()
	_, err = f.own.Admin.AlterPartitionAssignments(drive.Context(t), move)
	f.must(err)
	f.await(f.Node(target), topic, func(p partition) bool { return p.Leader == target && len(p.Replicas) == 1 })
	if start := f.own.StartOffsets(topic)[0]; start != 0 {
		t.Fatalf("the log starts at %d within its retention", start)
	}

	retention := time.Since(moved) + age
	setting := []kadm.AlterConfig{{Name: "retention.ms", Value: new(fmt.Sprint(retention.Milliseconds()))}}
	_, err = f.own.Admin.AlterTopicConfigs(drive.Context(t), setting, topic)
	f.must(err)
	drive.Eventually(t, func(context.Context) error {
		if f.own.StartOffsets(topic)[0] == 0 {
			return fmt.Errorf("the record is still there after %v", time.Since(moved))
		}
		return nil
	})
	if time.Since(moved) >= retention {
		t.Error("the record was kept for the whole retention again after its move")
	}
}
