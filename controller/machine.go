package controller

import (
	"fmt"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// A machine turns the committed log into images.
type machine struct {
	levels metadata.Levels
	image  watched[*metadata.Image]
}

func newMachine(levels metadata.Levels) *machine {
	m := &machine{levels: levels}
	m.image.set(metadata.Empty())
	return m
}

func (m *machine) Found(index uint64, clusterID string, level format.Level) ([]byte, error) {
	first := &metadata.Found{ClusterID: clusterID, Level: level}
	image, err := metadata.Empty().Apply(index, []metadata.Record{first})
	if err != nil {
		return nil, err
	}
	return image.Snapshot(), nil
}

func (m *machine) Apply(index uint64, data []byte) error {
	var records []metadata.Record
	var err error
	if len(data) > 0 {
		records, err = metadata.Decode(data)
		if err != nil {
			return err
		}
	}
	image, _ := m.image.get()
	image, err = image.Apply(index, records)
	if err != nil {
		return err
	}
	return m.publish(image)
}

func (m *machine) Level() format.Level {
	image, _ := m.image.get()
	return image.Level()
}

func (m *machine) Snapshot() []byte {
	image, _ := m.image.get()
	return image.Snapshot()
}

func (m *machine) Restore(snapshot []byte) error {
	image, err := metadata.Restore(snapshot)
	if err != nil {
		return err
	}
	return m.publish(image)
}

// publish lets a level below this release's range pass, since a later entry may raise it. If none
// does, the node's registration is refused.
func (m *machine) publish(image *metadata.Image) error {
	if image.Level() > m.levels.Max {
		return fmt.Errorf("the cluster is at format level %d, and this release supports %d to %d; "+
			"upgrade this node", image.Level(), m.levels.Min, m.levels.Max)
	}
	m.image.set(image)
	return nil
}
