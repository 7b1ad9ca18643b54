package classic

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FuzzSubscription checks that whatever kmsg reads as version 0 gives the same topics here.
func FuzzSubscription(f *testing.F) {
	for version := range int16(4) {
		f.Add((&kmsg.ConsumerMemberMetadata{Version: version, Topics: []string{"t", "u"}}).AppendTo(nil))
	}
	f.Add([]byte{0, 0, 0x7f, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, metadata []byte) {
		topics := map[string]bool{}
		if !AddSubscription(topics, metadata) {
			return
		}
		var reference kmsg.ConsumerMemberMetadata
		if err := reference.ReadFrom(append([]byte{0, 0}, metadata[2:]...)); err != nil {
			t.Fatalf("accepted what kmsg refuses: %v", err)
		}
		for _, topic := range reference.Topics {
			if !topics[topic] {
				t.Fatalf("missed topic %q", topic)
			}
		}
	})
}
