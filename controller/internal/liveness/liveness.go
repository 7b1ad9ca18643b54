// Package liveness decides which brokers have failed. It is pure: the caller reports heartbeats,
// the results of probes and the passing of time, and carries out the sentences.
//
// A broker loses its partitions in one of three ways:
//
//   - Its heartbeat connection closed, or it is overdue, and its listener refuses connections.
//   - It is overdue, and neither the controller nor any of a few witnesses can reach it.
//   - It sent no heartbeat for the whole session timeout.
//
// A wrong sentence costs an election but no acknowledged record, since that rests on epochs.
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

	// A broker that comes back within falseAlarmWithin of its sentence was only slow, and is
	// given longer next time, until it has been well for forgiveAfter.
	falseAlarmWithin = 2 * time.Second
	leniencyStep     = 500 * time.Millisecond
	maxLeniency      = 3 * time.Second
	forgiveAfter     = 10 * time.Minute

	// probation is how long a broker that could not serve as a leader gets no leadership back.
	probation = 5 * time.Minute
)

// A Probe asks whether a broker answers. Its verdict counts only if the broker has sent no
// heartbeat since, which Round shows.
type Probe struct {
	Broker  int32
	Address string
	Round   uint64
}

// A Sentence takes a broker's partitions away.
type Sentence struct {
	Broker int32
	Reason string
	// Certain is unset while the broker is only suspected. It should then keep the partitions
	// that nobody else could lead.
	Certain bool
}

type session struct {
	*metadata.Broker
	round    uint64
	heard    bool
	local    bool // in the controller's own process, so it cannot fail alone
	interval time.Duration
	leniency time.Duration

	silent    time.Duration // since the last heartbeat
	healthy   time.Duration // since it was last fenced or sentenced
	probation time.Duration // what is left of it
	sentenced time.Duration // how silent it was when it was sentenced on suspicion; zero if not

	disconnected bool
	probing      bool
	verdict      wire.Verdict
	testimony    map[int32]wire.Verdict
}

func (s *session) overdue() bool { return s.silent >= s.interval+lateness+s.leniency }
func (s *session) suspect() bool { return !s.Fenced && s.overdue() }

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

func (t *Tracker) newRound(s *session) {
	t.rounds++
	s.round, s.silent, s.sentenced = t.rounds, 0, 0
	s.disconnected, s.probing, s.verdict, s.testimony = false, false, 0, nil
}

// Sync adopts the registered brokers. A new registration starts with a full session.
func (t *Tracker) Sync(brokers []*metadata.Broker) {
	sessions := make([]*session, len(brokers))
	for i, b := range brokers {
		s := t.session(b.ID)
		if s == nil || s.Epoch != b.Epoch {
			s = &session{interval: t.interval}
			t.newRound(s)
		}
		if s.Broker = b; b.Fenced {
			s.healthy = 0
		}
		sessions[i] = s
	}
	t.sessions = sessions
}

// Heard records a heartbeat.
func (t *Tracker) Heard(id int32, epoch int64, interval time.Duration, local bool) {
	s := t.session(id)
	if s == nil || s.Epoch != epoch {
		return
	}
	if s.sentenced > 0 && s.silent-s.sentenced < falseAlarmWithin {
		s.leniency = min(s.leniency+leniencyStep, maxLeniency)
	}
	t.newRound(s)
	s.heard, s.interval, s.local = true, interval, local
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

// Resigned records that a broker gave up a partition which it could not serve. Its heartbeats say
// nothing of that fault, and a broker that its followers cannot reach is in sync again at once.
func (t *Tracker) Resigned(id int32) {
	if s := t.session(id); s != nil {
		s.probation = probation
	}
}

// Watching reports whether the passing of time matters.
func (t *Tracker) Watching() bool {
	return len(t.sessions) > 1 || len(t.sessions) == 1 && !t.sessions[0].local
}

// Advance moves time on by one Tick, however long that took. A controller that was paused or
// starved therefore holds none of the lost time against the brokers.
func (t *Tracker) Advance() (newSuspect bool) {
	for _, s := range t.sessions {
		was := s.suspect()
		if !s.local {
			s.silent += Tick
		}
		newSuspect = newSuspect || !was && s.suspect()
		s.probation = max(s.probation-Tick, 0)
		if s.Fenced || s.sentenced > 0 {
			continue
		}
		if s.healthy += Tick; s.healthy >= forgiveAfter {
			s.leniency = 0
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
		if s.suspect() && s.sentenced == 0 && slices.Contains(t.witnesses(), witness) {
			probes = append(probes, Probe{s.ID, s.InterBroker, s.round})
		}
	}
	return probes
}

// Testified records the result of a witness's probe.
func (t *Tracker) Testified(witness int32, p Probe, verdict wire.Verdict) {
	s := t.session(p.Broker)
	if s == nil || s.round != p.Round {
		return
	}
	if s.testimony == nil {
		s.testimony = map[int32]wire.Verdict{}
	}
	s.testimony[witness] = verdict
}

// Sentences returns those that stand now. Each is repeated until its broker is fenced or heard.
func (t *Tracker) Sentences() []Sentence {
	var sentences []Sentence
	for _, s := range t.sessions {
		switch {
		case s.Fenced:
		case s.verdict == wire.Dead:
			sentences = append(sentences, Sentence{s.ID, "its process is gone", true})
		case s.silent >= max(t.timeout, 2*s.interval+lateness):
			sentences = append(sentences,
				Sentence{s.ID, fmt.Sprintf("it sent no heartbeat for %v", s.silent), true})
		case s.sentenced > 0 || t.confirmed(s):
			if s.sentenced == 0 {
				s.sentenced, s.healthy = s.silent, 0
			}
			sentences = append(sentences,
				Sentence{s.ID, "it stopped answering the controller and its peers", false})
		}
	}
	return sentences
}

func (t *Tracker) confirmed(s *session) bool {
	if !s.suspect() || s.verdict != wire.Silent {
		return false
	}
	// When most brokers fall silent together, the fault is more likely on this side.
	var suspects, serving int
	for _, other := range t.sessions {
		if !other.Fenced && other.sentenced == 0 {
			serving++
			if other.overdue() {
				suspects++
			}
		}
	}
	return 2*suspects <= serving && !slices.ContainsFunc(t.witnesses(), func(id int32) bool {
		return s.testimony[id] != wire.Silent && s.testimony[id] != wire.Dead
	})
}

// Responsive reports whether a broker is not overdue.
func (t *Tracker) Responsive(id int32) bool {
	s := t.session(id)
	return s != nil && !s.overdue() && s.verdict != wire.Dead
}

// Present reports whether a broker is responsive and has sent this controller a heartbeat.
func (t *Tracker) Present(id int32) bool { return t.Responsive(id) && t.session(id).heard }

// Absent reports whether a broker is fenced, and has sent no heartbeat for at least d.
func (t *Tracker) Absent(id int32, d time.Duration) bool {
	s := t.session(id)
	return s != nil && s.Fenced && s.overdue() && s.silent >= d
}

// Settled reports whether a broker has been serving without trouble for at least d.
func (t *Tracker) Settled(id int32, d time.Duration) bool {
	return t.Present(id) && t.session(id).healthy >= d && t.session(id).probation == 0
}
