// Package lag finds out how far consumer groups are behind, for the metrics that Kafka users get from
// kafka_exporter.
//
// A group's committed offsets are on its coordinator, and the high watermarks are on the partitions'
// leaders. So the node that is scraped runs [Surveyor.Survey], which asks the [Source] of each broker
// concerned, in two rounds. It asks the coordinators for their groups first, and then sends the leaders a
// probe for each partition. In that order a commit is never newer than the high watermark that it is
// compared with.
package lag

import "github.com/ottla-dev/ottla/protocol"

// In version 0 of [protocol.LagKey], the first byte of a request says what it asks.
const (
	askGroups      byte = iota // nothing follows; the reply is a groupsReply in JSON
	askFixedProbes             // probes follow, and the reply has a Reading for each: see fixedCodec
	askProbes                  // the same, from format level 2 on: see protobufCodec
)

const (
	// maxProbes keeps a request under 2 MiB, so that the broker's memory budget treats it as a small one.
	maxProbes = 50_000
	// maxOffsets bounds the group offsets that one broker reports, and so the size of a scrape.
	maxOffsets = 250_000
)

type groupsReply struct {
	Groups []Group `json:"groups"`
	// Partitions is how many partitions of __consumer_offsets are reported in full.
	Partitions int `json:"partitions"`
}

// A Group is a consumer group of either protocol.
type Group struct {
	ID      []byte `json:"id"` // bytes, since a group id need not be UTF-8
	Members int    `json:"members"`
	// Offsets has, for each topic with a commit, every partition's offset or NoOffset.
	Offsets map[string][]int64 `json:"offsets"`
	// Subscribed lists, sorted by name, the topics of which the group reads every partition. The first
	// release neither sends nor reads it.
	Subscribed []string `json:"subscribed,omitempty"`
}

// NoOffset stands for a partition without a commit.
const NoOffset = -1

// A probe asks a leader about a partition, as a consumer at Offset sees it.
type probe struct {
	TopicID   protocol.TopicID
	Partition int32
	Offset    int64 // or NoOffset
}

// A Reading is a leader's answer about a partition.
type Reading struct {
	Start, End int64 // End is the high watermark
	// AgeMillis is how old the first unread record is: 0 if there is none, negative if it is unknown.
	AgeMillis int64
}

const (
	notLeading = -1 // Reading.End: the broker does not lead the partition, or its high watermark may be stale

	noTimestamp = -1 // Reading.AgeMillis: the record has no timestamp
	notLookedUp = -2 // Reading.AgeMillis: time ran out, or the log could not be read
)
