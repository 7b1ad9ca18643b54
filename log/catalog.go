package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ottla-dev/ottla/log/vfs"
)

const (
	catalogFile    = "ottla.catalog"
	catalogVersion = 1
	topicIDFile    = "partition.metadata"
	topicIDPrefix  = "version: 0\ntopic_id: "

	unclean = -1
)

// A catalog lists the logs that have synced data, so that the loss of one is noticed. Every log
// directory has a copy that covers all of them, so the loss of a whole directory is noticed too.
type catalog struct {
	cleanEpoch int64 // the broker epoch of a clean stop; unclean while the broker runs
	logs       []ID
}

func (c catalog) encode() []byte {
	be := binary.BigEndian
	out := be.AppendUint64(nil, uint64(c.cleanEpoch))
	for _, id := range c.logs {
		out = append(out, id.TopicID[:]...)
		out = be.AppendUint32(out, uint32(id.Partition))
		out = be.AppendUint32(out, uint32(len(id.Topic)))
		out = append(out, id.Topic...)
	}
	return out
}

func decodeCatalog(payload []byte) (catalog, error) {
	var c catalog
	in := bytes.NewReader(payload)
	err := binary.Read(in, binary.BigEndian, &c.cleanEpoch)
	for err == nil && in.Len() > 0 {
		var id ID
		var topic []byte
		err = errors.Join(binary.Read(in, binary.BigEndian, &id.TopicID),
			binary.Read(in, binary.BigEndian, &id.Partition), readList(in, &topic))
		id.Topic = string(topic)
		c.logs = append(c.logs, id)
	}
	if err != nil {
		return catalog{}, fmt.Errorf("%s: %w", catalogFile, vfs.ErrDamaged)
	}
	return c, nil
}

func readCatalog(fsys vfs.FS, dir string) (catalog, error) {
	_, payload, err := vfs.ReadVersioned(fsys, filepath.Join(dir, catalogFile), catalogVersion)
	if err != nil {
		return catalog{}, err
	}
	return decodeCatalog(payload)
}

func writeCatalog(fsys vfs.FS, dir string, c catalog) error {
	return vfs.WriteVersioned(fsys, filepath.Join(dir, catalogFile), catalogVersion, c.encode())
}

// withdrawCleanMark also works on a full disk, which must not keep the broker from starting and
// making room. It then empties the file, which reads as damaged and so as unclean.
func withdrawCleanMark(fsys vfs.FS, dir string, c catalog) error {
	c.cleanEpoch = unclean
	if err := writeCatalog(fsys, dir, c); !isExhaustion(err) {
		return err
	}
	file, err := fsys.OpenFile(filepath.Join(dir, catalogFile), os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), fsys.SyncDir(dir))
}

// topicIDText is Kafka's partition.metadata.
func topicIDText(id [16]byte) []byte { return []byte(topicIDPrefix + encodeUUID(id)) }

func parseTopicID(text []byte) ([16]byte, bool) {
	rest, ok := strings.CutPrefix(string(text), topicIDPrefix)
	id, valid := decodeUUID(strings.TrimSpace(rest))
	return id, ok && valid
}
