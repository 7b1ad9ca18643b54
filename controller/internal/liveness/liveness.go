// Package liveness decides which brokers have failed, and which may serve again. It is pure: the
// caller reports heartbeats, the results of probes and the passing of time, and acts on the answers.
//
// A broker loses its partitions in one of four ways:
//
//   - Its heartbeat connection closed, or it is overdue, and its listener refuses connections.
//   - It is overdue, and neither the controller nor any of a few witnesses can reach it.
//   - It sent no heartbeat for the whole session timeout.
//   - It sends heartbeats, but for the whole session timeout it has lacked committed metadata and
//     has applied none, while another broker keeps up. It may have been elected without knowing.
//
// A wrong decision costs an election but no acknowledged record, since that rests on epochs.
package liveness

import (
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	// Tick is how often Advance should be called while the tracker is Watching.
	Tick = 50 * time.Millisecond
	// ProbePatience is how long a probe waits for an answer.
	ProbePatience = 400 * time.Millisecond

	// A broker is suspected once its heartbeat is this late.
	lateness     = 200 * time.Millisecond
	maxWitnesses = 3

	// A broker that comes back within falseAlarmWithin of failing on suspicion was only slow. It
	// is given more grace next time, until it has been well for forgiveAfter.
	falseAlarmWithin = 2 * time.Second
	graceStep        = 500 * time.Millisecond
	maxGrace         = 3 * time.Second
	forgiveAfter     = 10 * time.Minute

	// probation is how long a broker that could not serve as a leader gets no leadership back.
	probation = 5 * time.Minute
)

// A Heartbeat is a sign of life from one process of a broker.
type Heartbeat struct {
	Broker   int32
	Epoch    int64
	Interval time.Duration // within which the next one is due
	Applied  uint64        // the index of the newest metadata on which the broker has acted
	Local    bool          // it came from the controller's own process
}

// A Probe asks whether a broker answers. Its verdict counts only if the broker has sent no
// heartbeat since, which Round shows.
type Probe struct {
	Broker  int32
	Address string
	Round   uint64
}

// A Failure says that a broker should lose its partitions.
type Failure struct {
	Broker int32
	Reason string
	// Certain is unset while the broker is only suspected. It should then keep the partitions
	// that nobody else could lead.
	Certain bool
}

// A session is what is known of one registration.
type session struct {
	*metadata.Broker
	round    uint64
	heard    bool
	local    bool // in the controller's own process, so it cannot die alone
	interval time.Duration
	grace    time.Duration

	silent    time.Duration // since the last heartbeat
	healthy   time.Duration // since it was last fenced or failed
	probation time.Duration // what is left of it
	failedAt  time.Duration // how silent it was when it failed on suspicion; zero if it has not

	applied  uint64
	stuck    time.Duration // for which it has lacked committed metadata, and applied none
	outrun   time.Duration // the part of that in which another broker kept up
	fencedAt uint64        // an index whose image shows its latest fencing

	disconnected bool
	probing      bool
	verdict      wire.Verdict
	witnessed    map[int32]wire.Verdict // by witness
}

func (s *session) overdue() bool    { return s.silent >= s.interval+lateness+s.grace }
func (s *session) suspect() bool    { return !s.Fenced && s.overdue() }
func (s *session) responsive() bool { return !s.overdue() && s.verdict != wire.Dead }
func (s *session) present() bool    { return s.heard && s.responsive() }
func (s *session) keepsUp() bool    { return s.present() && s.stuck < lateness }

// A Tracker follows the brokers for one term of one controller.
type Tracker struct {
	interval, timeout time.Duration
	rounds            uint64
	sessions          []*session // by id
}

// New returns a tracker that assumes the given heartbeat interval until a broker names its own.
func New(term uint64, interval, sessionTimeout time.Duration) *Tracker {
	// Rounds of different terms never coincide.
	return &Tracker{interval: interval, timeout: sessionTimeout, rounds: term << 32}
}

func (t *Tracker) session(id int32) *session {
	for _, s := range t.sessions {
		if s.ID == id {
			return s
		}
	}
	return nil
}

// timeoutOf is the session timeout, but never so short that one late heartbeat reaches it.
func (t *Tracker) timeoutOf(s *session) time.Duration {
	return max(t.timeout, 2*s.interval+lateness)
}

