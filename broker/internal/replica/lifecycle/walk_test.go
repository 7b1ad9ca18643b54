package lifecycle

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A world is a replica with all that surrounds it: its disk, its metadata at the controller, and the
// other replicas. The walk visits every world that can be reached, and restarts the broker in each.
type world struct {
	r Replica

	// What survives a restart.
	log       logModel
	published Assignment // at the controller; r may not have seen it yet
	proposed  bool       // the leader has asked to take the replica into the ISR

	// What does not.
	stalled    bool
	disk, call progress
	pausing    bool
}

type logModel struct {
	exists   bool
	fault    Fault
	marked   bool
	lacking  bool // it lacks records that the replica once acknowledged
	setAside bool // the log that it replaces is still there
	oldWhole bool // and has no damage
	wiped    bool // it was lost with its disk, and has yet to be copied again or given up
	listed   bool // the catalog still names the log that was lost
}

// A progress is an action under way. Its effect and the report of it are separate steps.
type progress struct {
	action    Action
	effective bool
}

type move struct {
	name string
	// helpful moves are those that a cluster makes once its faults have ended.
	helpful bool
	next    func(w world) (world, bool)
}

func (w world) step(event Event) world {
	var actions []Action
	w.r, actions = Step(w.r, event)
	for _, action := range actions {
		var slot *progress
		switch action {
		case Open, Create, Repair, Restore, Complete:
			slot = &w.disk
		case Resign, Withdraw, Reinstate:
			slot = &w.call
		default:
			w.pausing = action != Delete
			continue
		}
		if slot.action != none {
			panic(fmt.Sprintf("%v begins while %v is under way", action, slot.action))
		}
		*slot = progress{action: action}
	}
	return w
}

func (w world) restart() world {
	w = world{log: w.log, published: w.published}
	if w.log.fault != LogDamaged { // only damage is recorded
		w.log.fault = NoFault
	}
	w.leaveISR(isrTooSmall)
	return w.step(Assigned(w.published))
}

// The arguments of leaveISR.
const (
	isrTooSmall    = true
	isrLargeEnough = false
)

// leaveISR does what the controller would. A replica stays trusted if the ISR is now too small.
func (w *world) leaveISR(staysTrusted bool) {
	a := &w.published
	if !a.InISR {
		return
	}
	a.InISR, a.Trusted = false, staysTrusted || !a.OthersInISR
	if a.Leader == Self {
		a.Leader = Nobody
		if a.OthersInISR {
			a.Leader = Another
		}
	}
}

func (w *world) joinISR() {
	w.published.InISR, w.published.Trusted, w.published.Resigned = true, true, false
	w.proposed = false
}

func (w world) current() bool { return w.r.assignment == w.published }

// clusterMoves are what the controller and the other replicas do.
func clusterMoves() []move {
	return []move{
		{"metadata arrives", true, func(w world) (world, bool) {
			return w.step(Assigned(w.published)), !w.current()
		}},
		{"the other replicas are lost", false, func(w world) (world, bool) {
			w.published.OthersInISR, w.proposed = false, false
			w.published.Leader = Nobody
			if w.published.InISR {
				w.published.Leader = Self
			}
			return w, true
		}},
		{"another replica leads", true, func(w world) (world, bool) {
			ok := w.published.Leader != Another
			w.published.Leader, w.published.OthersInISR = Another, true
			w.log.wiped = false // the leader's log is the partition's history now
			return w, ok
		}},
		{"an operator accepts the loss", false, func(w world) (world, bool) {
			ok := w.current() && w.r.Candidacy() == Empty
			w.joinISR()
			w.published.Leader, w.log.wiped = Self, false
			return w, ok
		}},
		{"the ISR is large enough without it", false, func(w world) (world, bool) {
			w.published.Trusted = w.published.InISR
			return w, w.published.Leader == Another
		}},
		{"it lags", false, func(w world) (world, bool) {
			w.leaveISR(isrTooSmall)
			return w, w.published.Leader == Another
		}},
		{"it is the preferred leader", false, func(w world) (world, bool) {
			w.published.Leader = Self
			return w, w.published.InISR
		}},
		{"it catches up", true, func(w world) (world, bool) {
			w.log.lacking, w.log.wiped, w.proposed = false, false, true
			return w, w.current() && w.r.Serves() && w.published.Leader == Another && !w.published.InISR
		}},
		{"it joins the ISR", true, func(w world) (world, bool) {
			ok := w.proposed
			w.joinISR()
			return w, ok
		}},
		// Whatever the replica says: an eligible leader replica is elected without being asked, and
		// an unclean election takes any that has not resigned.
		{"it is elected", true, func(w world) (world, bool) {
			ok := w.published.Leader == Nobody && !w.published.Resigned
			w.joinISR()
			w.published.Leader = Self
			return w, ok
		}},
	}
}

