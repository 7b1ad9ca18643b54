package consumer

import (
	"bytes"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
)

// This file has Kafka's schemas for the values of a consumer group's records, which kmsg lacks.
// Each is at version 0, in the flexible encoding. None uses a tag other than 0.

// The states that an assignment's record can name.
const (
	stateStable     = 0
	stateUnrevoked  = 1
	stateUnreleased = 2
)

func newValue() []byte { return make([]byte, 2, 64) }

// endStruct writes the tagged fields that end a structure: tag 0, unless it is nil.
func endStruct(dst, tagged []byte) []byte {
	if tagged == nil {
		return append(dst, 0)
	}
	return append(kbin.AppendUvarint(append(dst, 1, 0), uint32(len(tagged))), tagged...)
}

func appendList[T any](dst []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	dst = kbin.AppendCompactArrayLen(dst, len(items))
	for _, item := range items {
		dst = appendItem(dst, item)
	}
	return dst
}

// A valueReader stops at the first fault, after which everything reads as zero.
type valueReader struct {
	kbin.Reader
	fault error
}

// endStruct reads the tagged fields that end a structure, and gives tag 0 to read, if that is set.
func (r *valueReader) endStruct(read func(*valueReader)) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		field := valueReader{Reader: kbin.Reader{Src: r.Span(int(r.Uvarint()))}}
		if tag == 0 && read != nil {
			read(&field)
			r.fault = errors.Join(r.fault, field.err())
		}
	}
}

func (r *valueReader) err() error { return errors.Join(r.fault, r.Complete()) }

func (r *valueReader) each(read func()) {
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		read()
	}
}

func (r *valueReader) int32s() (list []int32) {
	r.each(func() { list = append(list, r.Int32()) })
	return list
}

func (r *valueReader) topics() (names []string) {
	r.each(func() { names = append(names, r.CompactString()) })
	return subscription(names)
}

// An epochValue is an epoch with a number beside it: the group's with its fingerprint
// (ConsumerGroupMetadataValue), or the target's with its time
// (ConsumerGroupTargetAssignmentMetadataValue).
type epochValue struct {
	epoch  int32
	detail int64
}

func (s epochValue) encode() []byte {
	return endStruct(kbin.AppendInt32(newValue(), s.epoch), kbin.AppendInt64(nil, s.detail))
}

func readEpochValue(r *valueReader) (s epochValue) {
	s.epoch = r.Int32()
	r.endStruct(func(r *valueReader) { s.detail = r.Int64() })
	return s
}

// encode writes a ConsumerGroupMemberMetadataValue.
func (p *memberMetadata) encode() []byte {
	dst := kbin.AppendCompactNullableString(newValue(), p.instanceID)
	dst = kbin.AppendCompactNullableString(dst, p.rackID)
	dst = kbin.AppendCompactString(dst, p.clientID)
	dst = kbin.AppendCompactString(dst, p.clientHost)
	dst = appendList(dst, p.topics, kbin.AppendCompactString)
	dst = kbin.AppendCompactString(dst, p.regex)
	dst = kbin.AppendInt32(dst, p.rebalanceTimeoutMillis)
	if p.assignor == "" {
		dst = kbin.AppendCompactNullableString(dst, nil)
	} else {
		dst = kbin.AppendCompactString(dst, p.assignor)
	}
	const null, present = 0, 1
	if p.classic == nil {
		return endStruct(dst, []byte{null}) // without the tag, Kafka would read an empty structure
	}
	tagged := kbin.AppendInt32([]byte{present}, int32(p.classic.SessionTimeout.Milliseconds()))
	tagged = appendList(tagged, p.classic.Protocols, func(dst []byte, p classic.Protocol) []byte {
		return endStruct(kbin.AppendCompactBytes(kbin.AppendCompactString(dst, p.Name), p.Metadata), nil)
	})
	return endStruct(dst, endStruct(tagged, nil))
}

