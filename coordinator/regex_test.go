package coordinator

import (
	"regexp"
	"testing"
)

// No expression gets out of its anchors: it matches a name only as a whole.
func FuzzRegex(f *testing.F) {
	for _, regex := range []string{`a|ab`, `\Qa`, `(?i)A.*`, `(?m)a$`, `(a{30}){30}`, `a)|(b`} {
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
