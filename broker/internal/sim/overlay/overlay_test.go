package overlay

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReplacementsAddUpAndLeaveTheFileAlone(t *testing.T) {
	const original = "one two two"
	path := filepath.Join(t.TempDir(), "a.go")
	if err := os.WriteFile(path, []byte(original), 0o600); err != nil {
		t.Fatal(err)
	}
	o := Overlay{}
	for _, old := range []string{"two", "three"} {
		if err := o.Replace(path, old, "2"); err == nil {
			t.Errorf("%q does not occur once, but was replaced", old)
		}
	}
	for _, old := range []string{"one", "two two"} {
		if err := o.Replace(path, old, strings.ToUpper(old)); err != nil {
			t.Fatal(err)
		}
	}
	if onDisk, _ := os.ReadFile(path); o[path] != "ONE TWO TWO" || string(onDisk) != original {
		t.Errorf("the overlay has %q, and the file %q", o[path], onDisk)
	}
}

func TestAGoThatDoesNotFitIsNamed(t *testing.T) {
	_, err := repeatableRuntime(t.TempDir(), "go1.99")
	if err == nil || !strings.Contains(err.Error(), "do not fit go1.99") {
		t.Errorf("got %v", err)
	}
}
