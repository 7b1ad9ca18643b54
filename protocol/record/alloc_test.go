//go:build !race

package record

import "testing"

// The race detector makes pools drop items at random, so this is built without it.
func TestValidateDoesNotAllocate(t *testing.T) {
	rules := permissiveRules()
	for name, data := range framings(t, numbered(2000)) {
		allocations := testing.AllocsPerRun(20, func() {
			if _, err := Validate(data, rules); err != nil {
				t.Fatal(err)
			}
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
}
