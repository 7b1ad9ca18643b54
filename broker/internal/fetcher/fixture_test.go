package fetcher_test

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/fetcher"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	brokerEpoch = 7
	// moment is enough for a few trips over the network, and shorter than any timer of a fetcher.
	moment = 5 * time.Millisecond
)

// A fixture is broker 1, which follows broker 2 in both partitions of a topic. The test speaks for
// the leaders.
type fixture struct {
	*replicatest.Broker
	t        *testing.T
	network  *memnet.Network
	fetchers *fetcher.Manager
	log      testkit.LogBuffer
}

// with runs a test once the first fetch has reached broker 2.
func with(t *testing.T, settings map[string]string, test func(*fixture, *leader)) {
	t.Helper()
	testkit.Bubble(t, func(t *testing.T) {
		f := &fixture{Broker: replicatest.Start(t, 2, nil), t: t, network: memnet.New(1)}
		self := f.network.Start(machine(1))
		f.fetchers = fetcher.New(fetcher.Options{
			Logger: slog.New(slog.NewTextHandler(&f.log, nil)), Metadata: f.Cache, BrokerEpoch: brokerEpoch,
			Dialer: peer.Dialer{NodeID: 1, Connect: self.Dial},
		})
		defer f.fetchers.Close()
		f.Commit(&metadata.UpdateTopic{ID: replicatest.TopicID(), Settings: settings})
		for id := range int32(3) {
			f.Commit(&metadata.PutBroker{Broker: metadata.Broker{ID: id + 1, InterBroker: address(id + 1)}})
		}
		first := f.startLeader(2)
		f.elect(2, 0, 1)
		test(f, first)
	})
}

func machine(id int32) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(id)}) }
func address(id int32) string     { return netip.AddrPortFrom(machine(id), 9092).String() }

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// change commits a new state of the partitions, and tells the fetchers as a node does.
func (f *fixture) change(edit func(*metadata.Partition), partitions ...int32) {
	var changed []*replica.Partition
	for _, index := range partitions {
		state := *f.Image().Topic(replicatest.Topic).Partition(index)
		state.Epoch++
		edit(&state)
		f.Commit(&metadata.PutPartition{TopicID: replicatest.TopicID(), Index: index, Partition: state})
		changed = append(changed, f.Replica(index))
	}
	f.fetchers.Assign(changed)
	time.Sleep(moment)
}

func (f *fixture) elect(leader int32, partitions ...int32) {
	f.change(func(p *metadata.Partition) { p.Leader, p.LeaderEpoch = leader, p.LeaderEpoch+1 }, partitions...)
}

func (f *fixture) wantEnd(partition int32, want int64) {
	f.t.Helper()
	if got := f.Replica(partition).Status().End; got != want {
		f.t.Fatalf("partition %d ends at %d, want %d", partition, got, want)
	}
}

// A leader is a process that takes requests, and answers when the test says so.
type leader struct {
	*memnet.Process
	f        *fixture
	requests chan request
	fetch    request // the last that the test has looked at
}

type request struct {
	*kmsg.FetchRequest // nil for a ping
	header             protocol.Header
	conn               net.Conn
}

func (f *fixture) startLeader(id int32) *leader {
	l := &leader{Process: f.network.Start(machine(id)), f: f, requests: make(chan request, 100)}
	f.t.Cleanup(l.Kill)
	listener, err := l.Listen(address(id))
	f.must(err)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.read(conn)
		}
	}()
	return l
}

func (l *leader) read(conn net.Conn) {
	for {
		size := make([]byte, protocol.SizeLength)
		if _, err := io.ReadFull(conn, size); err != nil {
			return
		}
		frame := make([]byte, protocol.Size(size))
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		header, body, err := protocol.ParseHeader(frame)
		r := request{header: header, conn: conn}
		if header.Key == kmsg.Fetch.Int16() {
			r.FetchRequest = &kmsg.FetchRequest{Version: header.Version}
			body, err = protocol.SkipTags(body)
			if err == nil {
				err = r.ReadFrom(body)
			}
		}
		if err != nil {
			l.f.t.Error(err)
		}
		l.requests <- r
	}
}

// want requires the next request to be as described, in the notation of [request.String].
func (l *leader) want(want string) {
	l.f.t.Helper()
	synctest.Wait()
	got := "nothing"
	select {
	case r := <-l.requests:
		got = r.String()
		if r.FetchRequest != nil {
			l.fetch = r
		} else {
			defer l.send(r, kmsg.NewPtrApiVersionsResponse())
			defer l.answer() // a ping cuts the waiting fetch short
		}
	default:
	}
	if got != want {
		l.f.t.Fatalf("the leader got %q, want %q", got, want)
	}
}

// String gives the session epoch, then partition@offset/last epoch for each partition that is named,
// and -partition for each that is dropped.
func (r request) String() string {
	if r.FetchRequest == nil {
		return "ping"
	}
	var parts []string
	for _, topic := range r.Topics {
		for _, p := range topic.Partitions {
			parts = append(parts, fmt.Sprintf("%d@%d/%d", p.Partition, p.FetchOffset, p.LastFetchedEpoch))
		}
	}
	for _, topic := range r.ForgottenTopics {
		parts = append(parts, fmt.Sprint("-", topic.Partitions[0]))
	}
	slices.Sort(parts)
	return strings.Join(append([]string{fmt.Sprintf("#%d", r.SessionEpoch)}, parts...), " ")
}

type answer = kmsg.FetchResponseTopicPartition

func (l *leader) answer(partitions ...answer) {
	l.send(l.fetch, &kmsg.FetchResponse{SessionID: 5, Topics: []kmsg.FetchResponseTopic{
		{TopicID: replicatest.TopicID(), Partitions: partitions},
	}})
}

func (l *leader) send(to request, resp kmsg.Response) {
	resp.SetVersion(to.header.Version)
	frame := resp.AppendTo(protocol.AppendResponseHeader(nil, to.header, resp.IsFlexible()))
	protocol.SetSize(frame, len(frame))
	_, err := to.conn.Write(frame)
	l.f.must(err)
	time.Sleep(moment)
}

func nothing(partition int32) answer {
	a := kmsg.NewFetchResponseTopicPartition()
	a.Partition, a.LogStartOffset = partition, 0
	return a
}

// batch is an answer with a record of 1,000 bytes, written in leader epoch 1.
func batch(partition int32, offset int64) answer {
	b, a := replicatest.Batch(1000), nothing(partition)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(1)
	a.RecordBatches = b
	return a
}
