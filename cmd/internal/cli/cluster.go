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

// voterTimeout is how long a controller may be out of contact with the active one and still count as up.
const voterTimeout = 3 * time.Second

func newClusterCommand(a *app) *cobra.Command {
	return newParentCommand("cluster", "Show, balance, drain and upgrade the brokers",
		newClusterStatus(a), newClusterHealth(a), newClusterBalance(a), newClusterDrain(a),
		newClusterUpgrade(a), newClusterAcceptLoss(a))
}

func newClusterStatus(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the brokers and the controllers",
		Example: "  ottla cluster status -b kafka-1:9092",
		Args:    argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			status, err := s.describeCluster(ctx)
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

// clusterStatus is the output of "ottla cluster status", and the input of the health and accept-loss
// commands.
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

// describeCluster asks for the metadata, the quorum and the brokers' log directories. It fails only if it
// gets no metadata. The errors of the other two are left in quorumErr and dirsErr.
func (s *clientSession) describeCluster(ctx context.Context) (*clusterStatus, error) {
	described, err := s.admin.Metadata(ctx)
	if err != nil {
		return nil, err
	}
	c := &clusterStatus{ID: described.Cluster, topics: described.Topics, Controllers: []*controllerStatus{}}
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	var registered []kmsg.DescribeClusterResponseBroker
	var group sync.WaitGroup
	group.Go(func() { c.quorumErr = c.askQuorum(ctx, s) })
	group.Go(func() { c.dirs, c.dirsErr = s.admin.DescribeAllLogDirs(ctx, nil) })
	group.Go(func() {
		req := kmsg.NewPtrDescribeClusterRequest()
		req.IncludeFencedBrokers = true
		// If this fails, countBrokers still finds the brokers that are down in the lists of replicas.
		if resp, err := req.RequestWith(ctx, s.client); err == nil {
			registered = resp.Brokers
		}
	})
	group.Wait()
	c.countBrokers(described.Brokers, registered)
	return c, nil
}

// countBrokers fills in Brokers and the totals. A broker is up only if the Metadata response lists it.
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

// askFormatLevel sets FormatLevel. It stays nil if the cluster reports none, as is the case with Kafka.
func (c *clusterStatus) askFormatLevel(ctx context.Context, s *clientSession) {
	ctx, cancel := s.withShortTimeout(ctx)
	defer cancel()
	if level, _, err := s.formatLevel(ctx); err == nil {
		c.FormatLevel = &level
	}
}

// markDraining sets each broker's Draining. That takes a request to the active controller, so it is
// skipped if the request for the quorum has failed.
func (c *clusterStatus) markDraining(s *clientSession) {
	if c.quorumErr != nil {
		return
	}
	// Kafka does not serve this request, and has no draining brokers either.
	reply, _ := s.sendBalanceRequest(protocol.BalanceRequest{Action: protocol.BalanceStatus})
	for _, b := range c.Brokers {
		b.Draining = slices.ContainsFunc(reply.Report.Brokers, func(share protocol.BrokerShare) bool {
			return share.ID == b.ID && share.Draining
		})
	}
}

func (c *clusterStatus) askQuorum(ctx context.Context, s *clientSession) error {
	resp, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}).RequestWith(ctx, s.client)
	switch {
	case err != nil:
		return err
	case resp.ErrorCode != 0:
		return brokerErrorOf(resp.ErrorCode, resp.ErrorMessage)
	case len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0:
		return errors.New("the reply lacks the quorum")
	}
	quorum := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(quorum.ErrorCode); err != nil {
		return err
	}
	// The latest fetch time stands for now, because the active controller's clock may differ from ours.
	var now int64
	for _, voter := range quorum.CurrentVoters {
		now = max(now, voter.LastFetchTimestamp)
	}
	c.ActiveController = &quorum.LeaderID
	for _, voter := range quorum.CurrentVoters {
		status := &controllerStatus{ID: voter.ReplicaID, State: "up"}
		if voter.ReplicaID == quorum.LeaderID {
			status.State = "active"
		} else if now-voter.LastFetchTimestamp > voterTimeout.Milliseconds() {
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
