package txn

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// confirmFatalErrors wraps reply so that an error which is fatal to a producer is sent only if this
// broker is still the coordinator.
//
// A coordinator that has been replaced may not know it yet. By its old state, a valid producer can look
// fenced. So before such an error, the wrapper writes the id's current record again, or a tombstone if
// the id is unknown. That changes nothing, but the shard holds the reply until the write is replicated.
// A replaced coordinator cannot replicate it, so the producer gets a retriable error and looks up its
// coordinator again.
func (s *State) confirmFatalErrors(id string, reply func(Result)) func(Result) {
	return func(result Result) {
		if isFatal(result.Err) {
			r := shard.Record{Key: key(id)}
			if e := s.entries[id]; e != nil {
				r = e.metadata.record(id)
			}
			if err := s.env.Write(r); err != nil {
				result = Refused(err)
			}
		}
		reply(result)
	}
}

func isFatal(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidTxnState) ||
		errors.Is(err, kerr.InvalidProducerIDMapping)
}
