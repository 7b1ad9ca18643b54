package controller

// The replies of this file were bare values at format level 1. See [wire.Bare].

// committed is the reply of a call that only changes the metadata.
type committed struct {
	Index uint64 // of an image that shows the outcome
}

func (r *committed) BareField() any { return &r.Index }

// committedAt makes a reply of the result of [active.decide].
func committedAt(index uint64, err error) (committed, error) { return committed{index}, err }

type registerBrokerReply struct{ BrokerEpoch int64 }

func (r *registerBrokerReply) BareField() any { return &r.BrokerEpoch }

type changeISRReply struct {
	Codes []int16 // Kafka's error code for each change
}

func (r *changeISRReply) BareField() any { return &r.Codes }
