package overload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	idleClients    = 5000
	stalledReaders = 200
	stalledSenders = 200
	inflaters      = 8
	memoryLimit    = 512_000_000

	// The stalled readers ask for this topic, whose batches are short enough to be copied.
	backlog, backlogPartitions = "backlog", 64
)

func TestAGoodClientIsServedInBoundedMemoryBesideBadOnes(t *testing.T) {
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla})
	node, client := cluster.Node(1), drive.Connect(t, cluster)
	client.CreateTopic("good", 4, nil)
	client.CreateTopic("bombs", 1, map[string]string{"max.message.bytes": "10000000"})
	client.CreateTopic(backlog, backlogPartitions, nil)
	bulk := drive.Franz(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	for partition := range int32(backlogPartitions) {
		for _, size := range []int{20_000, 200_000} {
			record := &kgo.Record{Topic: backlog, Partition: partition, Value: make([]byte, size)}
			drive.Must(t, bulk.ProduceSync(drive.Context(t), record).FirstErr())
		}
	}
	writer := client.StartWriter("good", 0, time.Millisecond)
	stillServes := func(after string) {
		t.Helper()
		start := time.Now()
		writer.AwaitProgress()
		large := &kgo.Record{Topic: backlog, Value: make([]byte, 900_000)}
		drive.Must(t, bulk.ProduceSync(drive.Context(t), large).FirstErr())
		t.Logf("%-34s peak memory %3d MB; the good clients took %v",
			after+":", peakMemory(t, node)/1e6, time.Since(start).Round(time.Millisecond))
	}
	stillServes("at the start")
	questions := growLarge(t, cluster, 1, 20_000)
	stillServes("many topics and groups")

	idle := make([]net.Conn, idleClients)
	for i := range idle {
		idle[i] = dial(t, node)
		ask(t, idle[i], kmsg.NewPtrApiVersionsRequest())
	}
	stillServes("idle connections")

	for i := range stalledReaders {
		conn := dial(t, node)
		drive.Must(t, conn.SetReadBuffer(4096))
		// Half get records that are copied into the reply, and half ones that go by sendfile.
		send(t, conn, bytes.Repeat(frame(fetchAll(backlog, backlogPartitions, []int32{21_000, 1 << 20}[i%2])), 20))
	}
	stillServes("stalled readers")

	var senders sync.WaitGroup
	defer senders.Wait()
	opening := append(binary.BigEndian.AppendUint32(nil, 100_000_000), make([]byte, 1<<20)...)
	for range stalledSenders {
		conn := dial(t, node)
		senders.Go(func() {
			_, _ = conn.Write(opening) // which the broker may cut short
			if err := awaitClose(conn); err != nil {
				t.Errorf("a half-sent frame: %v", err)
			}
		})
	}
	stillServes("half-sent frames")

	for range 3 {
		for codec, payload := range map[int16][]byte{1: gzipBomb(t), 4: zstdBomb()} {
			reply := ask(t, dial(t, node), produceBatch(codec, payload)).(*kmsg.ProduceResponse)
			if err := kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, kerr.MessageTooLarge) {
				t.Errorf("a batch that inflates to 4 GiB with codec %d got %v", codec, err)
			}
		}
	}
	stillServes("batches that inflate")

	var claimants sync.WaitGroup
	for _, request := range millionsOfElements() {
		conn := dial(t, node)
		claimants.Go(func() {
			_, _ = conn.Write(request)
			if err := awaitClose(conn); err != nil {
				t.Errorf("a request of API %d with millions of elements: %v", request[5], err)
			}
		})
	}
	claimants.Wait()
	stillServes("millions of elements")

	awaitReplies := askAtOnce(t, node, questions)
	inflateLargeBatches(t, node)
	awaitReplies()
	stillServes("large replies and large batches")

	senders.Wait()
	stillServes("half-sent frames closed")
	for _, conn := range []net.Conn{idle[0], idle[idleClients-1]} {
		ask(t, conn, kmsg.NewPtrApiVersionsRequest())
	}
	t.Logf("%d records were written and read back meanwhile", client.CheckWritten(writer))
	if peak := peakMemory(t, node); peak >= memoryLimit {
		t.Errorf("the broker's peak resident memory was %d MB", peak/1e6)
	}
}

// inflateLargeBatches has many connections at once make the broker inflate a batch that is just
// within the limit: first by sending it, and then by looking up a time in it.
func inflateLargeBatches(t *testing.T, node *harness.Node) {
	record := kmsg.Record{Value: make([]byte, 120<<20)}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte of a length of 0
	encoder, err := zstd.NewWriter(nil)
	drive.Must(t, err)
	produce := produceBatch(4, encoder.EncodeAll(record.AppendTo(nil), nil))
	lookUp := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: "bombs", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{}}},
	}}
	for _, request := range []kmsg.Request{produce, lookUp} {
		conns := make([]net.Conn, inflaters)
		for i := range conns {
			conns[i] = dial(t, node)
			send(t, conns[i], frame(request))
		}
		for _, conn := range conns {
			switch reply := receive(t, conn, request).(type) {
			case *kmsg.ProduceResponse:
				drive.Must(t, kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
			case *kmsg.ListOffsetsResponse:
				if found := reply.Topics[0].Partitions[0]; found.ErrorCode != 0 || found.Offset != 0 {
					t.Fatalf("the lookup gave %+v", found)
				}
			}
		}
	}
}

