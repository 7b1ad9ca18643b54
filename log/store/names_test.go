package store

import (
	"testing"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

func FuzzMarkedNames(f *testing.F) {
	f.Add(markedName(log.ID{TopicID: protocol.TopicID{1}, Partition: 7}, trashSuffix))
	f.Fuzz(func(t *testing.T, name string) {
		id, ok := parseMarkedName(name, trashSuffix)
		if !ok {
			return
		}
		if again, _ := parseMarkedName(markedName(id, trashSuffix), trashSuffix); again != id {
			t.Fatalf("%q names %+v, and after a second round %+v", name, id, again)
		}
	})
}
