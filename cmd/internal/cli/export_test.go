package cli

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ottla-dev/ottla/protocol"
)

// AskForRebalances sends only the private request, without the DescribeGroups that the command sends
// first.
func AskForRebalances(ctx context.Context, address string, login sasl.Mechanism, group string) ([]protocol.Rebalance, error) {
	s := &clientSession{resolvedTarget: &resolvedTarget{timeout: time.Hour, login: login}}
	return s.rebalances(ctx, membership{listedGroup: listedGroup{Name: group}, coordinatorAddress: address})
}

// RangeCounter returns a function that counts the partitions whose offsets are known. It remembers
// the leaders, so that no request for metadata can go to a broker that has fallen silent since.
func RangeCounter(t *testing.T, address, topic string, timeout time.Duration) func() int {
	s := &clientSession{resolvedTarget: &resolvedTarget{seeds: []string{address}, timeout: timeout}, cmd: &cobra.Command{}}
	s.cmd.SetErr(io.Discard)
	var err error
	s.client, err = s.newClient(kgo.MetadataMinAge(5 * time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	s.admin = kadm.NewClient(s.client)
	described, err := s.topic(t.Context(), topic)
	if err != nil {
		t.Fatal(err)
	}
	return func() int { return len(s.knownRanges(t.Context(), kadm.TopicDetails{topic: described})) }
}
