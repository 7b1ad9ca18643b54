package record

import (
	"errors"
	"fmt"
)

// Every error of this package matches exactly one of these, each of which has its own Kafka
// error code.
var (
	ErrCorrupt   = errors.New("corrupt record batch")         // CORRUPT_MESSAGE
	ErrInvalid   = errors.New("invalid record batch")         // INVALID_RECORD
	ErrTimestamp = errors.New("invalid timestamp")            // INVALID_TIMESTAMP
	ErrTooLarge  = errors.New("record batch too large")       // MESSAGE_TOO_LARGE
	ErrCodec     = errors.New("unsupported compression type") // UNSUPPORTED_COMPRESSION_TYPE
)

// ErrShort is the [ErrCorrupt] of data that ends inside a batch. It is expected at the end
// of a fetch, which may cut its last batch.
var ErrShort = fmt.Errorf("%w: cut short", ErrCorrupt)

// maxRejections bounds the error, and so the response, for a batch of many bad records.
const maxRejections = 1000

// A RejectedError names the records for which a well-formed batch was refused (KIP-467).
// It matches [ErrTimestamp] if any of them has a bad timestamp, and [ErrInvalid] otherwise.
type RejectedError struct {
	Records []Rejection // the first thousand

	badTimestamp bool
}

// A Rejection is one record of a [RejectedError].
type Rejection struct {
	Index  int32 // within the batch
	Reason string
}

func (e *RejectedError) Error() string {
	first := e.Records[0]
	return fmt.Sprintf("%v: record %d: %s", e.Unwrap(), first.Index, first.Reason)
}

func (e *RejectedError) Unwrap() error {
	if e.badTimestamp {
		return ErrTimestamp
	}
	return ErrInvalid
}
