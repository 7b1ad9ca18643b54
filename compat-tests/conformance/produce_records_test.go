package conformance

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const hour = int64(3600_000)

// variedRecords tell null from empty in every field, and go back in time.
func variedRecords() []record {
	start := now()
	return []record{
		{0, start, []byte("key"), []byte("value"), []kmsg.Header{
			{Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("2")},
			{Key: "null"}, {Key: "", Value: []byte{}},
		}},
		{1, start + 9, nil, nil, nil},
		{2, start - 5, []byte{}, []byte{}, nil},
		{3, start + 1, []byte{0, 0xff}, bytes.Repeat([]byte("long "), 20_000), nil},
	}
}

func TestBatchesAreStoredAsTheyCameInEveryCodec(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic := c.newTopic(int32(len(codecs())))
		for _, codec := range codecs() {
			records, partition := variedRecords(), int32(codec.id)
			sent := newBatch(records).compressed(codec.id)
			result := c.produce(topic, partition, sent.encode())
			if codec.id == zstdID && c.version < 7 {
				c.code("zstd before v7", result.ErrorCode, kerr.UnsupportedCompressionType)
				continue
			}
			c.ok(codec.name, result.ErrorCode)
			stored := only(c, c.readBatches(topic, partition))
			equal(c, codec.name+" records", c.records(stored), records)
			sent.PartitionLeaderEpoch = 0
			c.check(bytes.Equal(stored.encode(), sent.encode()), "the %s batch was rewritten", codec.name)
		}
	})
}

// xerialHeader opens the framed snappy that Java writes. librdkafka sends a bare block.
const xerialHeader = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"

func TestFramedSnappyIsAccepted(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, records := c.newTopic(1), variedRecords()
		sent := newBatch(records).with(func(b *batch) {
			framed := []byte(xerialHeader)
			for chunk := range slices.Chunk(b.Records, 32<<10) {
				block := compress(snappyID, chunk)
				framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block))), block...)
			}
			b.Attributes, b.Records = snappyID, framed
		})
		c.ok("produce", c.produce(topic, 0, sent.encode()).ErrorCode)
		equal(c, "records", c.readAll(topic, 0), records)
	})
}

func TestTopicCompressionRecompresses(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		for _, to := range codecs() {
			topic := c.newTopic(int32(len(codecs())), "compression.type="+to.name)
			for _, from := range codecs() {
				what, records := from.name+" to "+to.name, variedRecords()
				sent := newBatch(records).compressed(from.id).from(c.newProducer(), 0)
				c.ok(what, c.produce(topic, int32(from.id), sent.encode()).ErrorCode)
				stored := only(c, c.readBatches(topic, int32(from.id)))
				equal(c, what+": codec", stored.Attributes&codecMask, to.id)
				equal(c, what+": records", c.records(stored), records)
				equal(c, what+": producer", stored.ProducerID, sent.ProducerID)
				switch {
				case from.id == to.id:
				case to.id == snappyID:
					c.check(bytes.HasPrefix(stored.Records, []byte(xerialHeader)), "%s: not framed", what)
				case to.id == lz4ID:
					const flagsAt, independentBlocks = 4, 0x20 // Java reads no other kind
					c.check(stored.Records[flagsAt]&independentBlocks != 0, "%s: linked blocks", what)
				}
			}
		}
	})
}

func TestBrokerRepairsTheBatchHeader(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, start := c.newTopic(1), now()
		for _, id := range []int16{0, gzipID} {
			for _, claimed := range []int64{-1, start + 500} {
				sent := newBatch(withTimestamps(start, start+7, start+3)).compressed(id)
				sent.MaxTimestamp, sent.PartitionLeaderEpoch = claimed, 42
				c.ok("produce", c.produce(topic, 0, sent.encode()).ErrorCode)
			}
		}
		stored := c.readBatches(topic, 0)
		equal(c, "batches", len(stored), 4)
		for _, b := range stored {
			equal(c, "max timestamp", b.MaxTimestamp, start+7)
			equal(c, "leader epoch", b.PartitionLeaderEpoch, 0)
		}
	})
}

func TestAProducerCannotClaimAppendTime(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, records := c.newTopic(1), withTimestamps(now()-5, now())
		sent := newBatch(records)
		sent.Attributes = logAppendTimeFlag
		c.ok("produce", c.produce(topic, 0, sent.encode()).ErrorCode)
		equal(c, "attributes", only(c, c.readBatches(topic, 0)).Attributes, 0)
	})
}

