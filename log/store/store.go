// Package store owns a broker's log directories and the logs in them.
package store

import "github.com/ottla-dev/ottla/log"

// These names are moving here from package log.
type (
	Store     = log.Manager
	Options   = log.Options
	Dirs      = log.Dirs
	DirHealth = log.DirHealth
	DirUsage  = log.DirUsage
)

// The states of a directory.
const (
	DirHealthy = log.DirHealthy
	DirStalled = log.DirStalled
	DirFailed  = log.DirFailed
)

// These names are moving here from package log.
var (
	Open          = log.Open
	OpenDirs      = log.OpenDirs
	Salvage       = log.Salvage
	PartitionDirs = log.PartitionDirs
	ErrUnknownDir = log.ErrUnknownDir
)
