package classic

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
)

// minJoinExtension is the least time by which endJoinPhase extends the join phase. With a rebalance
// timeout of 0, the timer would otherwise fire in an endless loop.
const minJoinExtension = time.Second

// A cause says, for the log and the history, why a group rebalances or loses a member.
type cause struct {
	reason       string
	member       *member // nil if no single member caused it
	clientReason *string // the reason that the client sent (KIP-800)
}

func (c *Group) log(message string, why cause) {
	attributes := []any{"group", c.group.ID, "generation", c.generation, "reason", why.reason}
	if m := why.member; m != nil {
		attributes = append(attributes, "member", m.ID, "host", m.ClientHost)
	}
	if why.clientReason != nil && *why.clientReason != "" {
		const limit = 255 // the length to which clients truncate it
		text := *why.clientReason
		attributes = append(attributes, "client_reason", text[:min(len(text), limit)])
	}
	c.state.Logger.Info(message, attributes...)
}

// rebalance moves the group to PreparingRebalance. If it is there already, rebalance ends the join
// phase once every member has joined.
func (c *Group) rebalance(why cause) {
	if c.phase == preparingRebalance {
		c.endJoinPhaseIfReady()
		return
	}
	c.log("group is rebalancing", why)
	c.recordRebalance(why)
	if c.phase == completingRebalance {
		c.resetAssignment(kerr.RebalanceInProgress)
	}
	for _, m := range c.members {
		c.clearPendingSync(m)
	}
	wasEmpty := c.phase == empty
	c.enter(preparingRebalance)
	if wasEmpty {
		delay := c.state.settings.InitialRebalanceDelay
		c.delayFirstJoin(delay, c.rebalanceTimeout()-delay)
		return
	}
	c.state.Env.Schedule(&c.phaseTimer, c.rebalanceTimeout(), c.endJoinPhase)
	c.endJoinPhaseIfReady()
}

// delayFirstJoin applies group.initial.rebalance.delay.ms to a group that was empty (KIP-134). It
// extends the delay for as long as new members keep arriving, up to the rebalance timeout, so that
// consumers which start together rebalance only once.
func (c *Group) delayFirstJoin(delay, remaining time.Duration) {
	c.inInitialDelay = true
	c.newMemberAdded = false
	c.state.Env.Schedule(&c.phaseTimer, delay, func() {
		if c.newMemberAdded && remaining > 0 {
			next := min(delay, remaining)
			c.delayFirstJoin(next, remaining-next)
		} else {
			c.endJoinPhase()
		}
	})
}

func (c *Group) endJoinPhaseIfReady() {
	if c.phase == preparingRebalance && !c.inInitialDelay && c.parkedJoins == len(c.members) && len(c.pending) == 0 {
		c.endJoinPhase()
	}
}

// endJoinPhase starts the next generation and answers the parked joins. It removes the members that
// have not joined, except static ones.
func (c *Group) endJoinPhase() {
	for _, m := range slices.Clone(c.members) {
		if m.joinReply == nil && m.InstanceID == nil {
			c.log("group lost a member", cause{
				reason: "a member did not join within the rebalance timeout", member: m,
			})
			c.remove(m)
		} else {
			c.recordWait(m, history.Gone) // recorded only for a static member that has not joined
		}
	}
	if len(c.members) == 0 {
		c.becomeEmpty()
		return
	}
	// The leader must be a member that has joined.
	if c.byID[c.leader].joinReply == nil {
		i := slices.IndexFunc(c.members, func(m *member) bool { return m.joinReply != nil })
		if i < 0 {
			// Only static members are left, and none has joined. Wait until one does or their sessions
			// expire.
			timeout := max(c.rebalanceTimeout(), minJoinExtension)
			c.state.Env.Schedule(&c.phaseTimer, timeout, c.endJoinPhase)
			return
		}
		c.leader = c.members[i].ID
	}

	c.generation++
	c.protocol = selectProtocol(c.members)
	c.readSubscriptions()
	c.enter(completingRebalance)
	for _, m := range c.members {
		c.answerJoin(m, c.joinAnswer(m))
		m.isNew = false
		c.renewSession(m)
		c.setPendingSync(m)
	}
	c.state.Env.Schedule(&c.phaseTimer, c.rebalanceTimeout(), c.expirePendingSyncs)
}

func (c *Group) becomeEmpty() {
	c.state.Env.Cancel(&c.phaseTimer)
	c.generation++
	c.protocol = ""
	c.readSubscriptions()
	c.enter(empty)
	c.state.Logger.Info("group is empty", "group", c.group.ID, "generation", c.generation)
	if err := c.state.store(c.group.ID, c.snapshot(nil, "")); err != nil {
		// Nothing is lost: the next coordinator loads the old members and expires them.
		c.state.Logger.Warn("could not store that a group is empty", "group", c.group.ID, "err", err)
	}
}

// expirePendingSyncs removes the members that joined but sent no SyncGroup within the rebalance
// timeout, and starts a new rebalance.
func (c *Group) expirePendingSyncs() {
	why := cause{reason: "a member did not sync within the rebalance timeout"}
	for _, m := range slices.Clone(c.members) {
		if m.pendingSync {
			why.member = m
			c.log("group lost a member", why)
			c.remove(m)
		}
	}
	c.rebalance(why)
}
