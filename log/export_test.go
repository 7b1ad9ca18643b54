package log

import "github.com/ottla-dev/ottla/log/internal/segment"

// The tests are in package log_test, since they run logs in a store, which imports this package.

var (
	IsCorrupt    = isCorrupt
	TopicIDText  = topicIDText
	ParseTopicID = parseTopicID
)

func DirOf(l *Log) *Dir                { return l.partitionDir.Load().logDir }
func RollIfAt(l *Log, end int64) error { return l.rollIfAt(end) }
func FailWith(l *Log, err error)       { _ = l.fail(err) }
func AppendsAreHeld(l *Log) bool       { return l.writing.Held() }

func SegmentsOf(l *Log) []*segment.Segment {
	v, _ := l.readView(ToEnd)
	return v.segments
}
