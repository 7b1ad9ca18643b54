package log

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol"
)

// Kafka's files in a log's directory, beside those of the segments.
const (
	topicIDFile = "partition.metadata"
	epochFile   = "leader-epoch-checkpoint"
)

// A partitionDir is the directory that holds a log's files, such as /data/orders-0. It never changes: a
// move gives the log a new one.
type partitionDir struct {
	logDir *Dir // the entry of log.dirs that it is in
	path   string
	moves  uint32 // how often the log has been moved
}

func (p *partitionDir) file(name string) string { return filepath.Join(p.path, name) }

func (p *partitionDir) segmentFile(base int64, suffix string) string {
	return segment.Path(p.path, base, suffix)
}

func (p *partitionDir) openSegment(sum segment.Summary) *segment.Segment {
	return segment.Open(p.logDir.Files, p.path, sum)
}

func (p *partitionDir) createSegment(base int64, suffix string) (*segment.Segment, error) {
	return segment.Create(p.logDir.Files, p.path, base, suffix)
}

// syncDir makes the creation, renaming and removal of the log's files durable.
func (p *partitionDir) syncDir() error { return p.logDir.FS.SyncDir(p.path) }

// writeTopicID writes partition.metadata, without a sync.
func (p *partitionDir) writeTopicID(id protocol.TopicID) error {
	file, err := p.logDir.FS.OpenFile(p.file(topicIDFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(topicIDText(id), 0)
	return errors.Join(err, file.Close())
}

// syncTopicIDAndName does the syncs that Create left out. Synced data is of no use without a durable topic
// id and a durable name in the log directory.
func (p *partitionDir) syncTopicIDAndName(id protocol.TopicID) error {
	if err := vfs.Replace(p.logDir.FS, p.file(topicIDFile), topicIDText(id)); err != nil {
		return err
	}
	return p.logDir.FS.SyncDir(p.logDir.Path)
}

// resetFiles deletes the files of every segment, and creates an empty data file at base.
func (p *partitionDir) resetFiles(base int64) error {
	entries, err := p.logDir.FS.ReadDir(p.path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, _, ok := segment.ParseName(entry.Name()); ok {
			if err := p.logDir.FS.Remove(p.file(entry.Name())); err != nil {
				return err
			}
		}
	}
	_, err = p.createSegment(base, segment.LogSuffix)
	return err
}

const topicIDPrefix = "version: 0\ntopic_id: "

// topicIDText is Kafka's partition.metadata.
func topicIDText(id protocol.TopicID) []byte { return []byte(topicIDPrefix + protocol.FormatUUID(id)) }

func parseTopicID(text []byte) (protocol.TopicID, bool) {
	rest, ok := strings.CutPrefix(string(text), topicIDPrefix)
	id, valid := protocol.ParseUUID(strings.TrimSpace(rest))
	return id, ok && valid
}
