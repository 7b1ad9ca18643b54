package random

import "testing"

func TestAForkDependsOnlyOnItsSeedAndName(t *testing.T) {
	used := Seeded(1)
	used.Uint64()
	want := Seeded(1).Fork("a").UUID()
	if got := used.Fork("a").UUID(); got != want {
		t.Errorf("a draw from the parent changed its fork from %v to %v", want, got)
	}
	if Seeded(1).Fork("b").UUID() == want || Seeded(2).Fork("a").UUID() == want {
		t.Error("another name or seed gave the same stream")
	}
}

func TestTheNilSourceNeverRepeats(t *testing.T) {
	var system *Source
	first, second := system.Fork("a"), system.Fork("a")
	if first.UUID() == second.UUID() {
		t.Error("two draws were the same")
	}
}
