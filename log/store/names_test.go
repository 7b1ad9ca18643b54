package store

import (
	"testing"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

func FuzzTaggedNames(f *testing.F) {
	f.Add(taggedName(log.ID{TopicID: protocol.TopicID{1}, Partition: 7}, trashSuffix))
	f.Fuzz(func(t *testing.T, name string) {
		id, ok := parseTaggedName(name, trashSuffix)
		if !ok {
			return
		}
		if again, _ := parseTaggedName(taggedName(id, trashSuffix), trashSuffix); again != id {
			t.Fatalf("%q names %+v, and after a second round %+v", name, id, again)
		}
	})
}
