package replica

import "slices"

// Scanned counts the replicas that each scan looks at.
func (m *Manager) Scanned() int { return len(slices.Collect(values[*Partition](&m.replicatedLeaders))) }
