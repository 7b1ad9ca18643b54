package transaction

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

var ordersID, transactionsID = protocol.TopicID{1}, protocol.TopicID{2}

// A fixture is broker 1 of three. Partition i of "orders" starts on broker i+1, and the
// one partition of the transaction log on broker 2.
type fixture struct {
	*testing.T
	verifier        *Verifier
	sender          *MarkerSender
	cache           *metacache.Cache
	dials, requests atomic.Int32

	mu     sync.Mutex
	answer func(broker int32, p Partition) *kerr.Error // may block
}

func withBroker(t *testing.T, test func(*fixture)) {
	testkit.Bubble(t, func(t *testing.T) {
		f := &fixture{T: t, cache: metacache.New(&config.Config{})}
		f.commit(&metadata.CreateCluster{ClusterID: "cluster", Level: format.MinLevel},
			&metadata.CreateTopic{Name: "orders", ID: ordersID},
			&metadata.CreateTopic{Name: config.TransactionsTopic, ID: transactionsID})
		for id := int32(1); id <= 3; id++ {
			f.commit(&metadata.PutBroker{
				Broker: metadata.Broker{ID: id, InterBroker: strconv.Itoa(int(id))},
			})
		}
		for index := range int32(3) {
			f.elect(ordersID, index, index+1)
		}
		f.elect(transactionsID, 0, 2)
		options := Options{
			NodeID: 1, Logger: slog.New(slog.DiscardHandler), Metadata: f.cache,
			Dialer: peer.Dialer{Connect: f.connect},
		}
		f.verifier, f.sender = NewVerifier(options, nil, f), NewMarkerSender(options, f)
		defer f.verifier.Close()
		defer f.sender.Close()
		test(f)
	})
}

func (f *fixture) AddPartitionsToTxn(
	_ context.Context, req *kmsg.AddPartitionsToTxnRequest,
) *kmsg.AddPartitionsToTxnResponse {
	return f.respond(1, req).(*kmsg.AddPartitionsToTxnResponse)
}

func (f *fixture) WriteTxnMarkers(
	_ context.Context, req *kmsg.WriteTxnMarkersRequest,
) *kmsg.WriteTxnMarkersResponse {
	return f.respond(1, req).(*kmsg.WriteTxnMarkersResponse)
}

func (f *fixture) commit(records ...metadata.Record) {
	image, err := f.cache.Image().Apply(f.cache.Image().Index()+1, records)
	if err != nil {
		f.Fatal(err)
	}
	f.cache.Publish(f.cache.Prepare(image))
	synctest.Wait()
}

func (f *fixture) elect(topic protocol.TopicID, index, leader int32) {
	all := []int32{1, 2, 3}
	state := metadata.Partition{Leader: leader, Replicas: all, ISR: all, MinISR: 2}
	if old := f.cache.Image().TopicByID(topic).Partition(index); old != nil {
		state.Epoch, state.LeaderEpoch = old.Epoch+1, old.LeaderEpoch+1
	}
	f.commit(&metadata.PutPartition{TopicID: topic, Index: index, Partition: state})
}

func (f *fixture) fence(id int32) {
	broker := *f.cache.Image().Broker(id)
	broker.Fenced = true
	f.commit(&metadata.PutBroker{Broker: broker})
}

func (f *fixture) answerWith(answer func(broker int32, p Partition) *kerr.Error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answer = answer
}

func (f *fixture) code(broker int32, topic string, index int32) int16 {
	f.mu.Lock()
	answer := f.answer
	f.mu.Unlock()
	if err := answer(broker, Partition{topic, index}); err != nil {
		return err.Code
	}
	return 0
}

func (f *fixture) respond(broker int32, req kmsg.Request) kmsg.Response {
	f.requests.Add(1)
	if req, ok := req.(*kmsg.WriteTxnMarkersRequest); ok {
		resp := &kmsg.WriteTxnMarkersResponse{Version: req.Version}
		for _, m := range req.Markers {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: m.Topics[0].Topic}
			for _, index := range m.Topics[0].Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: index, ErrorCode: f.code(broker, topic.Topic, index),
				})
			}
			resp.Markers = append(resp.Markers, markerAnswer{
				Topics: []kmsg.WriteTxnMarkersResponseMarkerTopic{topic},
			})
		}
		return resp
	}
	resp := &kmsg.AddPartitionsToTxnResponse{Version: req.GetVersion()}
	for _, asked := range req.(*kmsg.AddPartitionsToTxnRequest).Transactions {
		topic := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: asked.Topics[0].Topic}
		for _, index := range asked.Topics[0].Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{
				Partition: index, ErrorCode: f.code(broker, topic.Topic, index),
			})
		}
		resp.Transactions = append(resp.Transactions,
			verificationAnswer{Topics: []kmsg.AddPartitionsToTxnResponseTransactionTopic{topic}})
	}
	return resp
}

func (f *fixture) connect(_ context.Context, address string) (net.Conn, error) {
	f.dials.Add(1)
	broker, err := strconv.Atoi(address)
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		for f.serve(int32(broker), theirs) == nil {
		}
	}()
	return ours, err
}

func (f *fixture) serve(broker int32, conn net.Conn) error {
	frame := make([]byte, protocol.SizeLength)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return err
	}
	frame = make([]byte, protocol.Size(frame))
	if _, err := io.ReadFull(conn, frame); err != nil {
		return err
	}
	header, body, _ := protocol.ParseHeader(frame)
	body, _ = protocol.SkipTags(body)
	req := kmsg.RequestForKey(header.Key)
	req.SetVersion(header.Version)
	if err := req.ReadFrom(body); err != nil {
		return err
	}
	const flexible = true
	frame = f.respond(broker, req).AppendTo(protocol.AppendResponseHeader(nil, header, flexible))
	protocol.SetSize(frame, len(frame))
	_, err := conn.Write(frame)
	return err
}