func peakMemory(t *testing.T, node *harness.Node) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.PID()))
	drive.Must(t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	drive.Must(t, err)
	return kibibytes << 10
}

func dial(t *testing.T, node *harness.Node) *net.TCPConn {
	conn, err := net.DialTimeout("tcp", node.Addr(), drive.Patience)
	drive.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	drive.Must(t, conn.SetDeadline(time.Now().Add(2*drive.Patience)))
	return conn.(*net.TCPConn)
}

func frame(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

func send(t *testing.T, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	drive.Must(t, err)
}

// ask is for versions that are not flexible.
func ask(t *testing.T, conn net.Conn, request kmsg.Request) kmsg.Response {
	t.Helper()
	send(t, conn, frame(request))
	return receive(t, conn, request)
}

func receive(t *testing.T, conn net.Conn, request kmsg.Request) kmsg.Response {
	t.Helper()
	return decode(t, beginReply(t, conn), request)
}

// beginReply waits for the size of a reply, and returns the rest unread.
func beginReply(t *testing.T, conn net.Conn) io.Reader {
	t.Helper()
	var size uint32
	drive.Must(t, binary.Read(conn, binary.BigEndian, &size))
	return io.LimitReader(conn, int64(size))
}

func decode(t *testing.T, rest io.Reader, request kmsg.Request) kmsg.Response {
	t.Helper()
	reply, err := io.ReadAll(rest)
	drive.Must(t, err)
	response := request.ResponseKind()
	drive.Must(t, response.ReadFrom(reply[4:]))
	return response
}

func awaitClose(conn net.Conn) error {
	n, err := conn.Read(make([]byte, 1))
	if n == 0 && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		return nil
	}
	return errors.Join(errors.New("the broker did not close the connection"), err)
}

func fetchAll(name string, partitions, partitionMaxBytes int32) kmsg.Request {
	request, topic := kmsg.NewPtrFetchRequest(), kmsg.FetchRequestTopic{Topic: name}
	for index := range partitions {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.PartitionMaxBytes = index, partitionMaxBytes
		topic.Partitions = append(topic.Partitions, partition)
	}
	request.Version, request.Topics = 11, []kmsg.FetchRequestTopic{topic}
	return request
}

func gzipBomb(t *testing.T) []byte {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, err := w.Write(make([]byte, 4<<20))
	drive.Must(t, errors.Join(err, w.Close()))
	return bytes.Repeat(member.Bytes(), 1024)
}

// zstdBomb is one frame of blocks that each repeat a byte 128 Ki times.
func zstdBomb() []byte {
	return slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 0x58}, bytes.Repeat([]byte{2, 0, 0x10, 0}, 32<<10), []byte{1, 0, 0})
}

func produceBatch(codec int16, payload []byte) kmsg.Request {
	const lengthFrom, checksumAt, checksumFrom = 12, 17, 21
	batch := kmsg.RecordBatch{Magic: 2, Attributes: codec, ProducerID: -1, NumRecords: 1, Records: payload}
	batch.Length = int32(len(batch.AppendTo(nil)) - lengthFrom)
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[checksumAt:], crc32.Checksum(data[checksumFrom:], crc32.MakeTable(crc32.Castagnoli)))
	return &kmsg.ProduceRequest{Version: 7, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "bombs", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
	}}
}

// millionsOfElements returns requests that end in a list of topics. Some only claim its entries,
// and some really hold them, as short as they can be.
func millionsOfElements() (requests [][]byte) {
	const elements = 2_500_000
	for _, c := range []struct {
		request kmsg.Request
		entry   []byte
	}{
		{&kmsg.ProduceRequest{Version: 7, Acks: 1}, make([]byte, 6)},
		{&kmsg.FetchRequest{Version: 4, ReplicaID: -1}, make([]byte, 6)},
		{&kmsg.MetadataRequest{Version: 1}, make([]byte, 2)},
		{&kmsg.OffsetCommitRequest{Version: 2}, make([]byte, 6)},
		{&kmsg.OffsetFetchRequest{Version: 1}, make([]byte, 6)},
		{&kmsg.DescribeGroupsRequest{}, make([]byte, 2)},
	} {
		for _, held := range []int{0, elements} {
			data := frame(c.request)
			binary.BigEndian.PutUint32(data[len(data)-4:], elements)
			data = append(data, bytes.Repeat(c.entry, held)...)
			binary.BigEndian.PutUint32(data, uint32(len(data)-4))
			requests = append(requests, data)
		}
	}
	return requests
}
