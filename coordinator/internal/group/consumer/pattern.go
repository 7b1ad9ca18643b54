package consumer

import (
	"cmp"
	"slices"
)

// A Match is the result of trying a regular expression on every topic, for one member.
type Match struct {
	Regex   string
	Version uint64 // of the metadata, which includes the ACLs
	// The topics that match, sorted: those that the member may describe, and the others.
	Visible, Denied []string
}

// A pattern is what a regular expression stands for in a group: the topics that match it and that
// some member which uses it may describe.
type pattern struct {
	topics  []string // sorted
	version uint64   // of the newest match that it follows; 0 after loading
	changes int
}

// A view is what one member may see of its pattern. It lives in memory, and the member's next
// heartbeat renews it after a failover.
type view struct {
	known   bool
	version uint64
	changes int // of the pattern
	// visible decides what the member is given, so it never gets a topic that another one found.
	visible []string
	// hidden is the rest of the pattern, which the assignor must plan to give to others. Until
	// its own match says otherwise, the member is presumed to see what the others see.
	hidden []string
}

func (c *Group) applyPattern(regex string, topics *[]string) {
	p := cmp.Or(c.patterns[regex], &pattern{})
	c.bytes, c.fresh = c.bytes-sizeOfNames(p.topics), false
	if topics == nil {
		delete(c.patterns, regex)
		return
	}
	p.topics, p.changes = *topics, p.changes+1
	c.patterns[regex], c.bytes = p, c.bytes+sizeOfNames(p.topics)
}

// needsMatch reports whether the member's regular expression must be tried on the topics again.
func (c *Group) needsMatch(m *member) bool {
	p := c.patterns[m.metadata.regex]
	return m.metadata.regex != "" &&
		(p == nil || !m.view.known || m.view.version != c.state.Topics.Version() || m.view.changes != p.changes)
}

// adopt takes in a match of the member's regular expression.
func (c *Group) adopt(m *member, match *Match) error {
	if err := c.updatePattern(m, match); err != nil {
		return err
	}
	known := c.patterns[match.Regex]
	var hidden []string
	for _, name := range match.Denied {
		if has(known.topics, name) {
			hidden = append(hidden, name)
		}
	}
	changed := !slices.Equal(hidden, m.view.hidden)
	m.view = view{
		known: true, version: match.Version, changes: known.changes, visible: match.Visible,
		hidden: hidden,
	}
	if slices.Equal(match.Visible, known.topics) {
		m.view.visible = known.topics // one copy for all
	}
	if changed {
		c.redigest(m)
		c.fresh = false
	}
	return nil
}

func (c *Group) updatePattern(m *member, match *Match) error {
	known, exists := c.patterns[match.Regex]
	if !exists {
		known = &pattern{}
	}
	if match.Version < known.version {
		return nil
	}
	if topics := c.withOthersTopics(m, match, known.topics); !exists || !slices.Equal(topics, known.topics) {
		if err := c.checkGrowth(sizeOfNames(topics) - sizeOfNames(known.topics)); err != nil {
			return err
		}
		value := encodePattern(topics, match.Version, c.state.Env.Now().UnixMilli())
		if err := c.write(c.record(patternKeyType, match.Regex, value)); err != nil {
			return err
		}
	}
	c.patterns[match.Regex].version = match.Version
	return nil
}

// withOthersTopics adds to what m can see the known topics that only another member may see.
func (c *Group) withOthersTopics(m *member, match *Match, known []string) []string {
	var others []string
	for _, name := range match.Denied {
		if !has(known, name) {
			continue
		}
		for _, other := range c.members {
			if other != m && other.metadata.regex == match.Regex && !has(other.view.hidden, name) {
				others = append(others, name)
				break
			}
		}
	}
	if others == nil {
		return match.Visible
	}
	return subscription(slices.Concat(match.Visible, others))
}

// plannedTopics is the member's subscription as the assignor gets it.
func (c *Group) plannedTopics(m *member) []string {
	p := c.patterns[m.metadata.regex]
	switch {
	case p == nil:
		return m.metadata.topics
	case len(m.metadata.topics) == 0 && len(m.view.hidden) == 0:
		return p.topics
	}
	matched := slices.DeleteFunc(slices.Clone(p.topics), func(name string) bool {
		return has(m.view.hidden, name)
	})
	return subscription(append(matched, m.metadata.topics...))
}

func (m *member) subscribes(topic string) bool {
	return has(m.metadata.topics, topic) || has(m.view.visible, topic)
}
