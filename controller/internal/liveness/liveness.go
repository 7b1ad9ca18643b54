// Package liveness decides which brokers have failed, and which may be unfenced. Kafka's
// BrokerHeartbeatManager fences a broker only when its session times out. This package also uses probes
// of the broker's listener, so it usually decides in under a second.
//
// A broker has failed in any of these cases:
//
//   - Its heartbeat connection has closed or its heartbeat is overdue, and its listener refuses
//     connections.
//   - Its heartbeat is overdue, and neither the controller nor any of up to three other brokers can reach
//     it. It may still be alive, so this failure is only a suspicion.
//   - It has sent no heartbeat for the whole session timeout.
//   - It sends heartbeats, but for the whole session timeout it has been behind the metadata without
//     applying any, while another broker keeps up. It may have been elected without knowing it.
//
// A wrong decision costs an election. It never loses a committed record, because that depends on leader
// epochs and not on timing.
//
// The package is pure: it has no clock, I/O or goroutine. [Tracker] says how to drive it, and
// [Tracker.Failures] has the rules above. The controller's next step is state.View.Fence.
package liveness

import (
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	// Tick is how often Advance should be called while NeedsTicks is true.
	Tick = 50 * time.Millisecond
	// ProbeTimeout is how long a probe waits for an answer.
	ProbeTimeout = 400 * time.Millisecond

	// lateness is how long after its interval a heartbeat becomes overdue. It is also how long a broker may
	// be behind the metadata and still count as keeping up.
	lateness = 200 * time.Millisecond
	// maxProbingPeers is how many other brokers are asked to probe a suspect.
	maxProbingPeers = 3

	// A broker that sends a heartbeat within falseAlarmWithin of failing on suspicion was only slow. Its
	// heartbeats may then be graceStep later, up to maxGrace in all, until it has been healthy for
	// resetGraceAfter.
	falseAlarmWithin = 2 * time.Second
	graceStep        = 500 * time.Millisecond
	maxGrace         = 3 * time.Second
	resetGraceAfter  = 10 * time.Minute

	// withdrawalBackoff is how long a broker that has withdrawn from a partition counts as unhealthy. In
	// that time it gets no preferred leaderships back.
	withdrawalBackoff = 5 * time.Minute
)

// A Heartbeat is a sign of life from one process of a broker.
type Heartbeat struct {
	Broker   int32
	Epoch    int64
	Interval time.Duration // the next heartbeat is due within this time
	Applied  uint64        // the index of the newest image that the broker has applied
	Local    bool          // it came from the controller's own process
}

// A Probe is a request to test whether a broker's listener answers. Probes travel in heartbeats as JSON.
type Probe struct {
	Broker  int32
	Address string
	// Round changes with each heartbeat from the broker. The probe's result counts only if it is still
	// the same.
	Round uint64
}

// A Failure says that a broker should lose its partitions.
type Failure struct {
	Broker int32
	Reason string
	// Certain is false while the broker is only suspected. The broker should then keep the partitions
	// that no other replica can lead.
	Certain bool
}

// A brokerSession is what the tracker knows of one registration of a broker. Its durations count ticks,
// and not wall-clock time.
type brokerSession struct {
	*metadata.Broker
	round    uint64        // see [Probe]
	heard    bool          // it has sent this controller at least one heartbeat
	local    bool          // it is in the controller's own process, so it cannot die separately
	interval time.Duration // between its heartbeats
	grace    time.Duration // extra time for its heartbeats, after false alarms

	silent      time.Duration // since its last heartbeat
	healthy     time.Duration // since it was last fenced or failed
	backoffLeft time.Duration // what is left of withdrawalBackoff
	failedAt    time.Duration // the value of silent when it failed on suspicion, or zero

	applied    uint64        // the index of the newest image that it has applied
	stuck      time.Duration // how long it has been behind the metadata without applying any
	stuckAlone time.Duration // the part of stuck during which another broker kept up
	fencedAt   uint64        // the index of an image that shows its latest fencing

	// The next heartbeat resets these.
	disconnected bool                       // the connection of its last heartbeat has closed
	probing      bool                       // the controller's own probe is under way
	probeResult  wire.ProbeResult           // of the controller's own probe, or zero
	peerResults  map[int32]wire.ProbeResult // of the other brokers' probes, by broker id
}

