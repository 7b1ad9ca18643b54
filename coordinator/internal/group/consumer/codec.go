package consumer

import (
	"bytes"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
)

// This file encodes and decodes the values of a consumer group's records. The schemas are Kafka's, and
// kmsg does not have them. All are at version 0 and use the flexible encoding. The only tagged field
// that they use is tag 0.

// The member states in a ConsumerGroupCurrentMemberAssignmentValue, as in Kafka's MemberState.
const (
	stateStable     = 0
	stateUnrevoked  = 1
	stateUnreleased = 2
)

// newValue starts a value with its version, 0.
func newValue() []byte { return make([]byte, 2, 64) }

// endStruct appends the tagged fields that end a structure. If tagged is not nil, it becomes tag 0.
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

// A valueReader decodes a value. Once the data runs out, every read returns zero. Check err at the end.
type valueReader struct {
	kbin.Reader
	invalid error
}

// endStruct reads the tagged fields that end a structure. It passes tag 0 to read, unless read is nil,
// and skips the other tags.
func (r *valueReader) endStruct(read func(*valueReader)) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		field := valueReader{Reader: kbin.Reader{Src: r.Span(int(r.Uvarint()))}}
		if tag == 0 && read != nil {
			read(&field)
			r.invalid = errors.Join(r.invalid, field.err())
		}
	}
}

func (r *valueReader) err() error { return errors.Join(r.invalid, r.Complete()) }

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
	return sortedTopics(names)
}

// An epochValue is one of two records that have the same layout. A ConsumerGroupMetadataValue has the
// group epoch, and the input hash as its detail. A ConsumerGroupTargetAssignmentMetadataValue has the
// assignment epoch, and the time of the assignment as its detail.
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
func (md *memberMetadata) encode() []byte {
	dst := kbin.AppendCompactNullableString(newValue(), md.instanceID)
	dst = kbin.AppendCompactNullableString(dst, md.rackID)
	dst = kbin.AppendCompactString(dst, md.clientID)
	dst = kbin.AppendCompactString(dst, md.clientHost)
	dst = appendList(dst, md.topics, kbin.AppendCompactString)
	dst = kbin.AppendCompactString(dst, md.regex)
	dst = kbin.AppendInt32(dst, md.rebalanceTimeoutMillis)
	if md.assignor == "" {
		dst = kbin.AppendCompactNullableString(dst, nil)
	} else {
		dst = kbin.AppendCompactString(dst, md.assignor)
	}
	const null, present = 0, 1
	if md.classic == nil {
		return endStruct(dst, []byte{null}) // without the tag, Kafka would read an empty structure
	}
	tagged := kbin.AppendInt32([]byte{present}, int32(md.classic.SessionTimeout.Milliseconds()))
	tagged = appendList(tagged, md.classic.Protocols, func(dst []byte, p classic.Protocol) []byte {
		return endStruct(kbin.AppendCompactBytes(kbin.AppendCompactString(dst, p.Name), p.Metadata), nil)
	})
	return endStruct(dst, endStruct(tagged, nil))
}

func readMetadata(r *valueReader) (md memberMetadata) {
	md.instanceID, md.rackID = r.CompactNullableString(), r.CompactNullableString()
	md.clientID, md.clientHost = r.CompactString(), r.CompactString()
	md.topics, md.regex = r.topics(), valueOrEmpty(r.CompactNullableString())
	md.rebalanceTimeoutMillis, md.assignor = r.Int32(), valueOrEmpty(r.CompactNullableString())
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
			r.invalid = errors.New("a classic member has no protocol")
		}
		md.classic = new(classic.NewJoinParams(sessionMillis, md.rebalanceTimeoutMillis, protocols))
	})
	return md
}

func (md *memberMetadata) equal(other *memberMetadata) bool {
	return bytes.Equal(md.encode(), other.encode())
}

// appendSet writes partitions grouped by topic, with their assignment epochs unless that map is nil.
func appendSet(dst []byte, set assign.Set, assignmentEpochs map[assign.Partition]int32) []byte {
	var topics int
	var body []byte
	for topic, indexes := range set.ByTopic() {
		var epochs []byte
		if assignmentEpochs != nil {
			epochs = appendList(nil, indexes, func(dst []byte, index int32) []byte {
				return kbin.AppendInt32(dst, assignmentEpochs[assign.Partition{Topic: topic, Index: index}])
			})
		}
		body = endStruct(appendList(kbin.AppendUuid(body, topic), indexes, kbin.AppendInt32), epochs)
		topics++
	}
	return append(kbin.AppendCompactArrayLen(dst, topics), body...)
}

// readSet is the inverse of appendSet. It fills assignmentEpochs unless that is nil. Kafka before 4.3
// stored no assignment epochs, and such a partition gets the given epoch.
func readSet(r *valueReader, assignmentEpochs map[assign.Partition]int32, epoch int32) assign.Set {
	var partitions []assign.Partition
	r.each(func() {
		topic, indexes := r.Uuid(), r.int32s()
		var epochs []int32
		r.endStruct(func(r *valueReader) { epochs = r.int32s() })
		for i, index := range indexes {
			p := assign.Partition{Topic: topic, Index: index}
			partitions = append(partitions, p)
			switch {
			case assignmentEpochs == nil:
			case i < len(epochs):
				assignmentEpochs[p] = epochs[i]
			default:
				assignmentEpochs[p] = max(epoch, 0)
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
func (a *currentAssignment) encode() []byte {
	state := int8(stateStable)
	if len(a.pendingRevocation) > 0 {
		state = stateUnrevoked
	} else if a.unreleased {
		state = stateUnreleased
	}
	dst := kbin.AppendInt8(kbin.AppendInt32(kbin.AppendInt32(newValue(), a.epoch), a.previousEpoch),
		state)
	dst = appendSet(dst, a.assigned, a.assignmentEpochs)
	dst = appendSet(dst, a.pendingRevocation, a.assignmentEpochs)
	return endStruct(dst, nil)
}

func readAssignment(r *valueReader) currentAssignment {
	a := currentAssignment{
		epoch: r.Int32(), previousEpoch: r.Int32(), assignmentEpochs: map[assign.Partition]int32{},
	}
	a.unreleased = r.Int8() == stateUnreleased
	a.assigned = readSet(r, a.assignmentEpochs, a.epoch)
	a.pendingRevocation = readSet(r, a.assignmentEpochs, a.epoch)
	r.endStruct(nil)
	return a
}

// encodeResolvedRegex writes a ConsumerGroupRegularExpressionValue.
func encodeResolvedRegex(topics []string, version uint64, timestamp int64) []byte {
	dst := appendList(newValue(), topics, kbin.AppendCompactString)
	return endStruct(kbin.AppendInt64(kbin.AppendInt64(dst, int64(version)), timestamp), nil)
}

// readResolvedRegex returns only the topics. It skips the metadata version, because versions can be
// compared only within one run of one cluster.
func readResolvedRegex(r *valueReader) []string {
	topics := r.topics()
	r.Int64()
	r.Int64()
	r.endStruct(nil)
	return topics
}
