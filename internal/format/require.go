package format

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// Require returns nil if a cluster at level l has reached the level that a feature needs. Otherwise
// it returns a refusal that says how to raise the level. Its code is UNSUPPORTED_VERSION, with which
// Kafka refuses what its metadata.version does not allow.
func (l Level) Require(needed Level, feature string) error {
	current := max(l, MinLevel)
	if current >= needed {
		return nil
	}
	return refusal.New(kerr.UnsupportedVersion,
		"%s needs format level %d, and the cluster is at level %d: run `ottla cluster upgrade`",
		feature, needed, current)
}