func (t *Tracker) newRound(s *session) {
	t.rounds++
	s.round, s.silent, s.failedAt = t.rounds, 0, 0
	s.disconnected, s.probing, s.verdict, s.witnessed = false, false, 0, nil
}

// Sync adopts the brokers of the image at index. A new registration starts with a full session.
func (t *Tracker) Sync(brokers []*metadata.Broker, index uint64) {
	sessions := make([]*session, len(brokers))
	for i, b := range brokers {
		s := t.session(b.ID)
		if s == nil || s.Epoch != b.Epoch {
			s = &session{interval: t.interval}
			t.newRound(s)
		}
		if b.Fenced && (s.Broker == nil || !s.Fenced) {
			s.fencedAt, s.healthy = index, 0
		}
		s.Broker = b
		sessions[i] = s
	}
	t.sessions = sessions
}

// Heard records a heartbeat, and reports whether the broker has applied more than was known.
func (t *Tracker) Heard(h Heartbeat) (advanced bool) {
	s := t.session(h.Broker)
	if s == nil || s.Epoch != h.Epoch {
		return false
	}
	if s.failedAt > 0 && s.silent-s.failedAt < falseAlarmWithin {
		s.grace = min(s.grace+graceStep, maxGrace)
	}
	t.newRound(s)
	s.heard, s.interval, s.local = true, h.Interval, h.Local
	if h.Applied <= s.applied {
		return false
	}
	s.applied, s.stuck, s.outrun = h.Applied, 0, 0
	return true
}

// Disconnected records that a heartbeat's connection closed. That alone proves nothing.
func (t *Tracker) Disconnected(id int32) {
	if s := t.session(id); s != nil && !s.local {
		s.disconnected = true
	}
}

// Missed makes a broker overdue at once, because the voters have already waited for it.
func (t *Tracker) Missed(id int32) {
	if s := t.session(id); s != nil {
		s.silent = s.interval + lateness
	}
}

// Withdrew records that a broker gave up a partition which it could not serve. Its heartbeats say
// nothing of that fault, and a broker that its followers cannot reach is in sync again at once.
func (t *Tracker) Withdrew(id int32) {
	if s := t.session(id); s != nil {
		s.probation = probation
	}
}

// Watching reports whether the passing of time matters.
func (t *Tracker) Watching() bool {
	return len(t.sessions) > 1 || len(t.sessions) == 1 && !t.sessions[0].local
}

// Advance moves time on by one Tick, however long that took. A controller that was paused or
// starved therefore holds none of the lost time against the brokers. committed is the index of the
// newest metadata.
func (t *Tracker) Advance(committed uint64) (newSuspect bool) {
	anyKeepsUp := t.anyKeepsUp()
	for _, s := range t.sessions {
		was := s.suspect()
		if !s.local {
			s.silent += Tick
		}
		newSuspect = newSuspect || !was && s.suspect()
		// A broker that is not heard from may have applied anything.
		if s.present() && s.applied < committed {
			s.stuck += Tick
			if anyKeepsUp {
				s.outrun += Tick
			}
		}
		s.probation = max(s.probation-Tick, 0)
		if s.Fenced || s.failedAt > 0 {
			continue
		}
		s.healthy += Tick
		if s.healthy >= forgiveAfter {
			s.grace = 0
		}
	}
	return newSuspect
}

// StartProbes returns the probes that the controller should make now.
func (t *Tracker) StartProbes() []Probe {
	var probes []Probe
	for _, s := range t.sessions {
		if (s.suspect() || s.disconnected && !s.Fenced) && !s.probing {
			s.probing = true
			probes = append(probes, Probe{s.ID, s.InterBroker, s.round})
		}
	}
	return probes
}

// Probed records the result of the controller's own probe.
func (t *Tracker) Probed(p Probe, verdict wire.Verdict) {
	if s := t.session(p.Broker); s != nil && s.round == p.Round {
		s.probing, s.verdict = false, verdict
	}
}

