package wait

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func TestASleepEndsWithItsContext(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		first, second := Sleep(ctx, 2*time.Second), Sleep(ctx, 2*time.Second)
		if took := time.Since(began); !first || second || took != 3*time.Second {
			t.Errorf("the sleeps reported %v and %v after %v", first, second, took)
		}
	})
}

func TestNotificationsThatNobodyReceivesCountAsOne(t *testing.T) {
	s := NewSignal()
	s.Notify()
	s.Notify()
	if len(s) != 1 {
		t.Errorf("%d notifications are waiting", len(s))
	}
}

func TestPausesDoubleUpToTheirLimit(t *testing.T) {
	b := Backoff{First: 2, Max: 7}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next())
	if want := []time.Duration{2, 4, 7, 7, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
