package metadata

import (
	"strings"
	"testing"
)

func TestCheckTopicName(t *testing.T) {
	for name, legal := range map[string]bool{
		"orders": true, "A-z_0.9": true, "...": true, strings.Repeat("n", 249): true,
		"": false, ".": false, "..": false, "a/b": false, `a\b`: false, "a b": false, "a\x00": false,
		"é": false, "\xff": false, strings.Repeat("n", 250): false,
	} {
		if err := CheckTopicName(name); (err == nil) != legal {
			t.Errorf("%q: %v", name, err)
		}
	}
}
