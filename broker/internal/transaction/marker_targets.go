package transaction

import (
	"strings"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A transaction knows its partitions by their topics' names. But a topic may have been deleted since
// the transaction wrote there, and must have its marker all the same: otherwise it would come back from
// an undeletion with the transaction open for ever.

// deletionSlack is how long after a topic's deletion a transaction can appear to have begun, and still have
// written to it. The clocks of two nodes differ, and a leader hears of the deletion late.
const deletionSlack = 5 * time.Minute

// A target is a partition that gets a marker.
type target struct {
	topic *metadata.Topic
	index int32
}

// A targetID identifies a target even if its topic's name changes.
type targetID struct {
	topicID protocol.TopicID
	index   int32
}

func (t target) id() targetID { return targetID{t.topic.ID, t.index} }

// appendTargets adds every partition that a transaction may have meant by p: that of the current topic, and
// those of deleted topics that had the name. began is when the transaction began, in Unix milliseconds.
func appendTargets(targets []target, image *metadata.Image, p Partition, began int64) []target {
	if topic := image.Topic(p.Topic); topic.Partition(p.Index) != nil {
		targets = append(targets, target{topic, p.Index})
	}
	for _, topic := range image.DeletedTopicsNamed(p.Topic) {
		state, late := topic.Partition(p.Index), began-topic.Deletion.At
		// A topic that was deleted shortly before the transaction began gets a marker only if it can be
		// written. Otherwise it would block the transactions of the new topic with the same name.
		if state != nil && (late <= 0 || late <= deletionSlack.Milliseconds() && len(state.ISR) >= state.MinISR) {
			targets = append(targets, target{topic, p.Index})
		}
	}
	return targets
}

// idSeparator is in no topic's name.
const idSeparator = "@"

// address returns the name under which the target is sent to its leader. From format level 2 on, that
// includes the topic's id. Without the id, a leader with newer metadata could append the marker to a new
// topic of the same name.
func (t target) address(level format.Level) Partition {
	if level < format.Level2 {
		return Partition{t.topic.Name, t.index}
	}
	return Partition{t.topic.Name + idSeparator + t.topic.ID.String(), t.index}
}

// resolveAddress returns the topic that a request for markers names, or nil. It returns nil too if the
// sender knows the topic under another name. One of the two brokers then has old metadata, and the sender
// tries again.
func resolveAddress(image *metadata.Image, address string) *metadata.Topic {
	name, text, hasID := strings.Cut(address, idSeparator)
	if !hasID {
		return image.Topic(name)
	}
	id, _ := protocol.ParseUUID(text)
	if topic := image.StoredTopic(id); topic != nil && topic.Name == name {
		return topic
	}
	return nil
}
