package metadata

import "iter"

// SetGroupSettings replaces the settings of a consumer group, which need not exist. Empty settings remove
// the group's entry.
type SetGroupSettings struct {
	Group    string
	Settings map[string]string
}

func (r *SetGroupSettings) apply(e *edit) error {
	if e.groups.get(r.Group) != nil {
		e.groups = e.groups.remove(e.owner, r.Group)
		e.groupCount--
	}
	if len(r.Settings) > 0 {
		e.groups = e.groups.put(e.owner, r.Group, priorityOfName(r.Group), new(*r))
		e.groupCount++
	}
	return nil
}

// GroupSettings returns a group's own settings.
func (m *Image) GroupSettings(group string) map[string]string {
	if r := m.groups.get(group); r != nil {
		return r.Settings
	}
	return nil
}

// ConfiguredGroups yields the groups that have settings, by name.
func (m *Image) ConfiguredGroups() iter.Seq2[string, map[string]string] {
	return func(yield func(string, map[string]string) bool) {
		m.groups.walk(func(r *SetGroupSettings) bool { return yield(r.Group, r.Settings) })
	}
}

// ConfiguredGroupCount is the number of groups that have settings.
func (m *Image) ConfiguredGroupCount() int { return m.groupCount }
