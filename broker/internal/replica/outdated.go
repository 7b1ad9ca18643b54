package replica

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// SetAsideOutdated is for a broker that starts with a directory which its last process did not have,
// such as a volume that is mounted again. image must be current, and from before this registration.
//
// If a replica has gone on in another log meanwhile, an election must not take the returned one for
// that: it lacks committed records, and may have others at their offsets. After the registration the
// directory is like any other, so those logs are set aside durably before it.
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
