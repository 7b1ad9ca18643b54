package protocol

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
)

// maxProduceItems bounds the topics, and the partitions, of one Produce request.
const maxProduceItems = 100_000

// firstFlexibleProduce is the first version of Produce with compact lengths and tags.
const firstFlexibleProduce = 9

// A Produce is a decoded Produce request. Its strings and records point into the frame, and
// decoding into it again reuses its lists, so a steady producer costs no allocation.
type Produce struct {
	TransactionalID string // "" if it names none
	Acks            int16
	TimeoutMillis   int32
	Topics          []ProduceTopic
	Partitions      []ProducePartition // of all topics, in order
}

// A ProduceTopic is a topic of a [Produce]. Its partitions are the next Count entries of
// [Produce.Partitions].
type ProduceTopic struct {
	Name  string  // before version 13
	ID    TopicID // from version 13
	Count int
}

// A ProducePartition carries the records for one partition.
type ProducePartition struct {
	Partition int32
	Records   []byte
}

// Decode reads the body of a request. Like Kafka, it ignores bytes that are left over.
func (p *Produce) Decode(body []byte, version int16) error {
	r := reader{Reader: kbin.Reader{Src: body}, flexible: version >= firstFlexibleProduce}
	p.TransactionalID = ""
	if version >= 3 {
		p.TransactionalID = kbin.UnsafeString(r.span(r.stringLength()))
	}
	p.Acks = r.Int16()
	p.TimeoutMillis = r.Int32()
	p.Topics, p.Partitions = p.Topics[:0], p.Partitions[:0]
	for topics := r.length(); topics > 0 && r.Ok(); topics-- {
		var topic ProduceTopic
		if version >= 13 {
			topic.ID = r.Uuid()
		} else {
			topic.Name = kbin.UnsafeString(r.Span(r.stringLength()))
		}
		topic.Count = max(r.length(), 0)
		if len(p.Topics) == maxProduceItems || topic.Count > maxProduceItems-len(p.Partitions) {
			return fmt.Errorf("the request names more than %d topics or partitions", maxProduceItems)
		}
		for i := 0; i < topic.Count && r.Ok(); i++ {
			partition := ProducePartition{Partition: r.Int32(), Records: r.span(r.length())}
			p.Partitions = append(p.Partitions, partition)
			r.skipTags()
		}
		p.Topics = append(p.Topics, topic)
		r.skipTags()
	}
	r.skipTags()
	if !r.Ok() {
		return ErrMalformed
	}
	return nil
}

// ReleaseFrame drops p's references to the frame, so that its buffer can be freed. It also drops
// unusually long lists, which an idle connection would otherwise keep.
func (p *Produce) ReleaseFrame() {
	const maxReused = 2048
	if cap(p.Topics)+cap(p.Partitions) > maxReused {
		p.Topics, p.Partitions = nil, nil
	}
	p.TransactionalID = ""
	clear(p.Topics)
	clear(p.Partitions)
}

// A reader reads lengths and tagged fields in either the flexible or the older encoding.
type reader struct {
	kbin.Reader
	flexible bool
}

// length reads the length of an array or of bytes. Null is negative.
func (r *reader) length() int {
	if r.flexible {
		return int(r.Uvarint()) - 1
	}
	return int(r.Int32())
}

func (r *reader) stringLength() int {
	if r.flexible {
		return r.length()
	}
	return int(r.Int16())
}

// span reads a nullable field.
func (r *reader) span(length int) []byte {
	if length < 0 {
		return nil
	}
	return r.Span(length)
}

func (r *reader) skipTags() {
	if r.flexible {
		skipTags(&r.Reader)
	}
}
