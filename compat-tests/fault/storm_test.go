package fault

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A storm is a seeded series of faults. The seed fixes the faults, and not how they meet the clients.
type storm struct {
	t       *testing.T
	cluster *harness.Cluster
	random  *rand.Rand
	count   int
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// run causes faults for about the given time, and leaves every node running and every link whole.
func (s *storm) run(length time.Duration) {
	for length > 0 {
		// The durations lie around the timeouts for suspecting a node, shrinking an ISR and ending a session.
		lasts := pick[time.Duration](s.random, 0, 300, 700, 1500, 1500, 3000, 4500, 8000) * time.Millisecond
		// The shortest leave no time to recover, so that the next fault meets this one's aftermath.
		calm := pick[time.Duration](s.random, 0, 100, 500, 2000, 4000) * time.Millisecond
		s.injectFault(lasts)
		time.Sleep(calm)
		length -= lasts + calm + 200*time.Millisecond
	}
	for _, n := range s.cluster.Nodes() {
		drive.Must(s.t, n.AwaitReady())
	}
}

// injectFault causes a fault of processes, of links, or one of each.
func (s *storm) injectFault(lasts time.Duration) {
	s.count++
	var faults []string
	undo := func() error { return nil }
	kind := s.random.IntN(5)
	if kind <= 2 {
		var what string
		what, undo = s.hitProcesses()
		faults = append(faults, what)
	}
	if kind >= 2 {
		faults = append(faults, s.hitLinks())
	}
	s.t.Logf("%s %q for %v", time.Now().UTC().Format(time.TimeOnly+".000"), faults, lasts)
	time.Sleep(lasts)
	// The processes come back first, while the links may still be impaired.
	drive.Must(s.t, undo())
	time.Sleep(min(lasts/4, 500*time.Millisecond))
	s.cluster.Impair(nil)
}

func (s *storm) shuffled() []*harness.Node {
	nodes := s.cluster.Nodes()
	s.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

func (s *storm) hitProcesses() (what string, undo func() error) {
	victims := s.shuffled()[:pick(s.random, 1, 1, 1, 2, 3)]
	each := func(do func(*harness.Node) error) (err error) {
		for _, n := range victims {
			err = errors.Join(err, do(n))
		}
		return err
	}
	hit, restore := (*harness.Node).Kill, (*harness.Node).Spawn
	what = pick(s.random, "kill", "kill", "pause", "pause", "stop")
	switch what {
	case "pause":
		hit, restore = (*harness.Node).Pause, (*harness.Node).Resume
	case "stop":
		// A process that has only just started cannot handle the signal yet.
		drive.Must(s.t, each((*harness.Node).AwaitReady))
		hit = (*harness.Node).Stop
	}
	drive.Must(s.t, each(hit))
	for _, n := range victims {
		what += fmt.Sprint(" ", n.ID())
	}
	return what, func() error { return each(restore) }
}

func (s *storm) hitLinks() (what string) {
	nodes := s.shuffled()
	a, b := nodes[0].ID(), nodes[1].ID()
	type flow = harness.Flow
	inner := func(f flow) bool { return f.From != harness.Clients && f.To != harness.Clients }
	touches := func(f flow, id int32) bool { return f.From == id || f.To == id }
	type target struct {
		what  string
		flows func(flow) bool
	}
	chosen := pick(s.random,
		target{fmt.Sprint("all of ", a), func(f flow) bool { return touches(f, a) }},
		target{fmt.Sprint(a, " and its peers"), func(f flow) bool { return inner(f) && touches(f, a) }},
		target{fmt.Sprint(a, " and its clients"), func(f flow) bool { return !inner(f) && touches(f, a) }},
		target{fmt.Sprint(a, " and ", b), func(f flow) bool { return touches(f, a) && touches(f, b) }},
		target{fmt.Sprint("from ", a, " to ", b), func(f flow) bool { return f.From == a && f.To == b }},
		target{fmt.Sprint("all from ", a), func(f flow) bool { return f.From == a }},
		target{fmt.Sprint("all to ", a), func(f flow) bool { return f.To == a }},
		target{fmt.Sprint("the control of ", a), func(f flow) bool { return f.Controller && touches(f, a) }},
		target{fmt.Sprint("the replication of ", a), func(f flow) bool { return inner(f) && !f.Controller && touches(f, a) }},
		target{"between all nodes", inner},
	)
	impairment := harness.Impairment{Cut: true}
	what = "cut "
	if s.random.IntN(3) == 0 {
		impairment = harness.Impairment{Delay: pick[time.Duration](s.random, 20, 150, 400) * time.Millisecond}
		what = fmt.Sprint("delay by ", impairment.Delay, " ")
	}
	s.cluster.Impair(func(f flow) harness.Impairment {
		if chosen.flows(f) {
			return impairment
		}
		return harness.Impairment{}
	})
	return what + chosen.what
}
