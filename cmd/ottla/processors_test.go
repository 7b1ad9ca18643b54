package main

import (
	"runtime"
	"testing"

	"github.com/ottla-dev/ottla/broker"
)

func TestEachJournalGetsAProcessorUnlessTheOperatorHasChosen(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct {
		chosen, dirs string
		want         int
	}{
		{"", "/a", 3},
		{"", "/a,/b,/c", 4}, // at most twice the cores
		{"2", "/a", 2},
	} {
		t.Setenv("GOMAXPROCS", c.chosen)
		runtime.GOMAXPROCS(2)
		addProcessorsForJournals([]broker.Options{{Settings: map[string]string{"log.dirs": c.dirs}}})
		if got := runtime.GOMAXPROCS(0); got != c.want {
			t.Errorf("%+v gives %d processors", c, got)
		}
	}
}