// witnesses are the first few brokers that are in good standing themselves.
func (t *Tracker) witnesses() []int32 {
	var ids []int32
	for _, s := range t.sessions {
		if !s.Fenced && !s.overdue() && len(ids) < maxWitnesses {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// ProbesFor returns the probes that a broker should make as a witness.
func (t *Tracker) ProbesFor(witness int32) []Probe {
	var probes []Probe
	for _, s := range t.sessions {
		if s.suspect() && s.failedAt == 0 && slices.Contains(t.witnesses(), witness) {
			probes = append(probes, Probe{s.ID, s.InterBroker, s.round})
		}
	}
	return probes
}

// Witnessed records the result of a witness's probe.
func (t *Tracker) Witnessed(witness int32, p Probe, verdict wire.Verdict) {
	s := t.session(p.Broker)
	if s == nil || s.round != p.Round {
		return
	}
	if s.witnessed == nil {
		s.witnessed = map[int32]wire.Verdict{}
	}
	s.witnessed[witness] = verdict
}

// Failures returns those that stand now. Each is repeated until its broker is fenced or recovers.
func (t *Tracker) Failures() []Failure {
	var failures []Failure
	for _, s := range t.sessions {
		f := Failure{Broker: s.ID, Certain: true}
		switch {
		case s.Fenced:
			continue
		case s.verdict == wire.Dead:
			f.Reason = "its process is gone"
		case s.silent >= t.timeoutOf(s):
			f.Reason = fmt.Sprintf("it sent no heartbeat for %v", s.silent)
		case s.outrun >= t.timeoutOf(s) && t.anyKeepsUp():
			f.Reason = fmt.Sprintf("it has applied no metadata for %v; its disk may hang", s.stuck)
		case s.failedAt > 0 || t.confirmed(s):
			if s.failedAt == 0 {
				s.failedAt, s.healthy = s.silent, 0
			}
			f.Reason, f.Certain = "it stopped answering the controller and its peers", false
		default:
			continue
		}
		failures = append(failures, f)
	}
	return failures
}

// anyKeepsUp reports whether some broker could act on an election. If none could, fencing would
// only take away what still works.
func (t *Tracker) anyKeepsUp() bool {
	return slices.ContainsFunc(t.sessions, func(s *session) bool { return s.Active() && s.keepsUp() })
}

func (t *Tracker) confirmed(s *session) bool {
	if !s.suspect() || s.verdict != wire.Silent {
		return false
	}
	// When most brokers fall silent together, the fault is more likely on this side.
	var suspects, serving int
	for _, other := range t.sessions {
		if !other.Fenced && other.failedAt == 0 {
			serving++
			if other.overdue() {
				suspects++
			}
		}
	}
	return 2*suspects <= serving && !slices.ContainsFunc(t.witnesses(), func(id int32) bool {
		return s.witnessed[id] != wire.Silent && s.witnessed[id] != wire.Dead
	})
}

// Ready lists the fenced brokers that may serve. Each has acted on its registration and on its
// fencing, which a heartbeat from a broker that has since died does not show, and is not stuck on
// anything later.
func (t *Tracker) Ready() []*metadata.Broker {
	var ready []*metadata.Broker
	for _, s := range t.sessions {
		if s.Fenced && !s.ShuttingDown && s.applied >= s.fencedAt && s.keepsUp() {
			ready = append(ready, s.Broker)
		}
	}
	return ready
}

// AllApplied reports whether every active broker that is responsive has acted on index.
func (t *Tracker) AllApplied(index uint64) bool {
	return !slices.ContainsFunc(t.sessions, func(s *session) bool {
		return s.Active() && s.responsive() && s.applied < index
	})
}

// Fenced reports whether a broker is registered and fenced.
func (t *Tracker) Fenced(id int32) bool {
	s := t.session(id)
	return s != nil && s.Fenced
}

// Responsive reports whether a broker is neither overdue nor known to be dead.
func (t *Tracker) Responsive(id int32) bool {
	s := t.session(id)
	return s != nil && s.responsive()
}

// Absent reports whether a broker is fenced, and has sent no heartbeat for at least d.
func (t *Tracker) Absent(id int32, d time.Duration) bool {
	s := t.session(id)
	return s != nil && s.Fenced && s.overdue() && s.silent >= d
}

// Settled reports whether a broker has been serving without trouble for at least d.
func (t *Tracker) Settled(id int32, d time.Duration) bool {
	s := t.session(id)
	return s != nil && s.keepsUp() && s.healthy >= d && s.probation == 0
}
