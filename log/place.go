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

// A place is the directory that holds a log's files. It never changes: a move gives the log another.
type place struct {
	dir   *Dir
	path  string
	moves uint32 // how many places the log has had before
}

func (p *place) file(name string) string { return filepath.Join(p.path, name) }

func (p *place) segmentFile(base int64, suffix string) string {
	return segment.Path(p.path, base, suffix)
}

func (p *place) openSegment(sum segment.Summary) *segment.Segment {
	return segment.Open(p.dir.Files, p.path, sum)
}

func (p *place) createSegment(base int64, suffix string) (*segment.Segment, error) {
	return segment.Create(p.dir.Files, p.path, base, suffix)
}

// syncNames makes the creation, renaming and removal of the log's files durable.
func (p *place) syncNames() error { return p.dir.FS.SyncDir(p.path) }

// writeTopicID syncs nothing.
func (p *place) writeTopicID(id protocol.TopicID) error {
	file, err := p.dir.FS.OpenFile(p.file(topicIDFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(topicIDText(id), 0)
	return errors.Join(err, file.Close())
}

// establish does the syncs that Create put off: without its topic id and its name in the parent
// directory, synced data would be of no use.
func (p *place) establish(id protocol.TopicID) error {
	if err := vfs.Replace(p.dir.FS, p.file(topicIDFile), topicIDText(id)); err != nil {
		return err
	}
	return p.dir.FS.SyncDir(p.dir.Path)
}

// wipe deletes every segment's files and makes an empty data file at base.
func (p *place) wipe(base int64) error {
	entries, err := p.dir.FS.ReadDir(p.path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, _, ok := segment.ParseName(entry.Name()); ok {
			if err := p.dir.FS.Remove(p.file(entry.Name())); err != nil {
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
