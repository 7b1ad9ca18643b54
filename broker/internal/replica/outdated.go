package replica

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// SetAsideOutdated is for a broker that starts with a log directory which its last process did not have,
// such as a volume that is mounted again. Call it before the broker registers, with a current image.
//
// While the directory was away, a replica may have continued in a new log elsewhere. The returned log then
// lacks committed records, and may have other records at their offsets, so no election may use it. Once the
// broker has registered the directory, nothing tells such a log from a current one. So it is set aside
// durably first.
func (m *Manager) SetAsideOutdated(image *metadata.Image) error {
	const why = "the broker has run without this directory, and the partition went on in a newer log that is " +
		"not here now; if the volume is mounted over that log, stop the broker and unmount it"
	last := image.Broker(m.self)
	for _, l := range m.logs.Returned(last.Directories) {
		topic := image.StoredTopic(l.ID.TopicID)
		state := topic.Partition(l.ID.Partition)
		if !m.assigned(state) {
			continue
		}
		if home, known := state.HomeOf(last); !known || slices.Contains(home, l.Directory) {
			continue
		}
		l.ID.Topic = cmp.Or(l.ID.Topic, topic.Name)
		if err := m.logs.SetAsideOutdated(l.ID, why); err != nil {
			return fmt.Errorf("set the outdated log %q aside: %w", l.ID, err)
		}
	}
	return nil
}
