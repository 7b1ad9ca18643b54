package protocol

import (
	"strings"
	"time"
)

const (
	// deletedInfix contains "+", which no topic name may contain.
	deletedInfix = "+deleted."
	// maxStem leaves room for deletedInfix, a topic id and a partition number in a file name of 255
	// bytes.
	maxStem = 200
)

// DeletedName is the name of a deleted topic while it is kept for undeletion: in the metadata, in logs
// and on disk. No client can give a topic such a name. Applied to its own result, it returns the same
// name.
func DeletedName(name string, id TopicID) string { return NameStem(name) + deletedInfix + id.String() }

// IsDeletedName reports whether [DeletedName] made the name.
func IsDeletedName(name string) bool { return strings.Contains(name, deletedInfix) }

// NameStem is the part that a topic's name and its [DeletedName] have in common.
func NameStem(name string) string {
	name, _, _ = strings.Cut(name, deletedInfix)
	return name[:min(len(name), maxStem)]
}

// A TopicsAction is what a [TopicsRequest] asks for.
type TopicsAction string

// The actions of [TopicsKey].
const (
	// ListDeleted lists the deleted topics that are kept: those named Topic, or all if that is empty.
	ListDeleted TopicsAction = "list_deleted"
	// Undelete brings back the deleted topic that has both Topic and ID.
	Undelete TopicsAction = "undelete"
	// Purge permanently removes the deleted topic that has both Topic and ID.
	Purge TopicsAction = "purge"
	// ListProducers names the clients that have lately produced to Topic through this broker.
	ListProducers TopicsAction = "list_producers"
)

// A TopicsRequest is the body of a request of [TopicsKey].
type TopicsRequest struct {
	Action TopicsAction `json:"action"`
	Topic  string       `json:"topic,omitempty"`
	ID     string       `json:"id,omitempty"`
	// Replace lets Undelete delete a newer topic that has the same name. That one is then kept like any
	// deleted topic.
	Replace bool `json:"replace,omitempty"`
	DryRun  bool `json:"dry_run,omitempty"`
}

// A TopicsReply has a Kafka error code, or else the result of the request's action.
type TopicsReply struct {
	ErrorCode    int16  `json:"error_code"`
	ErrorMessage string `json:"error_message,omitempty"`
	// Deleted is sorted by name, and the topics of one name by when they were deleted.
	Deleted []DeletedTopic `json:"deleted,omitempty"`
	// More says that the list was cut short.
	More bool `json:"more,omitempty"`
	// Replaced is the id of the topic that Undelete has deleted, if any.
	Replaced  string     `json:"replaced,omitempty"`
	Producers []Producer `json:"producers,omitempty"`
}

// A DeletedTopic is a topic that has been deleted, but can still be undeleted.
type DeletedTopic struct {
	Name       string    `json:"name"`
	ID         string    `json:"id"`
	Partitions int32     `json:"partitions"`
	Replicas   int       `json:"replicas"`
	DeletedAt  time.Time `json:"deleted_at"`
	// PurgeAt is nil for a topic that is kept until it is purged by hand or for space.
	PurgeAt *time.Time `json:"purge_at"`
}

// A Producer is a client that writes to a topic.
type Producer struct {
	ClientID  string `json:"client_id"`
	Host      string `json:"host"`
	Principal string `json:"principal"`
}
