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

// deletionSlack is how long after a topic's deletion a transaction can seem to begin, and yet have
// written there: the clocks of two nodes differ, and a leader hears of the deletion late.
const deletionSlack = 5 * time.Minute

// A target is a partition that gets a marker.
type target struct {
	topic *metadata.Topic
	index int32
}

// A targetID is the same for a target through changes of its topic's name.
type targetID struct {
	topicID protocol.TopicID
	index   int32
}

func (t target) id() targetID { return targetID{t.topic.ID, t.index} }

// appendTargets adds all that a transaction which began at a time, in Unix milliseconds, may have meant by p.
func appendTargets(targets []target, image *metadata.Image, p Partition, began int64) []target {
	if topic := image.Topic(p.Topic); topic.Partition(p.Index) != nil {
		targets = append(targets, target{topic, p.Index})
	}
	for _, topic := range image.DeletedTopicsNamed(p.Topic) {
		state, late := topic.Partition(p.Index), began-topic.Deletion.At
		// A deleted topic that cannot be written must not hold up those who use its successor.
		if state != nil && (late <= 0 || late <= deletionSlack.Milliseconds() && len(state.ISR) >= state.MinISR) {
			targets = append(targets, target{topic, p.Index})
		}
	}
	return targets
}

// idSeparator is in no topic's name.
const idSeparator = "@"

// address names the target to its leader. From format level 2 on it has the topic's id too, or a leader
// with newer metadata could give the marker to the name's next topic.
func (t target) address(level format.Level) Partition {
	if level < format.Level2 {
		return Partition{t.topic.Name, t.index}
	}
	return Partition{t.topic.Name + idSeparator + t.topic.ID.String(), t.index}
}

// addressed returns the topic that a request for markers names, or nil. If the sender knows the topic
// under another name, one of the two has old metadata, and the sender tries again.
func addressed(image *metadata.Image, address string) *metadata.Topic {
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
