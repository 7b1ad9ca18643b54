package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A coverage is the set of API versions that cases have pinned and had answered, by listener.
type coverage struct{ seen sync.Map }

type covered struct {
	listener string
	key      kmsg.Key
	version  int16
}

var exercised coverage

func (c *coverage) add(listener string, key kmsg.Key, version int16) {
	c.seen.Store(covered{listener, key, version}, true)
}

// require fails if a listener advertises a version that is not covered there.
func (c *coverage) require(listener string, advertised versionTable) error {
	var missing []string
	for _, key := range slices.Sorted(maps.Keys(advertised)) {
		for version := advertised[key].from; version <= advertised[key].to; version++ {
			if _, ok := c.seen.Load(covered{listener, key, version}); !ok {
				missing = append(missing, fmt.Sprintf("%s (key %d) v%d", key.Name(), key, version))
			}
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s advertises what no case exercised: %s", listener, strings.Join(missing, ", "))
	}
	return nil
}

func TestCoverageNamesWhatNoCaseExercised(t *testing.T) {
	var c coverage
	advertised := versionTable{kmsg.Fetch: {kmsg.Fetch, 4, 5}}
	c.add("here", kmsg.Fetch, 4)
	c.add("there", kmsg.Fetch, 5)
	err := c.require("here", advertised)
	if err == nil || !strings.HasSuffix(err.Error(), ": Fetch (key 1) v5") {
		t.Errorf("got %v, want only Fetch v5 named", err)
	}
	c.add("here", kmsg.Fetch, 5)
	if err := c.require("here", advertised); err != nil {
		t.Error(err)
	}
}
