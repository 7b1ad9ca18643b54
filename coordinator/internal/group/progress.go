package group

// Progress is how far a group has got.
type Progress struct {
	ID      string
	Members int
	Offsets map[string]map[int32]int64 // committed, by topic and partition
}

// Progress describes every group, in no order.
func (s *State) Progress() []Progress {
	all := make([]Progress, 0, len(s.groups))
	for _, g := range s.groups {
		p := Progress{ID: g.id, Members: len(g.classic.members), Offsets: map[string]map[int32]int64{}}
		if c := g.modern(); c != nil {
			p.Members = len(c.members)
		}
		for topic, positions := range g.offsets {
			offsets, orphaned := make(map[int32]int64, len(positions)), s.orphanTest(topic)
			for partition, at := range positions {
				if at.committed && !orphaned(at.value) {
					offsets[partition] = at.value.Offset
				}
			}
			if len(offsets) > 0 {
				p.Offsets[topic] = offsets
			}
		}
		all = append(all, p)
	}
	return all
}
