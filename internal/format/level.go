// Package format defines the cluster's format levels. A level plays the part of Kafka's
// metadata.version, for Ottla's own records, files and messages between nodes.
//
// The level is committed in the cluster's metadata, and only ever rises. A node reads the formats of
// every level that it supports, but writes only those of the cluster's level. So until the operator
// raises the level, a node can be rolled back to its previous release.
//
// Code that writes a new format must check the level first, for example with [Level.Require].
package format

// A Level says which stored formats and messages every node of a cluster can read. Zero means that the
// level is not known yet. A node must then write the formats of [MinLevel].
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
