package protocol

// A LendRequest asks a broker for the intact batches of its replica, starting with the one that contains
// Offset.
type LendRequest struct {
	TopicID   [16]byte `json:"topic_id"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
}
