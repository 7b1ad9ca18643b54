package broker_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheLogSaysOnceWhyGroupsHaveNoCoordinator(t *testing.T) {
	b, log := startLogging(t, map[string]string{"offsets.topic.replication.factor": "3"})
	seed := connect(t, b.Addr()).SeedBrokers()[0]
	for range 3 {
		_, err := seed.Request(within(t), &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"group"}})
		check(t, err)
	}
	check(t, b.Close())
	if n := strings.Count(log.String(), "replication factor of 3 cannot be reached"); n != 1 {
		t.Fatalf("the cause is logged %d times:\n%s", n, log)
	}
}

// Were it left to the log to refuse, the coordinator would drop all groups of the partition and
// load them again, at each of the client's retries.
func TestACommitLargerThanASegmentIsRefusedBeforeItIsWritten(t *testing.T) {
	const partitions, metadataBytes = 40, 30_000
	b := start(t, options(t, map[string]string{
		"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": "1048576",
		"message.max.bytes": "4000000", "offset.metadata.max.bytes": "30000",
	}))
	admin := kadm.NewClient(connect(t, b.Addr()))
	topic := must(admin.CreateTopic(within(t), partitions, -1, nil, "t"))
	commit := func(count int32) error {
		var offsets kadm.Offsets
		for partition := range count {
			offsets.Add(kadm.Offset{
				Topic: topic.Topic, Partition: partition, LeaderEpoch: -1, Metadata: strings.Repeat("m", metadataBytes),
			})
		}
		return admin.CommitAllOffsets(within(t), "group", offsets)
	}
	check(t, commit(partitions/2))
	if err := commit(partitions); !errors.Is(err, kerr.UnknownServerError) {
		t.Errorf("got %v, want UNKNOWN_SERVER_ERROR", err)
	}
}