func (s *brokerSession) overdue() bool      { return s.silent >= s.interval+lateness+s.grace }
func (s *brokerSession) suspect() bool      { return !s.Fenced && s.overdue() }
func (s *brokerSession) responsive() bool   { return !s.overdue() && s.probeResult != wire.Dead }
func (s *brokerSession) heartbeating() bool { return s.heard && s.responsive() }
func (s *brokerSession) keepsUp() bool      { return s.heartbeating() && s.stuck < lateness }

// A Tracker follows the brokers for one term of one controller. It is not safe for concurrent use. The
// caller must:
//
//  1. Call SetBrokers at the start, and whenever a broker's registration changes.
//  2. Report events as they happen, through the Record methods.
//  3. Call Advance once every [Tick].
//  4. Make the probes that StartProbes returns, and send each broker those of PeerProbesFor.
//  5. Fence the brokers that Failures returns, and unfence those of ReadyToUnfence.
type Tracker struct {
	interval, timeout time.Duration
	rounds            uint64
	sessions          []*brokerSession // by id
}

// New returns a tracker for a Raft term. It assumes the given heartbeat interval for each broker until
// the broker reports its own.
func New(term uint64, interval, sessionTimeout time.Duration) *Tracker {
	// Starting from the term keeps a probe of an earlier controller from matching a round of this one.
	return &Tracker{interval: interval, timeout: sessionTimeout, rounds: term << 32}
}

func (t *Tracker) sessionOf(id int32) *brokerSession {
	for _, s := range t.sessions {
		if s.ID == id {
			return s
		}
	}
	return nil
}

// timeoutOf returns the session timeout for a broker. It is never so short that one late heartbeat
// reaches it.
func (t *Tracker) timeoutOf(s *brokerSession) time.Duration {
	return max(t.timeout, 2*s.interval+lateness)
}

// newRound restarts a broker's time without a heartbeat, and discards all probes of it.
func (t *Tracker) newRound(s *brokerSession) {
	t.rounds++
	s.round = t.rounds
	s.silent, s.failedAt = 0, 0
	s.disconnected, s.probing = false, false
	s.probeResult, s.peerResults = 0, nil
}

// SetBrokers gives the tracker the brokers of the image at index. A new registration starts with a full
// session timeout.
func (t *Tracker) SetBrokers(brokers []*metadata.Broker, index uint64) {
	sessions := make([]*brokerSession, len(brokers))
	for i, b := range brokers {
		s := t.sessionOf(b.ID)
		if s == nil || s.Epoch != b.Epoch {
			s = &brokerSession{interval: t.interval}
			t.newRound(s)
		}
		if b.Fenced && (s.Broker == nil || !s.Fenced) {
			s.fencedAt = index
			s.healthy = 0
		}
		s.Broker = b
		sessions[i] = s
	}
	t.sessions = sessions
}

// RecordHeartbeat records a heartbeat, and reports whether the broker has applied a newer image than
// before.
func (t *Tracker) RecordHeartbeat(h Heartbeat) (advanced bool) {
	s := t.sessionOf(h.Broker)
	if s == nil || s.Epoch != h.Epoch {
		return false
	}
	if s.failedAt > 0 && s.silent-s.failedAt < falseAlarmWithin {
		s.grace = min(s.grace+graceStep, maxGrace)
	}
	t.newRound(s)
	s.heard = true
	s.interval, s.local = h.Interval, h.Local
	if h.Applied <= s.applied {
		return false
	}
	s.applied = h.Applied
	s.stuck, s.stuckAlone = 0, 0
	return true
}

