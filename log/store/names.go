package store

import (
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// The endings of directories that are no longer logs.
const (
	trashSuffix   = "-delete"
	straySuffix   = "-stray"
	damagedSuffix = "-damaged"
	futureSuffix  = "-future" // the other copy of a log that is moved
)

// asideName makes a name that is unique and short enough for any file system.
func asideName(name, suffix string) string {
	return name[:min(len(name), 200)] + "." + rand.Text() + suffix
}

// taggedName names a directory that is no longer, or not yet, a log. The name has the log's topic id and
// partition, a random part and the suffix.
func taggedName(id log.ID, suffix string) string {
	return asideName(protocol.FormatUUID(id.TopicID)+"."+strconv.Itoa(int(id.Partition)), suffix)
}

func parseTaggedName(name, suffix string) (log.ID, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 3 || !strings.HasSuffix(name, suffix) {
		return log.ID{}, false
	}
	topicID, ok := protocol.ParseUUID(parts[0])
	partition, err := strconv.ParseInt(parts[1], 10, 32)
	return log.ID{TopicID: topicID, Partition: int32(partition)}, ok && err == nil
}

// withoutName drops the topic name from an ID, as a tagged name does.
func withoutName(id log.ID) log.ID { return log.ID{TopicID: id.TopicID, Partition: id.Partition} }
