package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/protocol"
)

// A hangingStore is a metadata store whose syncs can be held up.
type hangingStore struct {
	controller.Store
	thawed atomic.Pointer[chan struct{}]
}

func (s *hangingStore) Sync() error {
	if thawed := s.thawed.Load(); thawed != nil {
		<-*thawed
	}
	return s.Store.Sync()
}

func (s *hangingStore) hang() { s.thawed.Store(new(make(chan struct{}))) }

func (s *hangingStore) thaw() {
	if thawed := s.thawed.Swap(nil); thawed != nil {
		close(*thawed)
	}
}

func (c *trio) readiness(id int32) (status int, reason string) {
	c.t.Helper()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return c.client.Connect(ctx, address)
		},
	}}
	resp, err := client.Get(fmt.Sprintf("http://%s:9644/readyz", trioAddress(id)))
	if err != nil {
		c.t.Fatal(err)
	}
	defer resp.Body.Close()
	page, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(page)
}

// answers reports whether a node replies to req, rather than close the connection.
func (c *trio) answers(id int32, req kmsg.Request) bool {
	c.t.Helper()
	conn, err := c.client.Dial(c.t.Context(), fmt.Sprint(trioAddress(id), ":9092"))
	if err != nil {
		c.t.Fatal(err)
	}
	defer conn.Close()
	_, err = conn.Request(c.t.Context(), req)
	return err == nil
}

func (c *trio) diskFaults(via int32) []protocol.DiskFault {
	c.t.Helper()
	conn, err := c.client.Dial(c.t.Context(), fmt.Sprint(trioAddress(via), ":9092"))
	if err != nil {
		c.t.Fatal(err)
	}
	defer conn.Close()
	var reply protocol.DisksReply
	body, err := conn.CallKey(c.t.Context(), protocol.DisksKey, nil)
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return reply.Faults
}

// produceTo returns the error code of one write with acks=1, which no follower has to confirm.
func (c *trio) produceTo(id int32, topic kmsg.MetadataResponseTopic, partition int32) int16 {
	resp := c.ask(id, &kmsg.ProduceRequest{Acks: 1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{{
		TopicID:    topic.TopicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: replicatest.Batch(1)}},
	}}})
	return resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
}

func TestANodeWhoseMetadataDiskHangsTurnsClientsAwayUntilItThaws(t *testing.T) {
	directions := []kmsg.Request{
		kmsg.NewPtrMetadataRequest(), kmsg.NewPtrDescribeClusterRequest(),
		kmsg.NewPtrFindCoordinatorRequest(), kmsg.NewPtrDescribeTopicPartitionsRequest(),
		&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "librdkafka", ClientSoftwareVersion: "2", NodeID: -1},
	}
	for victim := int32(1); victim <= 3; victim++ { // one of them is the active controller
		inTrioWith(t, map[string]string{"metadata.log.dir": "/meta"}, func(c *trio) {
			other := victim%3 + 1
			orders := c.ask(other, &kmsg.MetadataRequest{}).(*kmsg.MetadataResponse).Topics[0]
			led := int32(slices.IndexFunc(orders.Partitions,
				func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader == victim }))
			c.stores[victim].hang()
			defer c.stores[victim].thaw()
			c.ask(other, &kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{
				{Topic: "later", NumPartitions: 3, ReplicationFactor: 3},
			}}) // which returns when the victim is fenced
			time.Sleep(1100 * time.Millisecond)

			if code := c.produceTo(victim, orders, led); code != kerr.NotLeaderForPartition.Code {
				c.t.Errorf("node %d answers a write to its old partition with %v", victim, kerr.ErrorForCode(code))
			}
			// This network has no resets, so a client that starts at the victim pauses for 5 s.
			if err := c.writeAll("later", 3, 10*time.Second); err != nil {
				c.t.Errorf("with the disk of node %d hung, a new topic gave %v", victim, err)
			}
			if status, reason := c.readiness(victim); status == http.StatusOK || !strings.Contains(reason, "/meta") {
				c.t.Errorf("node %d answers /readyz with %d %q", victim, status, reason)
			}
			for _, req := range directions {
				if c.answers(victim, req) || !c.answers(other, req) {
					c.t.Errorf("%T is served by stale node %d, or not by node %d", req, victim, other)
				}
			}
			want := []protocol.DiskFault{{Node: victim, Dir: "/meta", Kind: protocol.MetadataDirStalled}}
			if got := c.diskFaults(other); !slices.Equal(got, want) {
				c.t.Errorf("the faults are %v, want %v", got, want)
			}
			c.wantSamples(c.scrape(victim, "/metrics"), map[string]float64{
				"ottla_metadata_stale": 1, `ottla_metadata_directory_stalled{directory="/meta"}`: 1,
				"kafka_controller_kafkacontroller_activecontrollercount": 0,
			})

			c.stores[victim].thaw()
			time.Sleep(10 * time.Second)
			leader := c.partitionsOf(victim, "orders")[led].Leader
			if status, reason := c.readiness(victim); status != http.StatusOK || leader != victim {
				c.t.Errorf("after the thaw, node %d says %q, and node %d leads its partition", victim, reason, leader)
			}
		})
	}
}

func TestANodeWithoutAQuorumStaysReadyAndServesItsMetadata(t *testing.T) {
	for survivor := int32(1); survivor <= 3; survivor++ {
		inTrio(t, func(c *trio) {
			c.processes[survivor%3+1].Kill()
			c.processes[(survivor+1)%3+1].Kill()
			time.Sleep(time.Minute)
			if status, reason := c.readiness(survivor); status != http.StatusOK || !c.leads(survivor, survivor) {
				c.t.Errorf("node %d leads nothing, or says %q", survivor, reason)
			}
		})
	}
}
