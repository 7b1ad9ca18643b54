package sim

import (
	"reflect"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/config"
)

// The few seeds that run by default do not have every kind of node.
func TestEveryPlanStartsItsNodesWithoutAWarning(t *testing.T) {
	for seed := range uint64(50) {
		p := Draw(seed)
		for id := range p.nodes() {
			if _, warnings, err := config.New(p.properties(id + 1)); err != nil || len(warnings) > 0 {
				t.Fatalf("node %d of %v: %v, %v", id+1, p.Cluster, warnings, err)
			}
		}
	}
}

func TestASavedPlanIsThePlanOfItsSeed(t *testing.T) {
	for seed := range uint64(20) {
		text := Draw(seed).Marshal()
		if got, err := ParsePlan(text); err != nil || !reflect.DeepEqual(got, Draw(seed)) {
			t.Fatalf("%s\nwas read as %+v: %v", text, got, err)
		}
	}
}

func TestSeedsDrawEveryKindOfFaultAndOnlyValidPlans(t *testing.T) {
	undrawn := actions()
	for seed := range uint64(100) {
		p := Draw(seed)
		if err := p.validate(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for _, f := range p.Faults {
			delete(undrawn, f.Kind)
		}
	}
	for k := range undrawn {
		t.Errorf("no plan has a %s", k)
	}
}

func TestAMistakeInAPlanIsNamed(t *testing.T) {
	p := Draw(1)
	p.Faults = nil
	for fault, want := range map[string]string{
		"{kind: flood}":                                          "no such kind",
		"{kind: pause, node: 12}":                                "no such node",
		"{kind: pause, node: leader}":                            "no such partition",
		"{kind: pause, node: leader, partition: orders}":         "not a partition",
		"{kind: pause, node: 1, until: 2s}":                      "until not found",
		"{kind: delay, node: 1}":                                 "no such peer",
		"{kind: hung disk, node: 1, dir: /tmp}":                  "no such dir",
		"{kind: hung disk, node: 1, operations: seeks}":          "no such operations",
		"{kind: failing disk, node: 1}":                          "restart must be",
		"{kind: bit rot, node: 1, partition: table-0, batch: 1}": "out of range",
		"{kind: undrain, at: 2s}, {kind: undrain, at: 1s}":       "order of their times",
	} {
		text := strings.Replace(string(p.Marshal()), "faults: []", "faults: ["+fault+"]", 1)
		if _, err := ParsePlan([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fault, err, want)
		}
	}
}

func FuzzParsePlan(f *testing.F) {
	f.Add(Draw(1).Marshal())
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := ParsePlan(text)
		if err != nil {
			return
		}
		p.properties(p.nodes())
		if _, err := ParsePlan(p.Marshal()); err != nil {
			t.Errorf("a valid plan cannot be saved and read again: %v", err)
		}
	})
}