// RecordDisconnect records that the connection of a broker's last heartbeat has closed. That is not a
// failure in itself, but it starts a probe.
func (t *Tracker) RecordDisconnect(id int32) {
	if s := t.sessionOf(id); s != nil && !s.local {
		s.disconnected = true
	}
}

// MarkOverdue makes a broker's heartbeat overdue at once. It is for the node of the previous active
// controller, for which the voters have already waited.
func (t *Tracker) MarkOverdue(id int32) {
	if s := t.sessionOf(id); s != nil {
		s.silent = s.interval + lateness
	}
}

// RecordWithdrawal records that a broker gave up a partition that it could not serve, and starts its
// withdrawalBackoff. Its heartbeats do not show such a fault. For example, a leader that its followers
// cannot reach still follows well, so it would be back in the ISR and elected again at once.
func (t *Tracker) RecordWithdrawal(id int32) {
	if s := t.sessionOf(id); s != nil {
		s.backoffLeft = withdrawalBackoff
	}
}

// NeedsTicks reports whether Advance has to be called. It need not be while the only broker is in the
// controller's own process.
func (t *Tracker) NeedsTicks() bool {
	return len(t.sessions) > 1 || len(t.sessions) == 1 && !t.sessions[0].local
}

// Advance moves the tracker's clock on by one Tick, however much time has really passed. So if the
// controller itself was paused or starved of CPU, that time does not count against the brokers.
//
// committed is the index of the newest image. The result says whether a broker has just become a suspect,
// which means that it is unfenced and its heartbeat is overdue.
func (t *Tracker) Advance(committed uint64) (newSuspect bool) {
	anyKeepsUp := t.anyKeepsUp()
	for _, s := range t.sessions {
		was := s.suspect()
		if !s.local {
			s.silent += Tick
		}
		newSuspect = newSuspect || !was && s.suspect()
		// Only a broker that sends heartbeats can be known to be stuck. A silent one may have applied
		// anything.
		if s.heartbeating() && s.applied < committed {
			s.stuck += Tick
			if anyKeepsUp {
				s.stuckAlone += Tick
			}
		}
		s.backoffLeft = max(s.backoffLeft-Tick, 0)
		if s.Fenced || s.failedAt > 0 {
			continue
		}
		s.healthy += Tick
		if s.healthy >= resetGraceAfter {
			s.grace = 0
		}
	}
	return newSuspect
}

// StartProbes returns the probes that the controller should make now. It returns no other probe of the
// same broker until RecordProbe or a heartbeat.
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

// RecordProbe records the result of the controller's own probe.
func (t *Tracker) RecordProbe(p Probe, result wire.ProbeResult) {
	if s := t.sessionOf(p.Broker); s != nil && s.round == p.Round {
		s.probing, s.probeResult = false, result
	}
}

