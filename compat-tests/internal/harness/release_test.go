package harness

import (
	"strings"
	"testing"
)

func TestAMissingCommitSaysHowToFetchIt(t *testing.T) {
	_, err := buildCommit(t.TempDir(), strings.Repeat("1", 40))
	if err == nil || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("got %v", err)
	}
}
