package overload

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const manyTopics, defaultBudget = 2000, 256 << 20

// A question is a short request with a large reply.
type question struct {
	request kmsg.Request
	askers  int
	entries func(kmsg.Response) int
	atLeast int
}

// growLarge gives the cluster many topics and groups, and returns the questions about them.
func growLarge(t *testing.T, cluster *harness.Cluster, partitionsOfEach int32, manyGroups int) []question {
	create := &kmsg.CreateTopicsRequest{TimeoutMillis: int32(drive.Patience.Milliseconds())}
	describe := &kmsg.DescribeConfigsRequest{Version: 1, IncludeSynonyms: true}
	for i := range manyTopics {
		name := fmt.Sprint("topic-", i)
		create.Topics = append(create.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: name, NumPartitions: partitionsOfEach, ReplicationFactor: 1,
			// No two are described alike.
			Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new(strconv.Itoa(1e9 + i))}},
		})
		describe.Resources = append(describe.Resources,
			kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	conn := dial(t, cluster.Node(1))
	for _, topic := range ask(t, conn, create).(*kmsg.CreateTopicsResponse).Topics {
		drive.Must(t, kerr.ErrorForCode(topic.ErrorCode))
	}
	client := drive.Connect(t, cluster)
	client.Committed("none", "topic-0") // which creates the coordinator's topic
	drive.Eventually(t, func(ctx context.Context) error {
		_, err := client.Admin.ListGroups(ctx)
		return err
	})
	commitForManyGroups(t, conn, manyGroups)

	return []question{
		{describe, 150, func(r kmsg.Response) int { return len(r.(*kmsg.DescribeConfigsResponse).Resources) }, manyTopics},
		{&kmsg.MetadataRequest{Version: 1}, 150, func(r kmsg.Response) int { return len(r.(*kmsg.MetadataResponse).Topics) }, manyTopics},
		{&kmsg.ListGroupsRequest{}, 60, func(r kmsg.Response) int { return len(r.(*kmsg.ListGroupsResponse).Groups) }, manyGroups},
	}
}

func commitForManyGroups(t *testing.T, conn net.Conn, manyGroups int) {
	const atOnce = 500
	commit := &kmsg.OffsetCommitRequest{Version: 2, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "topic-0", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}},
	}}
	for first := 0; first < manyGroups; first += atOnce {
		var frames []byte
		for i := range atOnce {
			commit.Group = fmt.Sprint("group-", first+i)
			frames = append(frames, frame(commit)...)
		}
		send(t, conn, frames)
		for range atOnce {
			reply := receive(t, conn, commit).(*kmsg.OffsetCommitResponse)
			drive.Must(t, kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
		}
	}
}

// askAtOnce sends each question on many connections. Most read their replies, and a few never do.
func askAtOnce(t *testing.T, node *harness.Node, questions []question) (awaitReplies func()) {
	const notReading = 5
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for _, q := range questions {
		request := frame(q.request)
		for range notReading {
			send(t, dial(t, node), request)
		}
		for i := range q.askers {
			conn := dial(t, node)
			send(t, conn, request)
			readers.Go(func() {
				var reply bytes.Buffer
				kept := io.Discard
				if i == 0 {
					kept = &reply
				}
				var size uint32
				err := binary.Read(conn, binary.BigEndian, &size)
				if err == nil {
					_, err = io.CopyN(kept, conn, int64(size))
				}
				if response := q.request.ResponseKind(); err == nil && i == 0 {
					err = response.ReadFrom(reply.Bytes()[4:])
					if entries := q.entries(response); entries < q.atLeast {
						err = errors.Join(err, fmt.Errorf("it has %d entries", entries))
					}
				}
				if err != nil {
					t.Errorf("a reply to %s: %v", kmsg.NameForKey(q.request.Key()), err)
				}
			})
		}
	}
	return readers.Wait
}

func TestQuestionsAboutALargeClusterAreAnsweredInBoundedMemory(t *testing.T) {
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla})
	node := cluster.Node(1)
	questions := growLarge(t, cluster, 5, 100_000)
	before, began := peakMemory(t, node), time.Now()
	askAtOnce(t, node, questions)()
	t.Logf("peak memory %d MB before, and %d MB after %v", before/1e6, peakMemory(t, node)/1e6, time.Since(began).Round(time.Second))
	if added := peakMemory(t, node) - before; added > defaultBudget {
		t.Errorf("the replies took %d MB", added/1e6)
	}
}

// queuedFor returns what the kernel holds for the client of a connection, on the broker's side.
func queuedFor(t *testing.T, client net.Conn) int64 {
	ports := fmt.Sprintf(`:%04X \w+:%04X \w+ (\w+):`, client.RemoteAddr().(*net.TCPAddr).Port, client.LocalAddr().(*net.TCPAddr).Port)
	sockets, err := os.ReadFile("/proc/net/tcp")
	drive.Must(t, err)
	match := regexp.MustCompile(ports).FindSubmatch(sockets)
	if match == nil {
		t.Fatal("the broker's socket is not listed")
	}
	bytes, err := strconv.ParseInt(string(match[1]), 16, 64)
	drive.Must(t, err)
	return bytes
}

func TestTheKernelQueuesLittleForAConsumerThatStopsReading(t *testing.T) {
	const segmentBytes = 128 << 10 // by which the kernel may pass the limit
	for setting, limit := range map[string]int64{"": 256 << 10, "65536": 64 << 10} {
		cluster := harness.Start(t, harness.Options{
			Product: harness.Ottla, Settings: map[string]string{"socket.send.buffer.bytes": setting},
		})
		client := drive.Connect(t, cluster)
		client.CreateTopic(backlog, 1, nil)
		for range 20 {
			client.Produce(&kgo.Record{Topic: backlog, Value: make([]byte, 900_000)})
		}
		conn := dial(t, cluster.Node(1))
		send(t, conn, frame(fetchAll(backlog, 1, 20<<20)))
		beginReply(t, conn)
		var queued int64
		drive.Eventually(t, func(context.Context) error {
			before := queued
			queued = queuedFor(t, conn)
			if queued == 0 || queued != before {
				return errors.New("the queue is still changing")
			}
			return nil
		})
		if queued > limit+segmentBytes {
			t.Errorf("with socket.send.buffer.bytes=%s the kernel holds %d bytes", setting, queued)
		}
	}
}
