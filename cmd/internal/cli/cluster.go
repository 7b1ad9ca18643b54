package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// voterSilence is how long a controller may go without calling the active one and still count as up.
const voterSilence = 3 * time.Second

func newClusterCommand(a *app) *cobra.Command {
	return parent("cluster", "Show, balance, drain and upgrade the brokers",
		newClusterStatus(a), newClusterHealth(a), newClusterBalance(a), newClusterDrain(a),
		newClusterUpgrade(a), newClusterAcceptLoss(a))
}

func newClusterStatus(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the brokers and the controllers",
		Example: "  ottla cluster status -b kafka-1:9092",
		Args:    names(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, s *session, _ []string) (view, error) {
			status, err := s.survey(ctx)
			if err != nil {
				return nil, err
			}
			if status.quorumErr != nil {
				warn(s.cmd, "the controllers are not shown: %v", s.explain(status.quorumErr))
			}
			status.markDraining(s)
			status.askFormatLevel(ctx, s)
			return status, nil
		}),
	}
}

type clusterStatus struct {
	ID               string              `json:"id"`
	ActiveController *int32              `json:"active_controller"`
	FormatLevel      *format.Level       `json:"format_level"`
	Topics           int                 `json:"topics"`
	Partitions       int                 `json:"partitions"`
	Brokers          []*brokerStatus     `json:"brokers"`
	Controllers      []*controllerStatus `json:"controllers"`

	topics             kadm.TopicDetails
	dirs               kadm.DescribedAllLogDirs
	quorumErr, dirsErr error
}

type brokerStatus struct {
	ID        int32   `json:"id"`
	Address   string  `json:"address"`
	Rack      *string `json:"rack"`
	State     string  `json:"state"` // up or down
	Draining  bool    `json:"draining"`
	Leaders   int     `json:"leaders"`
	Replicas  int     `json:"replicas"`
	Bytes     *int64  `json:"bytes"`
	FreeBytes *int64  `json:"free_bytes"` // on the fullest of its disks
}

type controllerStatus struct {
	ID    int32  `json:"id"`
	State string `json:"state"` // active, up or down
	Lag   *int64 `json:"lag"`   // in metadata entries
}

// survey fails only if no broker gives metadata. It notes what else it could not learn.
func (s *session) survey(ctx context.Context) (*clusterStatus, error) {
	described, err := s.admin.Metadata(ctx)
	if err != nil {
		return nil, err
	}
	c := &clusterStatus{ID: described.Cluster, topics: described.Topics, Controllers: []*controllerStatus{}}
	ctx, cancel := s.briefly(ctx)
	defer cancel()
	var registered []kmsg.DescribeClusterResponseBroker
	var group sync.WaitGroup
	group.Go(func() { c.quorumErr = c.askQuorum(ctx, s) })
	group.Go(func() { c.dirs, c.dirsErr = s.admin.DescribeAllLogDirs(ctx, nil) })
	group.Go(func() {
		req := kmsg.NewPtrDescribeClusterRequest()
		req.IncludeFencedBrokers = true
		if resp, err := req.RequestWith(ctx, s.client); err == nil { // or else replicas show who is down
			registered = resp.Brokers
		}
	})
	group.Wait()
	c.countBrokers(described.Brokers, registered)
	return c, nil
}

