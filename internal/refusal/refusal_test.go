package refusal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestWhatAClientIsTold(t *testing.T) {
	const none = "<null>"
	for name, c := range map[string]struct {
		err     error
		code    int16
		message string
	}{
		"success":     {nil, 0, none},
		"a message":   {New(kerr.InvalidConfig, "no %s", "way"), 40, "no way"},
		"wrapped":     {fmt.Errorf("for the log: %w", New(kerr.InvalidConfig, "no")), 40, "no"},
		"no message":  {Of(kerr.InvalidConfig), 40, none},
		"a bare code": {kerr.InvalidConfig, 40, none},
		"a deadline":  {context.DeadlineExceeded, 7, none},
		"a cancel":    {context.Canceled, 7, none},
		"a bug":       {errors.New("open /var/lib/ottla"), -1, none},
	} {
		message := none
		if text := Message(c.err); text != nil {
			message = *text
		}
		if code := Code(c.err); code != c.code || message != c.message {
			t.Errorf("%s: got %d %q, want %d %q", name, code, message, c.code, c.message)
		}
	}
}

func TestARefusalMatchesItsCodeAndIsNeverBlank(t *testing.T) {
	err := Of(kerr.NotController)
	if !errors.Is(err, kerr.NotController) || !strings.HasPrefix(err.Error(), "NOT_CONTROLLER") {
		t.Errorf("got %q", err)
	}
}

func TestAMessageIsBoundedValidAndKeepsBothEnds(t *testing.T) {
	for _, quoted := range []string{"\xff", strings.Repeat("é", 5000), strings.Repeat("€", 5000)} {
		got := New(kerr.InvalidRequest, "the name %s is bad", quoted).Error()
		if len(got) > maxMessageBytes || !utf8.ValidString(got) ||
			!strings.HasPrefix(got, "the name ") || !strings.HasSuffix(got, " is bad") {
			t.Errorf("got %d bytes: %q", len(got), got)
		}
	}
}
