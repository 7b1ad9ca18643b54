package format

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestAFeatureOfALaterLevelIsRefusedWithTheCommandToRun(t *testing.T) {
	const want = "this needs format level 2, and the cluster is at level 1: run `ottla cluster upgrade`"
	for _, level := range []Level{0, Level1} {
		err := level.Require(Level2, "this")
		if !errors.Is(err, kerr.UnsupportedVersion) || err.Error() != want {
			t.Errorf("at level %d: %v", level, err)
		}
		if err := level.Require(Level1, "this"); err != nil {
			t.Errorf("at level %d: %v", level, err)
		}
	}
	if err := Level2.Require(Level2, "this"); err != nil {
		t.Error(err)
	}
}
