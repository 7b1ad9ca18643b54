package conformance

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in a request frame.
const (
	keyAt      = 4
	versionAt  = 6
	clientIDAt = 12
	headerEnd  = clientIDAt + 2 + len(clientID) // a flexible header has its tags here
)

// resized corrects a frame's size after an edit.
func resized(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// rawFrame returns a request with a classic header and any body.
func rawFrame(key kmsg.Key, version int16, body string) []byte {
	frame := (&link{}).frame(kmsg.NewPtrApiVersionsRequest())
	binary.BigEndian.PutUint16(frame[keyAt:], uint16(key))
	binary.BigEndian.PutUint16(frame[versionAt:], uint16(version))
	return resized(append(frame, body...))
}

func TestAMalformedRequestCostsOnlyItsConnection(t *testing.T) {
	latest(kmsg.ApiVersions).each(t, func(c *client) {
		c.stillServes()
		for name, frame := range map[string][]byte{
			"negative size":       {0xff, 0xff, 0xff, 0xff},
			"over 100 MiB":        binary.BigEndian.AppendUint32(nil, 100<<20+1),
			"empty frame":         {0, 0, 0, 0},
			"half a header":       {0, 0, 0, 3, 0, 18, 0},
			"client id cut short": resized(rawFrame(kmsg.Metadata, 1, "")[:headerEnd-2]),
			"HTTP":                []byte("GET / HTTP/1.1\r\n\r\n"),
			"TLS":                 []byte("\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"),
			"unknown key":         rawFrame(999, 0, ""),
			"negative key":        rawFrame(-1, 0, ""),
			"ZooKeeper-era key":   rawFrame(kmsg.LeaderAndISR, 0, ""),
			"negative version":    rawFrame(kmsg.Metadata, -1, "\x00\x00\x00\x00"),
			"Fetch v3":            rawFrame(kmsg.Fetch, 3, strings.Repeat("\x00", 20)),
			"no body":             rawFrame(kmsg.Metadata, 1, ""),
			"array count too big": rawFrame(kmsg.Metadata, 1, "\x7f\xff\xff\xff"),
			"string too long":     rawFrame(kmsg.Metadata, 1, "\x00\x00\x00\x01\x7f\xffab"),
			"endless varint":      rawFrame(kmsg.Metadata, 9, "\x00\xff\xff\xff\xff\xff\xff"),
			"tag count too big":   rawFrame(kmsg.Metadata, 9, "\xff\xff\xff\xff\x07"),
		} {
			c.part(name, func(c *client) {
				c.write(frame)
				c.expectClosed()
			})
		}
		c.stillServes()
	})
}

func TestEveryAPIClosesOnAnUnknownVersionOrACutBody(t *testing.T) {
	latest(kmsg.ApiVersions).each(t, func(c *client) {
		for _, key := range slices.Sorted(maps.Keys(apis())) {
			if key == kmsg.ApiVersions {
				continue
			}
			c.part(key.Name(), func(c *client) {
				frame := c.frame(key.Request())
				cut := c.another()
				cut.write(resized(slices.Clone(frame[:len(frame)-1])))
				cut.expectClosed()

				binary.BigEndian.PutUint16(frame[versionAt:], 99)
				c.write(frame)
				c.expectClosed()
			})
		}
	})
}

func TestEveryAPIAnswersARequestThatNamesNothing(t *testing.T) {
	for _, key := range slices.Sorted(maps.Keys(apis())) {
		t.Run(key.Name(), func(t *testing.T) {
			all(key).each(t, func(c *client) {
				request := key.Request()
				switch request := request.(type) {
				case *kmsg.ProduceRequest:
					request.Acks = 1
				case *kmsg.DescribeACLsRequest: // Kafka closes the connection over a filter of zeros
					request.ResourceType, request.ResourcePatternType = kmsg.ACLResourceTypeAny, kmsg.ACLResourcePatternTypeLiteral
					request.Operation, request.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
				case *kmsg.AddPartitionsToTxnRequest: // and never answers an empty list of transactions
					request.Transactions = differs(make([]kmsg.AddPartitionsToTxnRequestTransaction, 1), nil)
				}
				c.send(request)
				// Read without receive: this asserts too little to count as coverage of a version.
				if _, err := c.link.read(); err != nil {
					c.Fatal(err)
				}
				c.unpinned().stillServes()
			})
		})
	}
}

func TestRequestsBeforeAMalformedOneAreAnswered(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic, sender := c.newTopic(1), c.another()
		request := produceRequest(topic, 0, batchOf("a").encode())
		sender.write(slices.Concat(sender.frame(request), rawFrame(999, 0, "")))
		c.code("produce", sender.receiveProduced().ErrorCode, nil)
		sender.expectClosed()
	})
}

