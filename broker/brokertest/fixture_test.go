package brokertest_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A standIn takes the place of a *testing.T in the examples, and in tests of failures. Where that
// would fail, it panics with a failure.
type standIn struct {
	testing.TB
	ctx      context.Context
	cleanups []func()
	log      strings.Builder
	failed   bool
}

type failure string

func newStandIn() *standIn {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	return &standIn{ctx: ctx, cleanups: []func(){cancel}}
}

func (s *standIn) Context() context.Context          { return s.ctx }
func (s *standIn) Helper()                           {}
func (s *standIn) Cleanup(f func())                  { s.cleanups = append(s.cleanups, f) }
func (s *standIn) Failed() bool                      { return s.failed }
func (s *standIn) Log(args ...any)                   { fmt.Fprintln(&s.log, args...) }
func (s *standIn) Logf(format string, args ...any)   { fmt.Fprintf(&s.log, format, args...) }
func (s *standIn) Errorf(format string, args ...any) { s.Fatalf(format, args...) }
func (s *standIn) Fatal(args ...any)                 { s.Fatalf("%s", fmt.Sprint(args...)) }

func (s *standIn) Fatalf(format string, args ...any) {
	s.failed = true
	panic(failure(fmt.Sprintf(format, args...)))
}

func (s *standIn) TempDir() string {
	dir, err := os.MkdirTemp("", "brokertest")
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (s *standIn) end() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// runAlone runs a test of its own, and returns why that failed and what it logged.
func runAlone(test func(testing.TB)) (why failure, log string) {
	s := newStandIn()
	defer func() {
		if r := recover(); r != nil {
			why = r.(failure)
		}
		s.end()
		log = s.log.String()
	}()
	test(s)
	return "", ""
}