func (c *clusterStatus) countBrokers(live kadm.BrokerDetails, registered []kmsg.DescribeClusterResponseBroker) {
	byID := make(map[int32]*brokerStatus)
	broker := func(id int32) *brokerStatus {
		byID[id] = cmp.Or(byID[id], &brokerStatus{ID: id, State: "down"})
		return byID[id]
	}
	for _, b := range registered {
		broker(b.NodeID).Address, broker(b.NodeID).Rack = addressOf(b.Host, b.Port), b.Rack
	}
	for _, b := range live {
		byID[b.NodeID] = &brokerStatus{ID: b.NodeID, Address: addressOf(b.Host, b.Port), Rack: b.Rack, State: "up"}
	}
	c.Topics = len(c.topics)
	c.topics.EachPartition(func(p kadm.PartitionDetail) {
		c.Partitions++
		for _, id := range p.Replicas {
			broker(id).Replicas++
			if id == p.Leader {
				broker(id).Leaders++
			}
		}
	})
	for id, dirs := range c.dirs {
		b := broker(id)
		b.Bytes = new(dirs.Size())
		for _, dir := range dirs {
			if dir.Err == nil && dir.UsableBytes >= 0 && (b.FreeBytes == nil || dir.UsableBytes < *b.FreeBytes) {
				b.FreeBytes = &dir.UsableBytes
			}
		}
	}
	c.Brokers = slices.SortedFunc(maps.Values(byID), func(a, b *brokerStatus) int { return cmp.Compare(a.ID, b.ID) })
}

// askFormatLevel leaves the level unknown if the cluster does not say, as Kafka does not.
func (c *clusterStatus) askFormatLevel(ctx context.Context, s *session) {
	ctx, cancel := s.briefly(ctx)
	defer cancel()
	if level, _, err := s.formatLevel(ctx); err == nil {
		c.FormatLevel = &level
	}
}

// markDraining needs the controller, and so does not ask where that has not answered.
func (c *clusterStatus) markDraining(s *session) {
	if c.quorumErr != nil {
		return
	}
	reply, _ := s.steer(protocol.BalanceRequest{Action: protocol.BalanceStatus}) // Kafka has no drains
	for _, b := range c.Brokers {
		b.Draining = slices.ContainsFunc(reply.Report.Brokers, func(share protocol.BrokerShare) bool {
			return share.ID == b.ID && share.Draining
		})
	}
}

func (c *clusterStatus) askQuorum(ctx context.Context, s *session) error {
	resp, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}).RequestWith(ctx, s.client)
	switch {
	case err != nil:
		return err
	case resp.ErrorCode != 0:
		return refusalOf(resp.ErrorCode, resp.ErrorMessage)
	case len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0:
		return errors.New("the reply lacks the quorum")
	}
	quorum := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(quorum.ErrorCode); err != nil {
		return err
	}
	var now int64 // by the active controller's clock, which may differ from ours
	for _, voter := range quorum.CurrentVoters {
		now = max(now, voter.LastFetchTimestamp)
	}
	c.ActiveController = &quorum.LeaderID
	for _, voter := range quorum.CurrentVoters {
		status := &controllerStatus{ID: voter.ReplicaID, State: "up"}
		if voter.ReplicaID == quorum.LeaderID {
			status.State = "active"
		} else if now-voter.LastFetchTimestamp > voterSilence.Milliseconds() {
			status.State = "down"
		}
		if voter.LogEndOffset >= 0 {
			status.Lag = new(max(quorum.HighWatermark-voter.LogEndOffset, 0))
		}
		c.Controllers = append(c.Controllers, status)
	}
	return nil
}

func (c *clusterStatus) render(p *page) {
	f := p.fields()
	f.row("Cluster:", c.ID)
	if c.FormatLevel != nil {
		f.row("Format level:", *c.FormatLevel)
	}
	f.row("Topics:", c.Topics)
	f.row("Partitions:", c.Partitions)

	t := p.table("BROKER", "ADDRESS", "RACK", "STATE", "LEADERS", "REPLICAS", "SIZE", "FREE")
	for _, b := range c.Brokers {
		t.row(b.ID, b.Address, b.Rack, describeState(b.State == "up", b.Draining, b.Replicas), b.Leaders, b.Replicas,
			ifKnown(b.Bytes, formatBytes), ifKnown(b.FreeBytes, formatBytes))
	}
	if len(c.Controllers) > 0 {
		t = p.table("CONTROLLER", "STATE", "LAG")
		for _, voter := range c.Controllers {
			t.row(voter.ID, voter.State, voter.Lag)
		}
	}
}
