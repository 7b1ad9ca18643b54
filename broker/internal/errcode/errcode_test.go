package errcode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

func TestOnlyTroubleWithStorageIsAStorageError(t *testing.T) {
	const storage, bug = "storage error", "this is a bug"
	for _, c := range []struct {
		err    error
		want   *kerr.Error
		logged string
	}{
		{kerr.NotEnoughReplicas, kerr.NotEnoughReplicas, ""},
		{context.Canceled, kerr.RequestTimedOut, ""},
		{log.ErrOffline, kerr.KafkaStorageError, ""}, // the log has reported it
		{store.ErrStalled, kerr.KafkaStorageError, ""},
		{log.ErrExhausted, kerr.KafkaStorageError, ""},
		{&fs.PathError{Op: "read", Path: "0.log", Err: fs.ErrClosed}, kerr.KafkaStorageError, storage},
		{syscall.EIO, kerr.KafkaStorageError, storage},
		{io.EOF, kerr.KafkaStorageError, storage},
		{errors.New("nobody thought of this"), kerr.UnknownServerError, bug},
	} {
		var journal testkit.LogBuffer
		got := Of(fmt.Errorf("append: %w", c.err), slog.New(slog.NewTextHandler(&journal, nil)))
		if got != c.want {
			t.Errorf("%v became %s, want %s", c.err, got.Message, c.want.Message)
		}
		if c.logged == "" && journal.String() != "" || c.logged != "" && journal.Count(c.logged) != 1 {
			t.Errorf("%v logged %q, want %q", c.err, &journal, c.logged)
		}
	}
}
