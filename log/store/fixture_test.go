package store_test

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// What docs/internals/storage.md specifies.
const (
	sweepInterval   = time.Second
	idleFileAge     = 30 * time.Second
	checkpointAge   = 10 * time.Minute
	stallTime       = 30 * time.Second
	maxAmendments   = 1000
	maxFailedWrites = 3
	diskReserve     = 256 << 20

	lockFile      = ".lock"
	metaFile      = "meta.properties"
	topicIDFile   = "partition.metadata"
	partialFile   = "ottla.partial"
	straySuffix   = "-stray"
	damagedSuffix = "-damaged"
)
