package classic

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
)

// minJoinExtension keeps a group whose members ask for no rebalance timeout from spinning.
const minJoinExtension = time.Second

// A cause says, for the log and the history, why a group rebalances or loses a member.
type cause struct {
	reason       string
	member       *member // nil if no one member is behind it
	clientReason *string // the client's own words (KIP-800)
}

func (c *Group) log(message string, why cause) {
	attributes := []any{"group", c.group.ID, "generation", c.generation, "reason", why.reason}
	if m := why.member; m != nil {
		attributes = append(attributes, "member", m.ID, "host", m.ClientHost)
	}
	if why.clientReason != nil && *why.clientReason != "" {
		const limit = 255 // as clients apply it
		text := *why.clientReason
		attributes = append(attributes, "client_reason", text[:min(len(text), limit)])
	}
	c.state.Logger.Info(message, attributes...)
}

// rebalance starts a join phase, or moves along the one in progress.
func (c *Group) rebalance(why cause) {
	if c.phase == preparing {
		c.endJoinPhaseIfReady()
		return
	}
	c.log("group is rebalancing", why)
	c.recordRebalance(why)
	if c.phase == completing {
		c.abandonAssignment(kerr.RebalanceInProgress)
	}
	for _, m := range c.members {
		c.setMustSync(m, false)
	}
	wasEmpty := c.phase == empty
	c.enter(preparing)
	if wasEmpty {
		delay := c.state.settings.InitialRebalanceDelay
		c.delayFirstJoin(delay, c.rebalanceTimeout()-delay)
		return
	}
	c.state.Env.Schedule(&c.deadline, c.rebalanceTimeout(), c.endJoinPhase)
	c.endJoinPhaseIfReady()
}

// delayFirstJoin holds an empty group's join phase open for as long as members keep arriving,
// within the rebalance timeout, so that a fleet which starts together rebalances once (KIP-134).
func (c *Group) delayFirstJoin(delay, remaining time.Duration) {
	c.delaying, c.grew = true, false
	c.state.Env.Schedule(&c.deadline, delay, func() {
		if c.grew && remaining > 0 {
			next := min(delay, remaining)
			c.delayFirstJoin(next, remaining-next)
		} else {
			c.endJoinPhase()
		}
	})
}

func (c *Group) endJoinPhaseIfReady() {
	if c.phase == preparing && !c.delaying && c.joined == len(c.members) && len(c.pending) == 0 {
		c.endJoinPhase()
	}
}

// endJoinPhase starts the next generation with those who joined, and the static members.
func (c *Group) endJoinPhase() {
	for _, m := range slices.Clone(c.members) {
		if m.joining == nil && m.InstanceID == nil {
			c.log("group lost a member", cause{
				reason: "a member did not join within the rebalance timeout", member: m,
			})
			c.remove(m)
		} else {
			c.recordWait(m, history.Gone) // a static member keeps its place, but has not come either
		}
	}
	if len(c.members) == 0 {
		c.becomeEmpty()
		return
	}
	if c.byID[c.leader].joining == nil {
		i := slices.IndexFunc(c.members, func(m *member) bool { return m.joining != nil })
		if i < 0 {
			// Only absent static members are left: wait until one returns or their sessions end.
			timeout := max(c.rebalanceTimeout(), minJoinExtension)
			c.state.Env.Schedule(&c.deadline, timeout, c.endJoinPhase)
			return
		}
		c.leader = c.members[i].ID
	}

	c.generation++
	c.protocol = electProtocol(c.members)
	c.readSubscriptions()
	c.enter(completing)
	for _, m := range c.members {
		c.answerJoin(m, c.joinAnswer(m))
		m.isNew = false
		c.renewSession(m)
		c.setMustSync(m, true)
	}
	c.state.Env.Schedule(&c.deadline, c.rebalanceTimeout(), c.evictUnsynced)
}

func (c *Group) becomeEmpty() {
	c.state.Env.Cancel(&c.deadline)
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

// evictUnsynced ends the wait for members that joined and then never asked for an assignment.
func (c *Group) evictUnsynced() {
	why := cause{reason: "a member did not sync within the rebalance timeout"}
	for _, m := range slices.Clone(c.members) {
		if m.mustSync {
			why.member = m
			c.log("group lost a member", why)
			c.remove(m)
		}
	}
	c.rebalance(why)
}
