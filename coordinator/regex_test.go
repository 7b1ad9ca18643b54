package coordinator

import (
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// No expression gets out of its anchors: it matches a name only as a whole.
func FuzzRegex(f *testing.F) {
	for _, regex := range []string{`a|ab`, `\Qa`, `(?i)A.*`, `(?m)a$`, `(a{30}){30}`, `a)|(b`, `\Qa\`, `\Qa)`} {
		f.Add(regex, "ab")
	}
	f.Fuzz(func(t *testing.T, regex, name string) {
		matches, err := compileWhole(regex)
		if err != nil || len(name) > 249 {
			return
		}
		reference := regexp.MustCompile(regex)
		reference.Longest()
		found := reference.FindStringIndex(name)
		if whole := found != nil && found[0] == 0 && found[1] == len(name); matches(name) != whole {
			t.Errorf("%q is found in %q at %v, but the match is %t", regex, name, found, !whole)
		}
	})
}

func TestNoRegexTakesMuchMemoryToCompile(t *testing.T) {
	for piece, accepted := range map[string]bool{
		`\pL`: false, `\P{Ll}`: false, `(?i:[B-\x{1e942}])`: false, "(?i:[B-\U0001e942])": false, `[^.]`: true, `(?i:\W)`: true,
	} {
		for _, count := range []int{maxWideClasses, 32767 / len(piece)} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := compileWhole(strings.Repeat(piece, count))
			runtime.ReadMemStats(&after)
			if took := after.TotalAlloc - before.TotalAlloc; took > 16<<20 || (err == nil) != (accepted || count == maxWideClasses) {
				t.Errorf("%d times %s took %d bytes, and gave the error %v", count, piece, took, err)
			}
		}
	}
}
