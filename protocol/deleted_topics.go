package protocol

import (
	"strings"
	"time"
)

const (
	// deletedMark has a character that no topic's name may have.
	deletedMark = "+deleted."
	// maxStem leaves room for the mark, an id and a partition in a file name of 255 bytes.
	maxStem = 200
)

// DeletedName is what a deleted topic is called while it is kept: in the metadata, in logs and on
// disk. No client can give a topic such a name. A name that is one already stays as it is.
func DeletedName(name string, id TopicID) string { return NameStem(name) + deletedMark + id.String() }

// IsDeletedName reports whether [DeletedName] made the name.
func IsDeletedName(name string) bool { return strings.Contains(name, deletedMark) }

// NameStem is the part that a topic's name and its [DeletedName] have in common.
func NameStem(name string) string {
	name, _, _ = strings.Cut(name, deletedMark)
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
	// Purge ends the deleted topic that has both Topic and ID.
	Purge TopicsAction = "purge"
	// ListProducers names the clients that have lately produced to Topic through this broker.
	ListProducers TopicsAction = "list_producers"
)

// A TopicsRequest is the body of a request of [TopicsKey].
type TopicsRequest struct {
	Action TopicsAction `json:"action"`
	Topic  string       `json:"topic,omitempty"`
	ID     string       `json:"id,omitempty"`
	// Replace lets Undelete delete a topic that has taken the name, which is then kept in its turn.
	Replace bool `json:"replace,omitempty"`
	DryRun  bool `json:"dry_run,omitempty"`
}

// A TopicsReply has a Kafka error code, or else what its request's action gives.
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

// A DeletedTopic can still be brought back.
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