func TestHalfAProduceStoresNothing(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic, sender := c.newTopic(1), c.another()
		frame := sender.frame(produceRequest(topic, 0, batchOf("a").encode()))
		sender.write(frame[:len(frame)-1])
		sender.expectParked()
		equal(c, "offset of another client's record", c.store(topic, 0, valued("b")), 0)
		sender.link.close()
		equal(c, "log", valuesOf(c.readAll(topic, 0)), []string{"b"})
	})
}

func TestARequestMayArriveByteByByte(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1)
		for piece := range slices.Chunk(c.frame(produceRequest(topic, 0, batchOf("a").encode())), 1) {
			c.write(piece)
		}
		c.code("produce", c.receiveProduced().ErrorCode, nil)
	})
}

func TestALargeRequestIsServed(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1, "max.message.bytes=20000000")
		value := strings.Repeat("0123456789", 1<<20)
		c.store(topic, 0, valued(value))
		c.check(slices.Equal(valuesOf(c.readAll(topic, 0)), []string{value}), "the value came back changed")
	})
}

func TestLeftOverBytesAndANullClientIDAreAccepted(t *testing.T) {
	all(kmsg.Metadata).each(t, func(c *client) {
		name := c.newTopic(1).name
		c.write(resized(append(c.frame(metadataRequest(name)), 0, 0, 0)))
		equal(c, "topic", only(c, receive[*kmsg.MetadataResponse](c).Topics).Topic, &name)

		c.write(resized(slices.Replace(c.frame(metadataRequest(name)), clientIDAt, headerEnd, 0xff, 0xff)))
		equal(c, "topic", only(c, receive[*kmsg.MetadataResponse](c).Topics).Topic, &name)
	})
}

func TestUnknownTagsAreIgnored(t *testing.T) {
	all(kmsg.Produce).since(9).each(t, func(c *client) {
		request := produceRequest(c.newTopic(1), 0, batchOf("a").encode())
		request.UnknownTags.Set(77, []byte("request"))
		request.Topics[0].UnknownTags.Set(77, []byte("topic"))
		request.Topics[0].Partitions[0].UnknownTags.Set(77, []byte("partition"))
		c.write(resized(slices.Replace(c.frame(request), headerEnd, headerEnd+1, 1, 77, 2, 'h', 'i')))
		c.code("produce", c.receiveProduced().ErrorCode, nil)
	})
}

// A longer name, once stored, could not be sent to a client of an older version.
func TestStringsAreLimitedTo32767Bytes(t *testing.T) {
	latest(kmsg.JoinGroup).each(t, func(c *client) {
		// kmsg will not write such a string, so it replaces the empty group id that opens the body.
		group := append(binary.AppendUvarint(nil, 32768+1), strings.Repeat("g", 32768)...)
		frame := c.frame(c.newMember("").joinRequest())
		c.write(resized(slices.Replace(frame, headerEnd+1, headerEnd+2, group...)))
		c.expectClosed()
	})
}

// Old releases of kafka-python and aiokafka probe a broker this way.
func TestApiVersionsAndMetadataVersion0ShareAWrite(t *testing.T) {
	all(kmsg.Metadata).until(0).each(t, func(c *client) {
		c.write(slices.Concat(c.link.frame(kmsg.NewPtrApiVersionsRequest()), c.frame(metadataRequest())))
		c.code("ApiVersions", receive[*kmsg.ApiVersionsResponse](c).ErrorCode, nil)
		equal(c, "broker", only(c, receive[*kmsg.MetadataResponse](c).Brokers).NodeID, nodeID)
	})
}