func readMetadata(r *valueReader) (p memberMetadata) {
	p.instanceID, p.rackID = r.CompactNullableString(), r.CompactNullableString()
	p.clientID, p.clientHost = r.CompactString(), r.CompactString()
	p.topics, p.regex = r.topics(), text(r.CompactNullableString())
	p.rebalanceTimeoutMillis, p.assignor = r.Int32(), text(r.CompactNullableString())
	r.endStruct(func(r *valueReader) {
		if present := r.Int8(); present <= 0 {
			return
		}
		sessionMillis := r.Int32()
		var protocols []kmsg.JoinGroupRequestProtocol
		r.each(func() {
			protocols = append(protocols,
				kmsg.JoinGroupRequestProtocol{Name: r.CompactString(), Metadata: r.CompactBytes()})
			r.endStruct(nil)
		})
		r.endStruct(nil)
		if len(protocols) == 0 {
			r.fault = errors.New("a classic member has no protocol")
		}
		p.classic = new(classic.NewTerms(sessionMillis, p.rebalanceTimeoutMillis, protocols))
	})
	return p
}

func (p *memberMetadata) equal(other *memberMetadata) bool {
	return bytes.Equal(p.encode(), other.encode())
}

// appendSet writes partitions by topic, and the epochs in since if that is not nil.
func appendSet(dst []byte, set assign.Set, since map[assign.Partition]int32) []byte {
	var topics int
	var body []byte
	for topic, indexes := range set.ByTopic() {
		var epochs []byte
		if since != nil {
			epochs = appendList(nil, indexes, func(dst []byte, index int32) []byte {
				return kbin.AppendInt32(dst, since[assign.Partition{Topic: topic, Index: index}])
			})
		}
		body = endStruct(appendList(kbin.AppendUuid(body, topic), indexes, kbin.AppendInt32), epochs)
		topics++
	}
	return append(kbin.AppendCompactArrayLen(dst, topics), body...)
}

// readSet notes each partition's epoch in since, if that is not nil. Kafka before 4.3 stored none,
// and then it is the given one.
func readSet(r *valueReader, since map[assign.Partition]int32, epoch int32) assign.Set {
	var partitions []assign.Partition
	r.each(func() {
		topic, indexes := r.Uuid(), r.int32s()
		var epochs []int32
		r.endStruct(func(r *valueReader) { epochs = r.int32s() })
		for i, index := range indexes {
			p := assign.Partition{Topic: topic, Index: index}
			partitions = append(partitions, p)
			switch {
			case since == nil:
			case i < len(epochs):
				since[p] = epochs[i]
			default:
				since[p] = max(epoch, 0)
			}
		}
	})
	return assign.NewSet(partitions)
}

// encodeTarget writes a ConsumerGroupTargetAssignmentMemberValue.
func encodeTarget(target assign.Set) []byte {
	return endStruct(appendSet(newValue(), target, nil), nil)
}

func readTarget(r *valueReader) assign.Set {
	target := readSet(r, nil, 0)
	r.endStruct(nil)
	return target
}

// encode writes a ConsumerGroupCurrentMemberAssignmentValue.
func (h *currentAssignment) encode() []byte {
	state := int8(stateStable)
	if len(h.revoking) > 0 {
		state = stateUnrevoked
	} else if h.waiting {
		state = stateUnreleased
	}
	dst := kbin.AppendInt8(kbin.AppendInt32(kbin.AppendInt32(newValue(), h.epoch), h.previousEpoch),
		state)
	return endStruct(appendSet(appendSet(dst, h.assigned, h.since), h.revoking, h.since), nil)
}

func readAssignment(r *valueReader) currentAssignment {
	h := currentAssignment{
		epoch: r.Int32(), previousEpoch: r.Int32(), since: map[assign.Partition]int32{},
	}
	h.waiting = r.Int8() == stateUnreleased
	h.assigned, h.revoking = readSet(r, h.since, h.epoch), readSet(r, h.since, h.epoch)
	r.endStruct(nil)
	return h
}

// encodePattern writes a ConsumerGroupRegularExpressionValue.
func encodePattern(topics []string, version uint64, timestamp int64) []byte {
	dst := appendList(newValue(), topics, kbin.AppendCompactString)
	return endStruct(kbin.AppendInt64(kbin.AppendInt64(dst, int64(version)), timestamp), nil)
}

// readPattern leaves out the version, which is only comparable within one run of one cluster.
func readPattern(r *valueReader) []string {
	topics := r.topics()
	r.Int64()
	r.Int64()
	r.endStruct(nil)
	return topics
}
