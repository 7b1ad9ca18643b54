package group

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A refusal is an error code with an explanation for the client.
type refusal struct {
	code    *kerr.Error
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.code }

// Refuse returns an error that has code, and a text for the client.
func Refuse(code *kerr.Error, format string, args ...any) error {
	const limit = 1000 // the arguments are often the client's own text
	message := fmt.Sprintf(format, args...)
	return &refusal{code, strings.ToValidUTF8(message[:min(len(message), limit)], "")}
}

// explanation returns the error message of a response, which is nil unless err is from [Refuse].
func explanation(err error) *string {
	if r, ok := errors.AsType[*refusal](err); ok {
		return &r.message
	}
	return nil
}
