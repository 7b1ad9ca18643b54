package controller

import (
	"fmt"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// A stateMachine applies committed entries to the image and publishes each new image. It implements
// [quorum.Machine]. Every node has one, whatever its roles.
type stateMachine struct {
	levels metadata.Levels // the format levels that this release supports
	image  watched[*metadata.Image]
}

func newStateMachine(levels metadata.Levels) *stateMachine {
	m := &stateMachine{levels: levels}
	m.image.set(metadata.Empty())
	return m
}

func (m *stateMachine) InitialSnapshot(index uint64, clusterID string, level format.Level) ([]byte, error) {
	first := &metadata.CreateCluster{ClusterID: clusterID, Level: level}
	image, err := metadata.Empty().Apply(index, []metadata.Record{first})
	if err != nil {
		return nil, err
	}
	return image.Snapshot(), nil
}

func (m *stateMachine) Apply(index uint64, data []byte) error {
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

func (m *stateMachine) Level() format.Level {
	image, _ := m.image.get()
	return image.Level()
}

func (m *stateMachine) Snapshot() []byte {
	image, _ := m.image.get()
	return image.Snapshot()
}

func (m *stateMachine) Restore(snapshot []byte) error {
	image, err := metadata.Restore(snapshot)
	if err != nil {
		return err
	}
	return m.publish(image)
}

// publish makes image the current one, and wakes everyone in [Node.Await].
//
// It refuses a format level that is too high for this release. It accepts one that is too low, because a
// later entry may raise the level. If none does, the controller refuses this node's registration.
func (m *stateMachine) publish(image *metadata.Image) error {
	if image.Level() > m.levels.Max {
		return fmt.Errorf("the cluster is at format level %d, and this release supports %d to %d; "+
			"upgrade this node", image.Level(), m.levels.Min, m.levels.Max)
	}
	m.image.set(image)
	return nil
}
