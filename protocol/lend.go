package protocol

// A LendRequest asks a broker for the sound batches of its replica, from the one that holds Offset.
type LendRequest struct {
	TopicID   [16]byte `json:"topic_id"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
}
