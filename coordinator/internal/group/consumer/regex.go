package consumer

import (
	"cmp"
	"slices"
)

// A Match is the result of matching a regular expression against every topic, for one member.
type Match struct {
	Regex   string
	Version uint64 // the version of the topics and ACLs that it was made from
	// The topics that match, sorted: those that the member may describe, and the others.
	Visible, Denied []string
}

// A resolvedRegex is what a regular expression stands for in a group, like Kafka's
// ResolvedRegularExpression. It has the topics that match, and that at least one member with this
// expression may describe.
type resolvedRegex struct {
	topics  []string // sorted
	version uint64   // the version of the newest Match applied; 0 after loading
	changes int
}

// A regexView is the part of a resolvedRegex that one member's ACLs let it describe. It is kept only in
// memory. After a failover, the member's next heartbeat rebuilds it.
type regexView struct {
	known   bool
	version uint64
	changes int // resolvedRegex.changes when the view was made
	// visible has the topics that reconciliation may give to the member. It comes only from the
	// member's own match, so the member never gets a topic that only another member may describe.
	visible []string
	// hidden has the other topics of the resolvedRegex, which the assignor must give to other members.
	// It is empty until the member has a match, so the assignor first assumes that the member sees
	// every topic.
	hidden []string
}

func (c *Group) applyResolvedRegex(regex string, topics *[]string) {
	resolved := cmp.Or(c.resolvedRegexes[regex], &resolvedRegex{})
	c.bytes -= sizeOfNames(resolved.topics)
	c.inputChecked = false
	if topics == nil {
		delete(c.resolvedRegexes, regex)
		return
	}
	resolved.topics = *topics
	resolved.changes++
	c.resolvedRegexes[regex] = resolved
	c.bytes += sizeOfNames(resolved.topics)
}

// needsMatch reports whether the member's regular expression must be matched against the topics again.
func (c *Group) needsMatch(m *member) bool {
	resolved := c.resolvedRegexes[m.metadata.regex]
	return m.metadata.regex != "" &&
		(resolved == nil || !m.regexView.known ||
			m.regexView.version != c.state.Topics.Version() || m.regexView.changes != resolved.changes)
}

// applyMatch updates the group's resolvedRegex and the member's regexView from a new match.
func (c *Group) applyMatch(m *member, match *Match) error {
	if err := c.updateResolvedRegex(m, match); err != nil {
		return err
	}
	known := c.resolvedRegexes[match.Regex]
	var hidden []string
	for _, name := range match.Denied {
		if containsSorted(known.topics, name) {
			hidden = append(hidden, name)
		}
	}
	changed := !slices.Equal(hidden, m.regexView.hidden)
	m.regexView = regexView{
		known: true, version: match.Version, changes: known.changes, visible: match.Visible,
		hidden: hidden,
	}
	if slices.Equal(match.Visible, known.topics) {
		m.regexView.visible = known.topics // share one slice among the members
	}
	if changed {
		c.rehash(m)
		c.inputChecked = false
	}
	return nil
}

// updateResolvedRegex writes the topics of a regular expression if a match changes them. It ignores a
// match that is older than one already applied.
func (c *Group) updateResolvedRegex(m *member, match *Match) error {
	known, exists := c.resolvedRegexes[match.Regex]
	if !exists {
		known = &resolvedRegex{}
	}
	if match.Version < known.version {
		return nil
	}
	topics := c.withOthersTopics(m, match, known.topics)
	if !exists || !slices.Equal(topics, known.topics) {
		if err := c.checkGrowth(sizeOfNames(topics) - sizeOfNames(known.topics)); err != nil {
			return err
		}
		value := encodeResolvedRegex(topics, match.Version, c.state.Env.Now().UnixMilli())
		if err := c.write(c.record(regexKeyType, match.Regex, value)); err != nil {
			return err
		}
	}
	c.resolvedRegexes[match.Regex].version = match.Version
	return nil
}

// withOthersTopics returns the topics that m may describe, plus those of known that m may not describe
// but another member with the same expression may.
func (c *Group) withOthersTopics(m *member, match *Match, known []string) []string {
	var others []string
	for _, name := range match.Denied {
		if !containsSorted(known, name) {
			continue
		}
		for _, other := range c.members {
			if other != m && other.metadata.regex == match.Regex && !containsSorted(other.regexView.hidden, name) {
				others = append(others, name)
				break
			}
		}
	}
	if others == nil {
		return match.Visible
	}
	return sortedTopics(slices.Concat(match.Visible, others))
}

// topicsForAssignor returns the member's subscription as the assignor gets it: the topics that it
// names, and those of its regular expression that are not hidden from it.
func (c *Group) topicsForAssignor(m *member) []string {
	resolved := c.resolvedRegexes[m.metadata.regex]
	switch {
	case resolved == nil:
		return m.metadata.topics
	case len(m.metadata.topics) == 0 && len(m.regexView.hidden) == 0:
		return resolved.topics
	}
	matched := slices.DeleteFunc(slices.Clone(resolved.topics), func(name string) bool {
		return containsSorted(m.regexView.hidden, name)
	})
	return sortedTopics(append(matched, m.metadata.topics...))
}

func (m *member) subscribes(topic string) bool {
	return containsSorted(m.metadata.topics, topic) || containsSorted(m.regexView.visible, topic)
}
