package txn

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// certain makes a refusal that is fatal to a producer wait for a write, which changes nothing.
//
// A coordinator that has been replaced without knowing it holds an old state, by which a producer
// in good standing looks wrong. It cannot commit the write, so the producer is sent elsewhere.
func (s *State) certain(id string, reply func(Result)) func(Result) {
	return func(result Result) {
		if isFatal(result.Err) {
			r := shard.Record{Key: key(id)}
			if e := s.entries[id]; e != nil {
				r = e.stored.record(id)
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
