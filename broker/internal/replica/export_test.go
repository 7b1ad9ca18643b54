package replica

import "slices"

// Watched counts the replicas that each scan looks at.
func (m *Manager) Watched() int { return len(slices.Collect(values[*Partition](&m.watched))) }
