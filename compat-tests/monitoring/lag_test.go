package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// startWithOldRecords starts a watched node whose topic holds 10 and 20 records that are an hour old.
func startWithOldRecords(t *testing.T) *watched {
	t.Parallel()
	w := &watched{Cluster: harness.Start(t, harness.Options{Product: harness.Ottla})}
	w.own = drive.Connect(t, w.Cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	w.startPrometheus(t)
	w.own.CreateTopic(topic, 2, nil)
	for i := range int32(30) {
		w.own.Produce(&kgo.Record{Topic: topic, Partition: min(i/10, 1), Timestamp: time.Now().Add(-time.Hour)})
	}
	return w
}

// describedLag returns the lag of "ottla group describe" as it is in JSON, and the command's warnings.
func (w *watched) describedLag(t *testing.T, group string) (lag, warnings string) {
	binary, err := harness.OttlaBinary()
	drive.Must(t, err)
	command := drive.Start(t, exec.Command(binary, "group", "describe", group, "-o", "json", "-b", w.Bootstrap()))
	var described struct{ Lag json.RawMessage }
	drive.Must(t, json.Unmarshal([]byte(command.Wait()), &described))
	return string(described.Lag), command.Stderr()
}

func TestAGroupThatHasCommittedNothingLagsAndRaisesTheAlert(t *testing.T) {
	w := startWithOldRecords(t)
	var first kadm.Offsets
	first.AddOffset(topic, 1, 5, -1)
	_, err := w.own.Admin.DeleteRecords(drive.Context(t), first)
	drive.Must(t, err)
	for group, options := range map[string][]kgo.Opt{
		"classic":  {kgo.ConsumeTopics(topic)},
		"consumer": {kgo.ConsumeTopics(topic), kgo.ServerSideBalancer()},
		"pattern":  {kgo.ConsumeTopics("^ord.*"), kgo.ConsumeRegex(), kgo.ServerSideBalancer()},
	} {
		member := drive.Franz(t, w.Cluster, append(options, kgo.ConsumerGroup(group), kgo.DisableAutoCommit())...)
		drive.Must(t, member.PollFetches(drive.Context(t)).Err())
		if lag, _ := w.describedLag(t, group); lag != "25" {
			t.Fatalf("group describe gives %s a lag of %s, want 25", group, lag)
		}
		awaitPage(t, w.Node(1), "/metrics",
			fmt.Sprintf(`kafka_consumergroup_lag{consumergroup=%q,partition="1",topic="orders"} 15`, group),
			fmt.Sprintf(`kafka_consumergroup_current_offset{consumergroup=%q,partition="1",topic="orders"} -1`, group),
			fmt.Sprintf(`kafka_consumergroup_lag_sum{consumergroup=%q,topic="orders"} 25`, group))
		w.prometheus.Await(t, fmt.Sprintf(`ALERTS{alertname="OttlaConsumerLagging", alertstate="firing", consumergroup=%q}`, group))

		// It finishes one partition and goes. The other is still unread.
		drive.Must(t, member.CommitRecords(drive.Context(t), &kgo.Record{Topic: topic, Partition: 0, Offset: 9, LeaderEpoch: -1}))
		member.Close()
		awaitPage(t, w.Node(1), "/metrics", fmt.Sprintf(`kafka_consumergroup_members{consumergroup=%q} 0`, group),
			fmt.Sprintf(`kafka_consumergroup_lag_sum{consumergroup=%q,topic="orders"} 15`, group))
		if lag, _ := w.describedLag(t, group); lag != "15" {
			t.Errorf("group describe gives the empty group %s a lag of %s, want 15", group, lag)
		}
	}
}

func TestACommitPastTheEndIsNotTakenForNoLag(t *testing.T) {
	w := startWithOldRecords(t)
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 100, -1)
	offsets.AddOffset(topic, 1, 15, -1)
	drive.Eventually(t, func(ctx context.Context) error { return w.own.Admin.CommitAllOffsets(ctx, "billing", offsets) })
	if lag, warnings := w.describedLag(t, "billing"); lag != "null" || !strings.Contains(warnings, "past the end of 1 partition, such as orders-0") {
		t.Fatalf("group describe gives a lag of %s, and warns: %s", lag, warnings)
	}
	page := awaitPage(t, w.Node(1), "/metrics", `kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"} 5`)
	if strings.Contains(page, `kafka_consumergroup_lag_seconds{consumergroup="billing",partition="0"`) {
		t.Error("the partition has a lag in seconds")
	}
	w.prometheus.Await(t, `ALERTS{alertname="OttlaConsumerPastEnd", alertstate="firing", consumergroup="billing"}`)
}
