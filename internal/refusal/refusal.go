// Package refusal has the error with which a node declines a request. Like Kafka's ApiError, it pairs
// an error code, which tells the client what to do next, with a message, which tells the user why.
//
// Create one with [New] or [Of]. [Code] and [Message] turn any error into the fields of a response.
package refusal

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxMessageBytes keeps a message that quotes a client's text within what a response can carry.
const maxMessageBytes = 2000

// An Error is a Kafka error code with an optional message. [errors.Is] matches it with its code.
// The message is valid UTF-8 of at most 2,000 bytes, whatever was put into it.
type Error struct {
	Code    *kerr.Error // never nil
	message string
}

// New returns a refusal with a message. A message that is too long is shortened in the middle, because
// the cause may be at either end.
func New(code *kerr.Error, format string, args ...any) *Error {
	message := fmt.Sprintf(format, args...)
	if len(message) > maxMessageBytes {
		const gap = "..."
		const half = (maxMessageBytes - len(gap)) / 2
		message = message[:half] + gap + message[len(message)-half:]
	}
	return &Error{Code: code, message: strings.ToValidUTF8(message, "")}
}

// Of returns a refusal without a message, for a code that needs no explanation.
func Of(code *kerr.Error) *Error { return &Error{Code: code} }

// Error returns the message, or else Kafka's description of the code.
func (e *Error) Error() string {
	if e.message == "" {
		return e.Code.Error()
	}
	return e.message
}

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// Fields returns the ErrorCode and ErrorMessage of a response. A nil Error is success.
func (e *Error) Fields() (code int16, message *string) {
	switch {
	case e == nil:
		return 0, nil
	case e.message == "":
		return e.Code.Code, nil
	}
	return e.Code.Code, new(e.message)
}

// Code returns the ErrorCode of a response: 0 for nil, the code that err wraps, REQUEST_TIMED_OUT
// for the end of a context, and UNKNOWN_SERVER_ERROR for anything else.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		return known.Code
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return kerr.RequestTimedOut.Code
	}
	return kerr.UnknownServerError.Code
}

// Message returns the ErrorMessage of a response. It is nil unless err wraps an [Error] that has a
// message. The text of any other error is meant for the operator, and is not sent to clients.
func Message(err error) *string {
	refused, _ := errors.AsType[*Error](err)
	_, message := refused.Fields()
	return message
}