func TestLogAppendTimeReplacesTimestamps(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1, "message.timestamp.type=LogAppendTime")
		before := now()
		result := c.produce(topic, 0, c.encode(withTimestamps(1000, before+100*hour)))
		after := now()
		c.ok("produce", result.ErrorCode)
		stored := only(c, c.readBatches(topic, 0))
		c.check(stored.Attributes&logAppendTimeFlag != 0, "attributes %#x", stored.Attributes)
		c.check(before <= stored.MaxTimestamp && stored.MaxTimestamp <= after,
			"append time %d is outside %d-%d", stored.MaxTimestamp, before, after)
		equal(c, "reported time", result.LogAppendTime, since(c, 2, stored.MaxTimestamp, -1))
	})
}

// blamedRecords checks which records a refusal blames, in the versions that say.
func (c *client) blamedRecords(result produced, want ...int32) {
	c.Helper()
	if c.version < 8 {
		return
	}
	c.explained("refusal", result.ErrorMessage)
	var got []int32
	for _, blamed := range result.ErrorRecords {
		c.explained("blamed record", blamed.ErrorMessage)
		got = append(got, blamed.RelativeOffset)
	}
	equal(c, "blamed records", got, want)
}

func TestProduceBoundsTimestamps(t *testing.T) {
	all(kmsg.Produce).since(2).each(t, func(c *client) {
		topic := c.newTopic(1,
			"message.timestamp.before.max.ms=7200000", "message.timestamp.after.max.ms=7200000")
		for _, distance := range []int64{-3 * hour, 3 * hour} {
			result := c.produce(topic, 0, c.encode(withTimestamps(now(), now()+distance)))
			c.code("three hours off", result.ErrorCode, kerr.InvalidTimestamp)
			c.blamedRecords(result, 1)
		}
		equal(c, "offset", c.store(topic, 0, withTimestamps(now()-hour, now()+hour)), 0)
		equal(c, "offset without a timestamp", c.store(topic, 0, withTimestamps(-1)), 2)
	})
}

func TestByDefaultTimestampsMayBeOldButNotAnHourAhead(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.code("future", c.produce(topic, 0, c.encode(withTimestamps(now()+2*hour))).ErrorCode,
			kerr.InvalidTimestamp)
		c.code("past", c.produce(topic, 0, c.encode(withTimestamps(0))).ErrorCode, nil)
	})
}

func TestCompactedTopicsNeedKeys(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		topic, records := c.newTopic(1, "cleanup.policy=compact"), valued("a", "b", "c")
		records[1].key = []byte{}
		result := c.produce(topic, 0, c.encode(records))
		c.code("null keys", result.ErrorCode, kerr.InvalidRecord)
		c.blamedRecords(result, 0, 2)
		records[0].key, records[2].key = []byte("k"), []byte("k")
		equal(c, "offset", c.store(topic, 0, records), 0)
	})
}

type badBatch struct {
	name string
	data []byte
	want *kerr.Error
}

func badBatches() []badBatch {
	good := batchOf("first", "second")
	bent := func(change func(*batch)) []byte { return good.with(change).encode() }
	patched := func(at int, with ...byte) []byte {
		data := good.encode()
		copy(data[at:], with)
		return data
	}
	undecodable := differs(kerr.UnknownServerError, kerr.InvalidRecord)
	return []badBatch{
		{"no batch", []byte{}, kerr.InvalidRecord},
		{"cut inside the length", good.encode()[:10], kerr.InvalidRecord},
		{"cut inside the records", good.encode()[:70], kerr.InvalidRecord},
		{"two batches", slices.Concat(good.encode(), good.encode()), kerr.InvalidRecord},
		{"old format", messageSet(1, valued("a")), kerr.InvalidRecord},
		{"future format", patched(16, 3), kerr.CorruptMessage},
		{"negative length", patched(8, 0xff, 0xff, 0xff, 0xff), kerr.CorruptMessage},
		{"wrong checksum", patched(70, 'X'), kerr.CorruptMessage},
		{"base offset set", bent(func(b *batch) { b.FirstOffset = 5 }), kerr.InvalidRecord},
		{"control batch", bent(func(b *batch) { b.Attributes = controlFlag }), kerr.InvalidRecord},
		{"no records", bent(func(b *batch) {
			b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil
		}), kerr.InvalidRecord},
		{"count against offsets", bent(func(b *batch) { b.LastOffsetDelta = 5 }), kerr.InvalidRecord},
		{"count too high", bent(func(b *batch) {
			b.NumRecords, b.LastOffsetDelta = 3, 2
		}), kerr.InvalidRecord},
		{"count too low", bent(func(b *batch) {
			b.NumRecords, b.LastOffsetDelta = 1, 0
		}), kerr.InvalidRecord},
		{"record cut short", bent(func(b *batch) {
			b.Records = b.Records[:len(b.Records)-3]
		}), kerr.InvalidRecord},
		{"producer without a sequence", bent(func(b *batch) {
			b.ProducerID, b.ProducerEpoch = 7, 0
		}), kerr.InvalidRecord},
		{"transactional without an id", bent(func(b *batch) {
			b.Attributes, b.ProducerID, b.ProducerEpoch, b.FirstSequence = transactionalFlag, 7, 0, 0
		}), kerr.TransactionalIDAuthorizationFailed},
		{"unknown codec", bent(func(b *batch) { b.Attributes = 7 }),
			differs(kerr.UnknownServerError, kerr.UnsupportedCompressionType)},
		{"not gzip", bent(func(b *batch) { b.Attributes = gzipID }), undecodable},
		{"not snappy", bent(func(b *batch) { b.Attributes = snappyID }), undecodable},
		{"not lz4", bent(func(b *batch) { b.Attributes = lz4ID }), undecodable},
	}
}

