package sim

import (
	"math/rand/v2"
	"testing"

	"github.com/ottla-dev/ottla/config"
)

// The few seeds that run by default do not have every kind of node.
func TestEveryPlanStartsItsNodesWithoutAWarning(t *testing.T) {
	for seed := range uint64(50) {
		p := newPlan(rand.New(rand.NewPCG(seed, 0)))
		for id := range p.nodes() {
			if _, warnings, err := config.New(p.properties(id + 1)); err != nil || len(warnings) > 0 {
				t.Fatalf("node %d of %v: %v, %v", id+1, p, warnings, err)
			}
		}
	}
}