func callMoves() []move {
	commit := func(staysTrusted bool) func(world) (world, bool) {
		return func(w world) (world, bool) {
			switch w.call.action {
			case Resign:
				w.leaveISR(staysTrusted)
				w.published.Resigned, w.proposed = true, false // there is a new leader epoch
			case Withdraw:
				if w.published.Leader != Self || w.published.OthersInISR {
					w.leaveISR(staysTrusted)
				}
			default:
				w.published.Resigned = w.published.Resigned && w.published.Leader != Nobody
			}
			ok := w.call.action != none && !w.call.effective
			w.call.effective = true
			return w, ok
		}
	}
	return []move{
		{"the call commits", true, commit(isrLargeEnough)},
		{"the call commits below min ISR", false, commit(isrTooSmall)},
		{"the call is answered", true, func(w world) (world, bool) {
			call := w.call
			w.call = progress{}
			return w.step(Done{call.action}), call.effective && w.current()
		}},
		{"the call fails", false, func(w world) (world, bool) {
			call := w.call
			w.call = progress{}
			return w.step(Failed{call.action}), call.action != none
		}},
	}
}

func diskMoves() []move {
	// effect is the change that an action makes on the disk, and report is its end.
	effect := func(action Action, change func(*logModel) bool) func(world) (world, bool) {
		return func(w world) (world, bool) {
			ok := w.disk == progress{action: action} && !w.stalled && change(&w.log)
			w.disk.effective = true
			return w, ok
		}
	}
	report := func(ends progress, event func(logModel) Event) func(world) (world, bool) {
		return func(w world) (world, bool) {
			if w.disk != ends || event(w.log) == nil {
				return w, false
			}
			w.disk = progress{}
			return w.step(event(w.log)), true
		}
	}
	always := func(event Event) func(logModel) Event { return func(logModel) Event { return event } }
	found := func(l logModel) Event {
		if !l.exists {
			return NotFound{Existed: l.listed, HasOldCopy: l.setAside}
		}
		return Opened{Fault: l.fault, Partial: l.marked}
	}
	return []move{
		{"the log is looked for", true, report(progress{action: Open}, found)},
		{"the log is created", true, effect(Create, func(l *logModel) bool {
			l.marked, l.exists, l.listed = l.setAside, true, false
			return true
		})},
		{"it is opened", true, report(progress{action: Create, effective: true}, found)},
		{"there is no room for it", false, report(progress{action: Create}, always(NotCreated{ForLackOfRoom: true}))},
		{"it cannot be created", false, report(progress{action: Create}, always(NotCreated{}))},
		{"the log is patched", true, effect(Repair, func(l *logModel) bool {
			l.fault = NoFault
			return true
		})},
		{"the log is repaired in vain", false, effect(Repair, func(*logModel) bool { return true })},
		{"the log is set aside", true, effect(Repair, func(l *logModel) bool {
			ok := l.fault == LogDamaged || l.fault == LogUnreadable
			*l = logModel{fault: NoFault, lacking: true, setAside: true, oldWhole: l.oldWhole || l.fault == LogUnreadable && !l.marked}
			return ok
		})},
		{"the repair is done", true, report(progress{action: Repair, effective: true}, always(Done{Repair}))},
		{"the repair fails", false, report(progress{action: Repair}, always(Failed{Repair}))},
		{"a whole log is restored", true, effect(Restore, func(l *logModel) bool {
			ok := l.oldWhole || l.exists && !l.lacking
			if l.fault == NoFault {
				*l = logModel{fault: NoFault, exists: true}
			}
			return ok
		})},
		{"the restoration is done", true, report(progress{action: Restore, effective: true}, always(Done{Restore}))},
		{"there is nothing to restore", true, report(progress{action: Restore}, func(l logModel) Event {
			if l.oldWhole {
				return nil
			}
			return NotRestored{}
		})},
		{"the restoration fails", false, report(progress{action: Restore}, always(Failed{Restore}))},
		{"the old log is discarded", true, effect(Complete, func(l *logModel) bool {
			l.marked, l.setAside, l.oldWhole = false, false, false
			return true
		})},
		{"the completion is done", true, report(progress{action: Complete, effective: true}, always(Done{Complete}))},
		{"the completion fails", false, report(progress{action: Complete}, always(Failed{Complete}))},
	}
}

func faultMoves() []move {
	moves := []move{
		{"the broker restarts", false, func(w world) (world, bool) { return w.restart(), true }},
		{"the broker restarts without the log's directory", false, func(w world) (world, bool) {
			w.leaveISR(isrTooSmall)
			w.log = logModel{fault: NoFault, wiped: w.published.Trusted && w.published.Leader == Nobody}
			w.published.Resigned = w.published.Resigned || w.published.Trusted
			return w.restart(), true
		}},
		{"the broker restarts without the log", false, func(w world) (world, bool) {
			ok := w.log.exists && !w.log.setAside
			w.leaveISR(isrTooSmall)
			w.log = logModel{fault: NoFault, listed: true, wiped: w.published.Trusted && w.published.Leader == Nobody}
			return w.restart(), ok
		}},
		{"the directory stalls", false, func(w world) (world, bool) {
			w.stalled = true
			return w.step(DirChanged{Stalled: true}), true
		}},
		{"the directory answers", true, func(w world) (world, bool) {
			w.stalled = false
			return w.step(DirChanged{}), true
		}},
		{"the pause ends", true, func(w world) (world, bool) {
			ok := w.pausing
			w.pausing = false
			return w.step(RetryDue{}), ok
		}},
		{"an operator restarts the broker", true, func(w world) (world, bool) {
			return w.restart(), w.r.State() == DiskFailed || w.r.State() == Unusable
		}},
	}
	for fault := LogDamaged; fault <= LogUnusable; fault++ {
		moves = append(moves, move{"the log becomes " + State(fault).String(), false, func(w world) (world, bool) {
			ok := w.log.exists && (w.log.fault == NoFault || fault == LogDiskFailed)
			w.log.fault = fault
			return w.step(LogFailed{fault}), ok
		}})
	}
	return moves
}