func TestBadBatchesAreRefusedAndNothingIsStored(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic := c.newTopic(1)
		for _, bad := range badBatches() {
			result := c.produce(topic, 0, bad.data)
			c.code(bad.name, result.ErrorCode, bad.want)
			equal(c, bad.name+": offset", result.BaseOffset, -1)
		}
		equal(c, "offset of the next batch", c.store(topic, 0, valued("good")), 0)
	})
}

func TestNullRecordsAreRefused(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		c.send(produceRequest(c.newTopic(1), 0, nil))
		if target.product.IsKafka() { // its handler throws, and no reply ever comes
			c.expectParked()
			return
		}
		c.code("produce", c.receiveProduced().ErrorCode, kerr.InvalidRecord)
	})
}

func TestMisnumberedRecordsAreRenumbered(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, records := c.newTopic(2), valued("a", "b", "c")
		records[1].offset = 2
		inOrder := []int64{0, 1, 2}
		c.store(topic, 0, records)
		equal(c, "offsets", offsetsOf(c.readAll(topic, 0)), differs([]int64{0, 2, 2}, inOrder))

		result := c.produce(topic, 1, newBatch(records).compressed(gzipID).encode())
		c.code("compressed", result.ErrorCode, differs(kerr.UnknownServerError, nil))
		equal(c, "compressed offsets", offsetsOf(c.readAll(topic, 1)), differs(nil, inOrder))
	})
}

func TestOldMessageFormatsAreConverted(t *testing.T) {
	all(kmsg.Produce).until(2).each(t, func(c *client) {
		for _, magic := range []int8{0, 1} {
			topic := c.newTopic(4)
			for _, codec := range codecs()[:zstdID] {
				records, partition := variedRecords(), int32(codec.id)
				result := c.produce(topic, partition, wrapped(magic, codec.id, records))
				c.ok(codec.name, result.ErrorCode)

				for i := range records {
					records[i].headers = nil
					if magic == 0 {
						records[i].timestamp = -1
					}
				}
				stored := only(c, c.readBatches(topic, partition))
				equal(c, codec.name+" codec", stored.Attributes&codecMask, codec.id)
				equal(c, codec.name+" records", c.records(stored), records)
			}
		}
	})
}

// wrapped compresses a message set into the value of one message.
func wrapped(magic int8, codecID int16, records []record) []byte {
	set := messageSet(magic, records)
	if codecID == 0 {
		return set
	}
	last := records[len(records)-1]
	return message(magic, codecID,
		record{offset: last.offset, timestamp: last.timestamp, value: compress(codecID, set)})
}

func TestOldProducersMayNumberMessagesAsTheyLike(t *testing.T) {
	all(kmsg.Produce).until(2).each(t, func(c *client) {
		topic, records := c.newTopic(1), valued("a", "b", "c")
		for i := range records {
			records[i].offset = 0
		}
		c.store(topic, 0, records)
		equal(c, "offsets", offsetsOf(c.readAll(topic, 0)), []int64{0, 1, 2})
	})
}

func TestBadMessageSetsAreRefused(t *testing.T) {
	all(kmsg.Produce).until(2).each(t, func(c *client) {
		topic := c.newTopic(1, "max.message.bytes=1000")
		damaged := messageSet(1, valued("a", "b"))
		damaged[len(damaged)-1] ^= 1
		nested := message(1, gzipID, record{value: compress(gzipID, wrapped(1, gzipID, valued("a")))})
		for _, bad := range []badBatch{
			{"wrong checksum", damaged, kerr.CorruptMessage},
			{"too large", messageSet(1, valued(strings.Repeat("x", 1001))), kerr.MessageTooLarge},
			{"compressed twice", nested, kerr.InvalidRecord},
			{"compressed null", message(1, gzipID, record{}), kerr.InvalidRecord},
		} {
			c.code(bad.name, c.produce(topic, 0, bad.data).ErrorCode, bad.want)
		}
		equal(c, "end offset", c.end(topic, 0), 0)
	})
}
