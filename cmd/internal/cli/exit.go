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

// usageError makes err a usage error that points to the command's help.
func usageError(cmd *cobra.Command, err error) error {
	return usagef("%w (see %s --help)", err, cmd.CommandPath())
}

// brokerError replaces the description of a Kafka error with the broker's message, if it gave one.
func brokerError(err error, message string) error {
	code, ok := errors.AsType[*kerr.Error](err)
	if !ok || message == "" {
		return err
	}
	worded := *code
	worded.Description = message
	return &worded
}

// brokerErrorOf is brokerError for the error code and message of a response. It returns nil for code 0.
func brokerErrorOf(code int16, message *string) error {
	return brokerError(kerr.ErrorForCode(code), orEmpty(message))
}

// hasErrorCode reports whether err is a Kafka error with one of the codes. Unlike errors.Is, it also
// matches an error whose description brokerError has replaced.
func hasErrorCode(err error, codes ...*kerr.Error) bool {
	got, ok := errors.AsType[*kerr.Error](err)
	return ok && slices.ContainsFunc(codes, func(code *kerr.Error) bool { return code.Code == got.Code })
}

// exitCodeFor returns the exit code for the error of a request to a cluster.
func exitCodeFor(err error) int {
	switch {
	case hasErrorCode(err, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
		kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return exitDenied
	case hasErrorCode(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.GroupIDNotFound, kerr.ResourceNotFound,
		kerr.BrokerIDNotRegistered):
		return exitNotFound
	case hasErrorCode(err, kerr.TopicAlreadyExists):
		return exitExists
	case errors.Is(err, context.DeadlineExceeded), hasErrorCode(err, kerr.RequestTimedOut):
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
