package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
)

// The exit codes. Scripts depend on them.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitDenied      = 4
	exitNotFound    = 5
	exitExists      = 6
	exitUnhealthy   = 7
	exitInterrupted = 130
)

var errInterrupted = failf(exitInterrupted, "interrupted")

// ExitCode returns the status with which the process should end after a command's error. Of
// several errors, the first that has a code of its own decides.
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	if f, ok := errors.AsType[*failure](err); ok {
		return f.code
	}
	return exitFailed
}

// A failure is an error with an exit code.
type failure struct {
	code int
	error
}

func (f *failure) Unwrap() error { return f.error }

func failf(code int, format string, args ...any) error {
	return &failure{code, fmt.Errorf(format, args...)}
}

func usagef(format string, args ...any) error { return failf(exitUsage, format, args...) }

func misused(cmd *cobra.Command, err error) error {
	return usagef("%w (see %s --help)", err, cmd.CommandPath())
}

// refusal returns the error that a broker has answered with, in the broker's words if it gave any.
func refusal(err error, message string) error {
	code, ok := errors.AsType[*kerr.Error](err)
	if !ok || message == "" {
		return err
	}
	worded := *code
	worded.Description = message
	return &worded
}

func refusalOf(code int16, message *string) error {
	return refusal(kerr.ErrorForCode(code), orEmpty(message))
}

// refusedAs reports whether a broker has answered with one of the codes, in whatever words.
func refusedAs(err error, codes ...*kerr.Error) bool {
	got, ok := errors.AsType[*kerr.Error](err)
	return ok && slices.ContainsFunc(codes, func(code *kerr.Error) bool { return code.Code == got.Code })
}

// codeOf sorts an error that came of talking to a cluster.
func codeOf(err error) int {
	switch {
	case refusedAs(err, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
		kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return exitDenied
	case refusedAs(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.GroupIDNotFound, kerr.ResourceNotFound,
		kerr.BrokerIDNotRegistered):
		return exitNotFound
	case refusedAs(err, kerr.TopicAlreadyExists):
		return exitExists
	case errors.Is(err, context.DeadlineExceeded), refusedAs(err, kerr.RequestTimedOut):
		return exitUnreachable
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	}
	return exitFailed
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
