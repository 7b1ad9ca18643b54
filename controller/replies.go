package controller

// At format level 1, each reply in this file is sent as its one field alone, without a JSON object around
// it. See [wire.Bare].

// committed is the reply of a call that only changes the metadata.
type committed struct {
	Index uint64 // of an image that shows the outcome
}

func (r *committed) BareField() any { return &r.Index }

// committedAt turns the result of [activeController.decide] into a reply.
func committedAt(index uint64, err error) (committed, error) { return committed{index}, err }

type registerBrokerReply struct{ BrokerEpoch int64 }

func (r *registerBrokerReply) BareField() any { return &r.BrokerEpoch }

type alterPartitionReply struct {
	Codes []int16 // Kafka's error code for each change
}

func (r *alterPartitionReply) BareField() any { return &r.Codes }
