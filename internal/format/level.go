// Package format names the cluster's format levels.
//
// The level is committed in the cluster's metadata, and only ever rises. It gates every record,
// file and peer message: a node reads the formats of all the levels that it supports, and writes
// those of the cluster's level. Until the level is raised, a node can therefore go back to the
// release that it ran before.
package format

// A Level says which stored formats and peer messages every node of a cluster can read. Zero means
// that the level is not known yet, and whatever is written then must be that of [MinLevel].
type Level int16

const (
	// Level1 is the level of the first release.
	Level1 Level = 1
	// Level2 makes Ottla's own formats protobuf, so that they can gain fields.
	Level2 Level = 2
)

// The levels at which this release can run. A new cluster starts at MaxLevel.
const (
	MinLevel = Level1
	MaxLevel = Level2
)