// probingPeers returns the brokers that are asked to probe suspects: the first three that are unfenced
// and not overdue.
func (t *Tracker) probingPeers() []int32 {
	var ids []int32
	for _, s := range t.sessions {
		if !s.Fenced && !s.overdue() && len(ids) < maxProbingPeers {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// PeerProbesFor returns the probes that a broker should make on the controller's behalf.
func (t *Tracker) PeerProbesFor(peer int32) []Probe {
	var probes []Probe
	for _, s := range t.sessions {
		if s.suspect() && s.failedAt == 0 && slices.Contains(t.probingPeers(), peer) {
			probes = append(probes, Probe{s.ID, s.InterBroker, s.round})
		}
	}
	return probes
}

// RecordPeerProbe records the result of a probe that the broker peer has made.
func (t *Tracker) RecordPeerProbe(peer int32, p Probe, result wire.ProbeResult) {
	s := t.sessionOf(p.Broker)
	if s == nil || s.round != p.Round {
		return
	}
	if s.peerResults == nil {
		s.peerResults = map[int32]wire.ProbeResult{}
	}
	s.peerResults[peer] = result
}

// Failures returns the brokers that should lose their partitions now. It returns a failure again at each
// call, until that broker is fenced or recovers.
func (t *Tracker) Failures() []Failure {
	var failures []Failure
	for _, s := range t.sessions {
		f := Failure{Broker: s.ID, Certain: true}
		switch {
		case s.Fenced:
			continue
		case s.probeResult == wire.Dead:
			f.Reason = "its process is gone"
		case s.silent >= t.timeoutOf(s):
			f.Reason = fmt.Sprintf("it sent no heartbeat for %v", s.silent)
		case s.stuckAlone >= t.timeoutOf(s) && t.anyKeepsUp():
			f.Reason = fmt.Sprintf("it has applied no metadata for %v; its disk may hang", s.stuck)
		case s.failedAt > 0 || t.suspicionConfirmed(s):
			if s.failedAt == 0 {
				s.failedAt = s.silent
				s.healthy = 0
			}
			f.Reason = "it stopped answering the controller and its peers"
			f.Certain = false
		default:
			continue
		}
		failures = append(failures, f)
	}
	return failures
}

// anyKeepsUp reports whether some active broker is up to date with the metadata. If none is, none could
// take over as a leader, and fencing a stuck broker would only stop partitions that still work.
func (t *Tracker) anyKeepsUp() bool {
	return slices.ContainsFunc(t.sessions, func(s *brokerSession) bool { return s.Active() && s.keepsUp() })
}

// suspicionConfirmed reports whether a suspect has answered neither the controller's probe nor that of
// any probing peer.
func (t *Tracker) suspicionConfirmed(s *brokerSession) bool {
	if !s.suspect() || s.probeResult != wire.Silent {
		return false
	}
	// When most brokers fall silent together, the fault is more likely the controller's, and it waits for
	// the session timeout.
	var suspects, serving int
	for _, other := range t.sessions {
		if !other.Fenced && other.failedAt == 0 {
			serving++
			if other.overdue() {
				suspects++
			}
		}
	}
	return 2*suspects <= serving && !slices.ContainsFunc(t.probingPeers(), func(id int32) bool {
		return s.peerResults[id] != wire.Silent && s.peerResults[id] != wire.Dead
	})
}

// ReadyToUnfence lists the fenced brokers that may serve again. Each sends heartbeats, keeps up with the
// metadata, and has applied the image that shows its fencing. The last condition keeps a delayed
// heartbeat from unfencing a broker that has died since.
func (t *Tracker) ReadyToUnfence() []*metadata.Broker {
	var ready []*metadata.Broker
	for _, s := range t.sessions {
		if s.Fenced && !s.ShuttingDown && s.applied >= s.fencedAt && s.keepsUp() {
			ready = append(ready, s.Broker)
		}
	}
	return ready
}

// AllApplied reports whether every active, responsive broker has applied the image at index.
func (t *Tracker) AllApplied(index uint64) bool {
	return !slices.ContainsFunc(t.sessions, func(s *brokerSession) bool {
		return s.Active() && s.responsive() && s.applied < index
	})
}

// Fenced reports whether a broker is registered and fenced.
func (t *Tracker) Fenced(id int32) bool {
	s := t.sessionOf(id)
	return s != nil && s.Fenced
}

// Responsive reports whether a broker is neither overdue nor known to be dead.
func (t *Tracker) Responsive(id int32) bool {
	s := t.sessionOf(id)
	return s != nil && s.responsive()
}

// AbsentFor reports whether a broker is fenced, and has sent no heartbeat for at least d.
func (t *Tracker) AbsentFor(id int32, d time.Duration) bool {
	s := t.sessionOf(id)
	return s != nil && s.Fenced && s.overdue() && s.silent >= d
}

// HealthyFor reports whether a broker has been serving without trouble for at least d.
func (t *Tracker) HealthyFor(id int32, d time.Duration) bool {
	s := t.sessionOf(id)
	return s != nil && s.keepsUp() && s.healthy >= d && s.backoffLeft == 0
}
