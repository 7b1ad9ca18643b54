package api

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller"
)

func TestNoListenerHasTwoRowsForOneAPI(t *testing.T) {
	for name, own := range map[string][]route{
		"broker": new(BrokerHandler).table(), "controller": controllerTable(),
	} {
		seen := map[kmsg.Key]bool{}
		for _, r := range append(sharedTable(), own...) {
			if seen[r.key] {
				t.Errorf("a %s has two rows for %s", name, r.name())
			}
			seen[r.key] = true
		}
	}
}

// Without such a refusal, a client that lacks the right would be disconnected instead of getting an
// error.
func TestTheControllerHasARefusalForEveryAPIThatIsForwardedToIt(t *testing.T) {
	for _, r := range sharedTable() {
		if r.blocks && controller.Refuse(r.key.Request(), kerr.ClusterAuthorizationFailed, "no") == nil {
			t.Errorf("%s has none", r.name())
		}
	}
}