// broken names the invariant that w breaks, if any.
func (w world) broken() string {
	r, whole := w.r, w.log.exists && !w.log.lacking
	removed, actions := Step(r, Unassigned{})
	switch {
	case r.Candidacy() == Electable && (!whole || w.log.fault != NoFault || w.stalled):
		return "a replica is electable without a whole log that works"
	case r.Leads() && !whole:
		return "a partial copy leads"
	case w.log.wiped && w.log.exists:
		return "an empty log has taken the place of the last one that was trusted"
	case w.log.lacking && w.published.Trusted && !w.published.Resigned:
		return "the controller counts on a partial copy"
	case w.log.lacking && !w.log.setAside:
		return "the damaged log was discarded before its copy was whole"
	case r.Serves() && (!w.log.exists || w.log.fault != NoFault || w.stalled):
		return "a replica serves without a log that works"
	case r.Candidacy() == Lost && whole && !w.log.marked && r.assignment.Trusted &&
		w.log.fault != LogDamaged && w.disk.action == none && r.State() != Unusable:
		return "an election passes over a trusted log that may be whole"
	case r.Candidacy() == Lost && w.log.oldWhole && r.State() != Damaged:
		return "an election passes over a whole log that was set aside"
	case w.disk.action == Restore && r.Serves():
		return "a copy can grow while it is compared with the log that was set aside"
	case removed.State() != Removed || !slices.Equal(actions, []Action{Delete}):
		return "a removal does not just delete the log"
	}
	return ""
}

// recovered is where every world should be able to get to.
func (w world) recovered() bool {
	return w.r.State() == Online && w.r.Serves() && w.published.InISR && w.current() &&
		w.log == logModel{exists: true, fault: NoFault} &&
		w.disk.action == none && w.call.action == none && !w.pausing
}

// A walk is the graph of the worlds that can be reached from a new partition.
type walk struct {
	worlds  []world
	arrival map[world]arrival
	// helpedFrom lists, for each world, those from which a helpful move leads to it.
	helpedFrom map[world][]world
}

type arrival struct {
	from world
	by   string
}

func explore() *walk {
	moves := slices.Concat(clusterMoves(), callMoves(), diskMoves(), faultMoves())
	first := world{
		log:       logModel{fault: NoFault},
		published: Assignment{Leader: Self, InISR: true, Trusted: true, OthersInISR: true},
	}
	first = first.step(Assigned(first.published))
	k := &walk{worlds: []world{first}, arrival: map[world]arrival{first: {}}, helpedFrom: map[world][]world{}}
	for i := 0; i < len(k.worlds); i++ {
		w := k.worlds[i]
		for _, m := range moves {
			next, possible := m.next(w)
			if !possible || next == w {
				continue
			}
			if m.helpful {
				k.helpedFrom[next] = append(k.helpedFrom[next], w)
			}
			if _, seen := k.arrival[next]; !seen {
				k.arrival[next] = arrival{from: w, by: m.name}
				k.worlds = append(k.worlds, next)
			}
		}
	}
	return k
}

// story tells a shortest way to w.
func (k *walk) story(w world) string {
	var lines []string
	for ; k.arrival[w].by != ""; w = k.arrival[w].from {
		lines = append(lines, fmt.Sprintf("%-36s %s", k.arrival[w].by, describe(w.r, nil)))
	}
	slices.Reverse(lines)
	return strings.Join(lines, "\n")
}

func TestEveryReachableStateIsSafeAndHasAWayOut(t *testing.T) {
	k := explore()
	var recovering []world
	canRecover, visited := map[world]bool{}, map[State]bool{}
	for _, w := range k.worlds {
		if invariant := w.broken(); invariant != "" {
			t.Fatalf("%s, after:\n%s", invariant, k.story(w))
		}
		visited[w.r.State()] = true
		if w.recovered() {
			recovering, canRecover[w] = append(recovering, w), true
		}
	}
	for i := 0; i < len(recovering); i++ {
		for _, w := range k.helpedFrom[recovering[i]] {
			if !canRecover[w] {
				recovering, canRecover[w] = append(recovering, w), true
			}
		}
	}
	for _, w := range k.worlds {
		if !canRecover[w] {
			t.Fatalf("the replica never gets back into the ISR after:\n%s", k.story(w))
		}
	}
	for state := range Removed {
		if !visited[state] {
			t.Errorf("the walk never reaches %v", state)
		}
	}
	t.Logf("%d worlds", len(k.worlds))
}
