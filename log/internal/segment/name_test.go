package segment

import "testing"

func FuzzParseName(f *testing.F) {
	f.Add(Path("", 7, CleanedSuffix))
	f.Add("09223372036854775808.log")
	f.Add("+0000000000000000007.log")
	f.Fuzz(func(t *testing.T, name string) {
		base, suffix, ok := ParseName(name)
		if ok && (base < 0 || Path("", base, "")+suffix != name) {
			t.Errorf("%q gave %d and %q", name, base, suffix)
		}
	})
}
