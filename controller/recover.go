package controller

import (
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// A Recovery describes the metadata that a stopped voter holds. Among several surviving voters, the one
// with the greatest Term, and then the greatest Index, has the most.
type Recovery struct {
	ClusterID   string
	NodeID      int32
	Term, Index uint64
	Voters      []int32 // before the recovery
}

// Recover implements "ottla recover-quorum", for when a majority of the voters is lost for good. It reads
// the store of a stopped voter. If apply is set, it then makes that node the only voter. Changes that
// only the lost voters held are gone.
func Recover(cfg *config.Config, store Store, apply bool) (Recovery, error) {
	m := newStateMachine(metadata.Levels{Min: format.MinLevel, Max: format.MaxLevel})
	s, err := quorum.ReadSurvivor(store, m)
	if err != nil {
		return Recovery{}, err
	}
	image, _ := m.image.get()
	recovery := Recovery{image.ClusterID(), s.NodeID, s.Term, s.Index, s.Voters}
	if !apply {
		return recovery, nil
	}
	entry, err := metadata.Encode(image.Level(), state.View{Image: image, Config: cfg}.SkipAhead().Records)
	if err != nil {
		return recovery, err
	}
	return recovery, s.Rebuild(entry)
}
