package metrics

import (
	"testing"
	"time"
)

func TestARateForgetsWhatIsOlderThanTwoWindows(t *testing.T) {
	var r rate
	for _, step := range []struct {
		second int64
		value  uint64
		want   float64
	}{{0, 100, 0}, {15, 130, 2}, {30, 130, 1}, {60, 130, 0}, {80, 180, 1}, {85, 90, 0}} {
		if got := r.perSecond(step.value, time.Unix(step.second, 0)); got != step.want {
			t.Errorf("at %d s: %v, want %v", step.second, got, step.want)
		}
	}
}
